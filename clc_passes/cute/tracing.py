"""Puts clc ops into the kernel that CuTe DSL is tracing, and sees that they are lowered."""

import sys
import traceback
from pathlib import Path
from typing import Any

import cutlass
from cutlass._mlir import ir
from cutlass.cutlass_dsl import CuTeDSL

from ..dialect.kernel import is_kernel
from ..errors import CompileError
from ..ir.bindings import Location, Module
from ..ir.builder import Builder
from ..ir.traversal import ancestors
from .lower_module import PENDING, lower_module

_PACKAGE = Path(__file__).parent


def builder_for(function: str) -> Builder:
    """Return a builder at the trace's insertion point, with the line that called `function`."""
    if not hasattr(CuTeDSL, "register_trace_finalize_hook"):
        raise CompileError(
            f"CuTe DSL {cutlass.__version__} cannot run our passes; "
            "upgrade it in a clone with: pip install '.[cute]'"
        )
    caller = _caller()
    try:
        here = ir.InsertionPoint.current
        around = [here.block.owner.operation, *ancestors(here.block.owner)]
    except ValueError:
        around = []
    if not any(map(is_kernel, around)):
        raise CompileError(
            f"{caller.filename}:{caller.lineno}: error: {function}() is called outside a kernel; "
            "call it in a @cute.kernel, or in a @cute.jit function that one calls"
        )
    location: Location = ir.Location.file(caller.filename, caller.lineno, 0)
    location.context.allow_unregistered_dialects = True
    builder = Builder(location, here)
    around[-1].attributes[PENDING] = builder.attribute("unit")
    CuTeDSL._get_dsl().register_trace_finalize_hook(_HOOK)
    return builder


def _caller() -> traceback.FrameSummary:
    frames = traceback.extract_stack(limit=8)
    paths = ((Path(frame.filename), frame) for frame in reversed(frames))
    return next(it for path, it in paths if path.parent != _PACKAGE and path.stem != "contextlib")


class _Hook:
    """CuTe DSL calls this after each trace. It lowers the modules that have clc ops."""

    def __call__(self, dsl: Any, module: Module, function_name: str) -> None:
        if PENDING in module.operation.attributes:
            lower_module(module.operation, dsl.get_arch_enum().name)

    def __getattr__(self, name: str) -> Any:
        # CuTe DSL reports any exception from a hook as an internal error, and reads the hook's name
        # for that message. Raising there is the only way to show the user our own error.
        error = sys.exception()
        if name == "__name__" and isinstance(error, CompileError):
            raise error
        raise AttributeError(name)


_HOOK = _Hook()
