"""Runs the host code of a CuTe DSL function on NumPy arrays, and catches its launches.

That code works out the grid, the tensor maps and the kernel's other parameters. It is compiled here
for a second time, against stand-ins for the functions of CUDA that it calls.
"""

import ctypes
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...contract.plan import FORCING_SWITCH
from ...errors import LaunchError
from ...ir.bindings import UPSTREAM
from ..launch_check import LaunchCheck
from ..native.jit import Library
from . import arguments as cute_arguments
from .cuda_runtime import (
    WORD,
    CudaRuntime,
)
from .planned_simulator import CHOSEN, FORCED, FORMS, WHOLE, Call, PlannedSimulator

_STAND_IN = ctypes.CFUNCTYPE(ctypes.c_int, *[WORD] * 12)
_DECLARED = re.compile(r"^ *llvm\.func @(_?cu\w+)\(.*[^{\n]$", re.MULTILINE)


def is_compiled(kernel: Any) -> bool:
    return all(hasattr(kernel, it) for it in ("__ptx__", "ir_module", "function_name"))


def launches_of(
    function: Any, arguments: Sequence[Any], workers: int, memory: Mapping[str, np.ndarray]
) -> list[LaunchCheck]:
    if not function.__ptx__ or function.ir_module is None:
        raise LaunchError("the function has no PTX; give cute.compile options='--keep-ptx'")
    arrays = {f"argument {at}": it for at, it in cute_arguments.arrays_in(arguments).items()}
    cuda = CudaRuntime(function.__ptx__, workers, {**arrays, **memory})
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
    call(host.addresses["cuda_load"])(ctypes.pointer(ctypes.pointer(WORD())))
    # The form without a workspace runs first, since a stream keeps a workspace once it has one.
    calls: dict[str, list[Call]] = {}
    for form in FORMS if switch else [CHOSEN]:
        cuda.calls = calls[form] = []
        cuda.has_memory = form != WHOLE
        for name in switch:
            WORD.from_address(host.addresses[name]).value = form == FORCED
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
        forms = {CHOSEN: chosen}  # This kernel has no split, though another one does.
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
