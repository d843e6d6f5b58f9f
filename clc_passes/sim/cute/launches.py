"""Runs the host code of a CuTe DSL function on NumPy arrays, and catches its launches.

That code works out the grid, the tensor maps and the kernel's other parameters. It is compiled here
for a second time, against stand-ins for the functions of CUDA that it calls.
"""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...contract.plan import FORCING_SWITCH
from ...errors import LaunchError
from ...ir.bindings import UPSTREAM
from ..arguments import PLAN_BUFFERS
from ..engine.layout import garbage
from ..launch_check import LaunchCheck, simulator_for
from ..native.jit import Library
from . import arguments as cute_arguments
from . import driver_maps
from .planned_simulator import CHOSEN, FORCED, FORMS, WHOLE, Call, PlannedSimulator

_CLUSTER_DIMENSION, _OUT_OF_MEMORY = 4, 2
_MULTIPROCESSOR_COUNT, _MOST_SHARED_MEMORY = 16, 97
_WORD = ctypes.c_uint64
_STAND_IN = ctypes.CFUNCTYPE(ctypes.c_int, *[_WORD] * 12)
_DECLARED = re.compile(r"^ *llvm\.func @(_?cu\w+)\(.*[^{\n]$", re.MULTILINE)


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_uint * 16))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", _WORD),
        ("stream", _WORD),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("count", ctypes.c_uint),
    )


def is_compiled(kernel: Any) -> bool:
    return all(hasattr(kernel, it) for it in ("__ptx__", "ir_module", "function_name"))


def launches_of(
    function: Any, arguments: Sequence[Any], workers: int, memory: Mapping[str, np.ndarray]
) -> list[LaunchCheck]:
    if not function.__ptx__ or function.ir_module is None:
        raise LaunchError("the function has no PTX; give cute.compile options='--keep-ptx'")
    arrays = {f"argument {at}": it for at, it in cute_arguments.arrays_in(arguments).items()}
    cuda = _Cuda(function.__ptx__, workers, {**arrays, **memory})
    text = function.ir_module.operation.get_asm()
    entry = f"_mlir_ciface_{function.function_name}"
    stand_ins = {name: _STAND_IN(cuda.stand_in(name)) for name in _DECLARED.findall(text)}
    imports = {name: ctypes.cast(it, ctypes.c_void_p).value or 0 for name, it in stand_ins.items()}
    types = _parameter_types(text, entry)
    pointers, _owners = cute_arguments.packed(function, arguments, types)
    switch = [it for it in [f"clc_{FORCING_SWITCH}"] if f"@{it}(" in text]
    try:
        exports = ["cuda_load", "packed", *switch]
        host = Library(_host_text(text, entry, types), exports, imports, level=0)
    except (UPSTREAM.ir.MLIRError, RuntimeError) as error:
        raise LaunchError(f"the function's host code cannot run here: {error}") from None
    call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    call(host.addresses["cuda_load"])(ctypes.pointer(ctypes.pointer(_WORD())))
    # The run with no memory is the first, since a stream keeps what it has once been given.
    calls: dict[str, list[Call]] = {}
    for form in FORMS if switch else [CHOSEN]:
        cuda.calls = calls[form] = []
        cuda.has_memory = form != WHOLE
        for name in switch:
            _WORD.from_address(host.addresses[name]).value = form == FORCED
        status = call(host.addresses["packed"])((ctypes.c_void_p * len(pointers))(*pointers))
        if cuda.error is not None:
            raise cuda.error
        if status:
            raise LaunchError(f"the function's host code failed with CUDA error {status}")
    return [
        _launch_of(dict(zip(calls, forms, strict=True)))
        for forms in zip(*calls.values(), strict=True)
    ]


def _launch_of(forms: dict[str, Call]) -> LaunchCheck:
    chosen = forms[CHOSEN]
    if forms.get(FORCED, chosen).arguments == chosen.arguments:
        forms = {CHOSEN: chosen}  # It is another of the function's kernels that has a split.
    return LaunchCheck(PlannedSimulator(forms), (), dict(chosen.options))


