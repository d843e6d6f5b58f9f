"""Stands in for the CUDA functions that CuTe DSL's host code calls, and records its launches."""

import ctypes
from collections.abc import Callable

import numpy as np

from ...errors import LaunchError
from ..arguments import PLAN_BUFFERS
from ..engine.layout import garbage
from ..launch_check import simulator_for
from . import driver_maps
from .planned_simulator import Call

_CLUSTER_DIMENSION, _OUT_OF_MEMORY = 4, 2
_MULTIPROCESSOR_COUNT, _MOST_SHARED_MEMORY = 16, 97
WORD = ctypes.c_uint64
FindMemory = Callable[[list[bytes]], dict[str, np.ndarray]]
"""Gives the arrays that a kernel may reach, by name, from the bytes of its parameters."""


class UnsupportedHostCodeError(LaunchError):
    """The function may be right, but it needs something that only a GPU's machine has."""


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_uint * 16))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", WORD),
        ("stream", WORD),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("count", ctypes.c_uint),
    )


class CudaRuntime:
    """A device with room for `workers` at once. It records launches instead of running them."""

    def __init__(self, ptx: str, workers: int, find_memory: FindMemory) -> None:
        self._ptx, self._workers, self._find_memory = ptx, workers, find_memory
        self._names: list[str] = []
        self._allocations: dict[int, np.ndarray] = {}
        self.has_memory = True
        self.calls: list[Call] = []
        self.error: Exception | None = None

    def stand_in(self, name: str) -> Callable[..., int]:
        def answer(number: int) -> Callable[..., None]:
            return lambda result, *_: _put(result, number)

        actions: dict[str, Callable[..., int | None]] = {
            "cudaLaunchKernelEx": self._launch,
            "cudaLibraryGetKernel": self._get_kernel,
            "cudaDeviceGetAttribute": self._get_attribute,
            "cudaOccupancyMaxActiveClusters": answer(self._workers),
            "cudaOccupancyMaxActiveBlocksPerMultiprocessor": answer(1),
            # Report so much static shared memory that the host code keeps the answers above.
            "cudaFuncGetAttributes": answer(1 << 30),
            "cudaGetDevice": answer(0),
            "cuKernelGetAttribute": answer(0),
            "cudaStreamIsCapturing": lambda stream, result, *_: _put(result, 0),
            "cudaStreamGetId": lambda stream, result, *_: _put(result, 0),
            "cudaFuncSetAttribute": lambda *_: None,
            "cudaKernelSetAttributeForDevice": lambda *_: None,
            "cudaMallocAsync": self._allocate,
            "cudaMemsetAsync": self._fill,
            "cudaFreeAsync": lambda *_: None,
            "cudaGetLastError": lambda *_: None,
            "cudaThreadExchangeStreamCaptureMode": lambda *_: None,
            "cuTensorMapEncodeTiled": driver_maps.encode_tiled,
            "cuda_dialect_assert_success": lambda *_: None,
            "cuda_dialect_init_library_once": lambda *_: None,
        }

        def call(*words: int) -> int:
            try:
                if name.lstrip("_") not in actions:
                    raise UnsupportedHostCodeError(
                        f"the function's host code calls {name}, which is not modelled"
                    )
                if status := actions[name.lstrip("_")](*words):
                    return status
            except Exception as error:  # An exception cannot unwind the native host code.
                self.error = self.error or error
            return int(self.error is not None)

        return call

    def _get_attribute(self, result: int, attribute: int, *_: int) -> None:
        answers = {_MULTIPROCESSOR_COUNT: self._workers, _MOST_SHARED_MEMORY: 2**20}
        _put(result, answers.get(attribute % 2**32, 0))

    def _allocate(self, result: int, size: int, *_: int) -> int:
        if not self.has_memory:
            return _OUT_OF_MEMORY
        array = garbage(size)
        self._allocations[array.ctypes.data] = array
        WORD.from_address(result).value = array.ctypes.data
        return 0

    def _fill(self, address: int, value: int, size: int, *_: int) -> None:
        if address not in self._allocations:
            raise UnsupportedHostCodeError(
                "the function's host code fills an argument, which is not modelled"
            )
        self._allocations[address][:size] = value % 256

    def _get_kernel(self, result: int, library: int, name: int, *_: int) -> None:
        self._names.append(ctypes.string_at(name).decode())
        WORD.from_address(result).value = len(self._names)

    def _launch(self, address: int, kernel: int, values: int, *_: int) -> None:
        config = _Config.from_address(address)
        simulator = simulator_for(self._ptx, self._names[kernel - 1], "<ptx>")
        arguments = [
            ctypes.string_at(WORD.from_address(values + 8 * index).value, parameter.size)
            for index, parameter in enumerate(simulator.parameters)
        ]
        stated = {it.id: it.value[:3] for it in config.attributes[: config.count]}
        options = {
            "grid": config.grid[:],
            "block": config.block[:],
            "cluster": stated.get(_CLUSTER_DIMENSION),
            "dynamic_shared_memory": config.shared,
            "memory": self._find_memory(arguments) | self._plan_memory(arguments),
        }
        self.calls.append(Call(simulator, arguments, options))

    def _plan_memory(self, arguments: list[bytes]) -> dict[str, np.ndarray]:
        """A plan's table comes before its workspace among the arguments."""
        words = [int.from_bytes(it, "little") for it in arguments if len(it) == 8]
        arrays = [self._allocations[it] for it in words if it in self._allocations]
        return dict(zip(PLAN_BUFFERS, arrays, strict=False))


def _put(address: int, number: int) -> None:
    ctypes.c_int.from_address(address).value = number
