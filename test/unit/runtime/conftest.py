"""A stand-in for the CUDA driver, that records launches. The real one is used in test/gpu."""

import ctypes
import itertools
from types import SimpleNamespace

import pytest
from cuda.bindings import driver as cuda

from clc_passes.runtime import device

OK, FULL = cuda.CUresult.CUDA_SUCCESS, cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 10,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 1000,
    "SHARED_SIZE_BYTES": 100,
    "MAX_THREADS_PER_BLOCK": 512,
    "NUM_REGS": 128,
}
WITHOUT_OUTPUT = """cuInit cuFuncSetAttribute cuMemcpyHtoD cuStreamDestroy
    cuEventRecord cuEventDestroy""".split()  # noqa: SIM905

UNSAFE_IN_CAPTURE = "cuMemAlloc", "cuMemFree", "cuStreamSynchronize", "cuEventQuery"
MODES = cuda.CUstreamCaptureMode


class FakeDriver:
    """Two GPUs of 10 SMs, each SM holding 3 blocks."""

    def __init__(self):
        self.launches, self.synchronized, self.contexts = [], [], []
        self.capturing = {}  # a stream's graph
        self.destructors = {}  # a graph's
        self.stream_ids = {}
        self.events_pass = True
        self.launch_status = OK
        self.slot_count = 0
        self.selected = 0
        self.green = 0
        self.zeroed, self.freed, self.is_full = [], [], False
        self.capture_mode = MODES.CU_STREAM_CAPTURE_MODE_GLOBAL
        self.calls_in_capture = set()  # (name, whether the real driver would end the capture)
        self._addresses = itertools.count(1 << 32, 1 << 24)

    def destroy_graph(self, graph):
        for function, argument in self.destructors.pop(graph):
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(function))(argument)

    def functions(self):
        def attribute(name, _):
            return OK, ATTRIBUTES[name.name.partition("ATTRIBUTE_")[2]]

        def recording(calls):
            return lambda it: (calls.append(it) or OK,)

        return dict.fromkeys(WITHOUT_OUTPUT, lambda *_: (OK,)) | {
            "cuCtxGetCurrent": lambda: (OK, self.contexts[-1] if self.contexts else 0),
            "cuCtxGetDevice": lambda: (OK, self.selected),
            "cuCtxPopCurrent": lambda: (OK, self.contexts.pop()),
            "cuCtxPushCurrent": recording(self.contexts),
            "cuCtxSetCurrent": recording(self.contexts),
            "cuDeviceGet": lambda ordinal: (OK, ordinal),
            "cuDeviceGetAttribute": attribute,
            "cuDeviceGetName": lambda *_: (OK, b"Test GPU\0junk"),
            "cuDevicePrimaryCtxRetain": lambda ordinal: (OK, 100 + ordinal),
            "cuEventCreate": lambda _: (OK, 1),
            "cuEventQuery": lambda _: (not self.events_pass,),
            "cuFuncGetAttribute": attribute,
            "cuGetErrorString": lambda _: (OK, b"it went wrong"),
            "cuGraphRetainUserObject": self._retain,
            "cuLaunchKernelEx": self._launch,
            "cuMemAlloc": lambda _: (FULL if self.is_full else OK, next(self._addresses)),
            "cuMemFree": recording(self.freed),
            "cuMemsetD8Async": lambda address, *_: (self.zeroed.append(address) or OK,),
            "cuModuleGetFunction": lambda *_: (OK, 1),
            "cuModuleLoadData": lambda _: (OK, 1),
            "cuOccupancyMaxActiveBlocksPerMultiprocessor": lambda *_: (OK, 3),
            "cuOccupancyMaxActiveClusters": lambda _, config: (OK, 30 // config.gridDimX),
            "cuStreamCreate": lambda _: (OK, 99),
            "cuStreamGetCaptureInfo": self._capture,
            "cuStreamGetGreenCtx": lambda _: (OK, self.green),
            "cuStreamGetId": lambda stream: (OK, self.stream_ids.get(stream, stream)),
            "cuStreamIsCapturing": lambda stream: (OK, stream in self.capturing),
            "cuStreamSynchronize": recording(self.synchronized),
            "cuThreadExchangeStreamCaptureMode": self._exchange_mode,
            "cuUserObjectCreate": lambda argument, function, *_: (OK, (function, argument)),
        }

    def watched(self, name, function):
        def call(*arguments):
            if self.capturing:
                is_relaxed = self.capture_mode == MODES.CU_STREAM_CAPTURE_MODE_RELAXED
                self.calls_in_capture.add((name, not is_relaxed))
            return function(*arguments)

        return call if name in UNSAFE_IN_CAPTURE else function

    def _exchange_mode(self, mode):
        previous, self.capture_mode = self.capture_mode, mode
        return OK, previous

    def _capture(self, stream):
        return OK, 1, hash(self.capturing[stream]), self.capturing[stream]

    def _retain(self, graph, user_object, *_):
        self.destructors.setdefault(graph, []).append(user_object)
        return (OK,)

    def _launch(self, config, function, parameters, extra):
        pointers = (ctypes.c_void_p * self.slot_count).from_address(parameters)
        self.launches.append(
            SimpleNamespace(
                grid=(config.gridDimX, config.gridDimY, config.gridDimZ),
                block=(config.blockDimX, config.blockDimY, config.blockDimZ),
                shared=config.sharedMemBytes,
                stream=int(config.hStream),
                attributes=[it.id.name.partition("ATTRIBUTE_")[2] for it in config.attrs],
                words=[ctypes.c_int64.from_address(it).value for it in pointers],
                context=self.contexts[-1],
            )
        )
        return (self.launch_status,)


@pytest.fixture
def driver(monkeypatch):
    fake = FakeDriver()
    for name, function in fake.functions().items():
        monkeypatch.setattr(cuda, name, fake.watched(name, function))
    # An array may be collected after the test, when the stand-in has gone.
    monkeypatch.setattr("clc_passes.runtime.memory._free", lambda *_: None)
    device.device_at.cache_clear()
    yield fake
    device.device_at.cache_clear()
