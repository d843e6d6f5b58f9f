"""Finds the tensors that a launch may write, for `torch.compile`."""

from collections.abc import Iterator
from typing import Any

import triton
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime import driver

from ..lowering.pointers import written_pointers
from .backend import first_module
from .ir_text import inlined_text


def written_tensors(kernel: Any, launches: list[dict[str, Any]]) -> set[triton.MockTensor]:
    """Each launch is a kernel's arguments by name, with a `MockTensor` for each tensor."""
    written = set()
    for arguments in launches:
        tensors = list(_tensors(tuple(arguments.get(name) for name in kernel.arg_names)))
        try:
            places = written_pointers(_ttir(kernel, arguments))
        except CompileTimeAssertionFailure:
            continue  # An autotuner skips such a config.
        except CompilationError:
            # The compile may need the real numbers, so assume the worst. A real error shows at the
            # launch.
            written.update(tensors)
        else:
            written.update(it for it, is_written in zip(tensors, places, strict=True) if is_written)
    return written


def _tensors(value: Any) -> Iterator[triton.MockTensor]:
    if isinstance(value, tuple):
        for item in value:
            yield from _tensors(item)
    elif isinstance(tensor := getattr(value, "base", value), triton.MockTensor):
        yield tensor


def _ttir(kernel: Any, arguments: dict[str, Any]) -> str:
    """Specialize the kernel for the arguments, as a launch would, and return its IR."""
    *_, target, backend, binder = kernel.device_caches[driver.active.get_current_device()]
    options, *specialization = kernel._pack_args(backend, arguments, *binder(**arguments))
    source = kernel.ASTSource(kernel, *specialization)
    return inlined_text(first_module(source, target, vars(options), None))