def _parameter_types(text: str, entry: str) -> list[str]:
    header = re.search(rf"llvm\.func @{re.escape(entry)}\((.*)\) -> i32", text)
    if header is None:
        raise LaunchError("the function has no plain entry point; compile it without TVM FFI")
    return [re.sub(r" \{.*", "", it) for it in re.split(r",? ?%arg\d+: ", header[1])[1:]]


def _host_text(text: str, entry: str, types: list[str]) -> str:
    """The module's contents, and a function that takes the addresses of the arguments."""
    body = text[text.index("{\n", text.index("module")) + 2 : text.rindex("}")]
    loads = "".join(
        f"%at{n} = llvm.getelementptr %all[{n}] : (!llvm.ptr) -> !llvm.ptr, i64\n"
        f"%own{n} = llvm.load %at{n} : !llvm.ptr -> !llvm.ptr\n"
        f"%value{n} = llvm.load %own{n} : !llvm.ptr -> {type_}\n"
        for n, type_ in enumerate(types)
    )
    values = ", ".join(f"%value{n}" for n in range(len(types)))
    return f"""{body}
llvm.func @packed(%all: !llvm.ptr) -> i32 {{
{loads}%status = llvm.call @{entry}({values}) : ({", ".join(types)}) -> i32
llvm.return %status : i32
}}"""


class _Cuda:
    """A device that holds `workers` at once, and runs nothing."""

    def __init__(self, ptx: str, workers: int, memory: dict[str, np.ndarray]) -> None:
        self._ptx, self._workers, self._memory = ptx, workers, memory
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
            # So much static shared memory that the answers above stand.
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
            "cuTensorMapEncodeTiled": driver_maps.encode_tiled,
            "cuda_dialect_assert_success": lambda *_: None,
        }

        def call(*words: int) -> int:
            try:
                if name.lstrip("_") not in actions:
                    raise LaunchError(
                        f"the function's host code calls {name}, which is not modelled"
                    )
                if status := actions[name.lstrip("_")](*words):
                    return status
            except Exception as error:  # It cannot pass through the host code.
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
        _WORD.from_address(result).value = array.ctypes.data
        return 0

    def _fill(self, address: int, value: int, size: int, *_: int) -> None:
        if address not in self._allocations:
            raise LaunchError("the function's host code fills an argument, which is not modelled")
        self._allocations[address][:size] = value % 256

    def _get_kernel(self, result: int, library: int, name: int, *_: int) -> None:
        self._names.append(ctypes.string_at(name).decode())
        _WORD.from_address(result).value = len(self._names)

    def _launch(self, address: int, kernel: int, values: int, *_: int) -> None:
        config = _Config.from_address(address)
        simulator = simulator_for(self._ptx, self._names[kernel - 1], "<ptx>")
        arguments = [
            ctypes.string_at(_WORD.from_address(values + 8 * index).value, parameter.size)
            for index, parameter in enumerate(simulator.parameters)
        ]
        stated = {it.id: it.value[:3] for it in config.attributes[: config.count]}
        options = {
            "grid": config.grid[:],
            "block": config.block[:],
            "cluster": stated.get(_CLUSTER_DIMENSION),
            "dynamic_shared_memory": config.shared,
            "memory": self._memory | self._plan_memory(arguments),
        }
        self.calls.append(Call(simulator, arguments, options))

    def _plan_memory(self, arguments: list[bytes]) -> dict[str, np.ndarray]:
        """A plan's table comes before its workspace among the arguments."""
        words = [int.from_bytes(it, "little") for it in arguments if len(it) == 8]
        arrays = [self._allocations[it] for it in words if it in self._allocations]
        return dict(zip(PLAN_BUFFERS, arrays, strict=False))


def _put(address: int, number: int) -> None:
    ctypes.c_int.from_address(address).value = number
