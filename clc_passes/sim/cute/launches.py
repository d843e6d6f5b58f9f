"""Runs the host code of a CuTe DSL function on the CPU's memory, and catches its launches.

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
from ..launch_check import LaunchCheck
from ..native.jit import Library
from . import arguments as cute_arguments
from .cuda_runtime import WORD, CudaRuntime, FindMemory, UnsupportedHostCodeError
from .planned_simulator import CHOSEN, FORCED, FORMS, WHOLE, Call, PlannedSimulator

_STAND_IN = ctypes.CFUNCTYPE(ctypes.c_int, *[WORD] * 12)
"""One signature serves every CUDA function, since a stand-in ignores the words it does not need."""
_CUDA_DECLARATION = re.compile(r"^ *llvm\.func @(_?cu\w+)\(.*[^{\n]$", re.MULTILINE)
_DESTRUCTORS = re.compile(r"^ *llvm\.mlir\.global_dtors .*$", re.MULTILINE)
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_FORCES_CUTS = f"clc_{FORCING_SWITCH}"
"""The host code's variable that forces cuts. Only a function with a split has it."""
_FFI_ERROR_HANDLER = "CuteDSLRT_TVMFFISetRaisedCudaError"


def is_compiled(kernel: Any) -> bool:
    return all(hasattr(kernel, it) for it in ("__ptx__", "ir_module", "function_name"))


def launches_of(
    function: Any, arguments: Sequence[Any], workers: int, memory: Mapping[str, np.ndarray]
) -> list[LaunchCheck]:
    if not function.__ptx__ or function.ir_module is None:
        raise LaunchError("the function has no PTX; give cute.compile options='--keep-ptx'")
    arrays = {f"argument {at}": it for at, it in cute_arguments.arrays_in(arguments).items()}
    host = HostCode(function, workers, lambda _: {**arrays, **memory})
    pointers, _kept_alive = cute_arguments.packed(function, arguments, host.types)
    return host.launches(lambda: host.call(pointers))


class HostCode:
    """The host code of a compiled function, for one call."""

    def __init__(self, function: Any, workers: int, find_memory: FindMemory) -> None:
        self._cuda = CudaRuntime(function.__ptx__, workers, find_memory)
        text = _DESTRUCTORS.sub("", function.ir_module.operation.get_asm())
        entry, ffi_entry = (it + function.function_name for it in ("_mlir_ciface_", "__tvm_ffi_"))
        self.types = _parameter_types(text, entry)
        self._stand_ins = {
            it: _STAND_IN(self._cuda.stand_in(it)) for it in _CUDA_DECLARATION.findall(text)
        }
        self._stand_ins[_FFI_ERROR_HANDLER] = _STAND_IN(_fail_in_ffi)
        imports = {
            name: ctypes.cast(it, ctypes.c_void_p).value or 0
            for name, it in self._stand_ins.items()
        }
        exports = [
            "cuda_load",
            "packed",
            *(it for it in (_FORCES_CUTS, ffi_entry) if f"@{it}(" in text),
        ]
        try:
            self._code = Library(
                _with_packed_entry(text, entry, self.types), exports, imports, level=0
            )
        except (UPSTREAM.ir.MLIRError, RuntimeError) as error:
            message = f"the function's host code cannot run here: {error}"
            raise UnsupportedHostCodeError(message) from None
        self.ffi_entry = self._code.addresses.get(ffi_entry)
        """The address of the entry point for TVM FFI, if the function was compiled with one."""
        _ENTRY(self._code.addresses["cuda_load"])(ctypes.pointer(ctypes.pointer(WORD())))

    def call(self, pointers: Sequence[Any]) -> None:
        """Run the plain entry point on the addresses of its arguments."""
        if len(pointers) != len(self.types):
            raise LaunchError(
                "the arguments are not of the kinds that the function was compiled for"
            )
        words = (ctypes.c_void_p * len(pointers))(*(getattr(it, "value", it) for it in pointers))
        if status := _ENTRY(self._code.addresses["packed"])(words):
            raise LaunchError(f"the function's host code failed with CUDA error {status}")

    def launches(self, call: Callable[[], object]) -> list[LaunchCheck]:
        """The launches that `call` makes. It must run one of the entry points."""
        cuda, forces_cuts = self._cuda, self._code.addresses.get(_FORCES_CUTS)
        # The form without a workspace runs first, since a stream keeps a workspace once it has one.
        calls: dict[str, list[Call]] = {}
        for form in FORMS if forces_cuts else [CHOSEN]:
            cuda.calls = calls[form] = []
            cuda.has_memory = form != WHOLE
            if forces_cuts:
                WORD.from_address(forces_cuts).value = form == FORCED
            try:
                call()
            finally:
                if cuda.error is not None:
                    raise cuda.error from None
        return [
            _launch_of(dict(zip(calls, forms, strict=True)))
            for forms in zip(*calls.values(), strict=True)
        ]


def _fail_in_ffi(*_: int) -> int:
    """Record an error, since TVM FFI expects one from a function that has failed."""
    message = b"the function's host code failed with a CUDA error"
    ctypes.CDLL(None).TVMFFIErrorSetRaisedFromCStr(b"RuntimeError", message)
    return 0


def _launch_of(forms: dict[str, Call]) -> LaunchCheck:
    chosen = forms[CHOSEN]
    if forms.get(FORCED, chosen).arguments == chosen.arguments:
        forms = {CHOSEN: chosen}  # This kernel has no split, though another one does.
    return LaunchCheck(PlannedSimulator(forms), (), dict(chosen.options))


def _parameter_types(text: str, entry: str) -> list[str]:
    header = re.search(rf"llvm\.func @{re.escape(entry)}\((.*)\) -> i32", text)
    if header is None:
        raise UnsupportedHostCodeError("the function has no entry point for the host")
    return [re.sub(r" \{.*", "", it) for it in re.split(r",? ?%arg\d+: ", header[1])[1:]]


def _with_packed_entry(text: str, entry: str, types: list[str]) -> str:
    """The module's contents, and a function that takes the addresses of the arguments."""
    body = text[text.index("{\n", text.index("module")) + 2 : text.rindex("}")]
    loads = "".join(
        f"%slot{n} = llvm.getelementptr %all[{n}] : (!llvm.ptr) -> !llvm.ptr, i64\n"
        f"%address{n} = llvm.load %slot{n} : !llvm.ptr -> !llvm.ptr\n"
        f"%value{n} = llvm.load %address{n} : !llvm.ptr -> {type_}\n"
        for n, type_ in enumerate(types)
    )
    values = ", ".join(f"%value{n}" for n in range(len(types)))
    return f"""{body}
llvm.func @packed(%all: !llvm.ptr) -> i32 {{
{loads}%status = llvm.call @{entry}({values}) : ({", ".join(types)}) -> i32
llvm.return %status : i32
}}"""
