"""Hooks into torch's tracing, once torch is imported. Importing this does not import torch.

In a release of torch whose internals differ, a hook must do no harm to other kernels and graphs.
"""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ...errors import CompileError
from ..internals.jit import PersistentFunction
from .imports import after_import

_WAY_OUT = "launch it inside a torch.library.custom_op"
_UNKNOWN = "clc_passes does not know this release of torch"


def install() -> None:
    hooks = {
        "torch._higher_order_ops.triton_kernel_wrap": _replace_launches,
        "torch._functorch._aot_autograd.autograd_cache": _bypass_trace_cache,
        "torch._dynamo.trace_rules": _stop_tracing_at_our_code,
    }
    after_import({name: functools.partial(_try, hook) for name, hook in hooks.items()})
    PersistentFunction.src = property(_source_unless_rebuilt, JITFunction.src.fset)


def _try(hook: Callable[[Any], None], module: Any) -> None:
    """This runs inside torch's import. So it logs, since a warning may be set to raise."""
    try:
        hook(module)
    except Exception as error:
        logging.getLogger(__name__).warning(
            "%s (%r); to keep a @persistent kernel under torch.compile, %s",
            _UNKNOWN, error, _WAY_OUT,
        )  # fmt: skip


def _source_unless_rebuilt(kernel: PersistentFunction) -> str:
    """Return the kernel's source, but raise if Inductor asks for it to rebuild the kernel.

    This catches any path that the other hooks miss, since a rebuilt kernel would lose its options.
    """
    caller = sys._getframe(1)
    is_inductor = caller.f_globals.get("__name__", "").startswith("torch._inductor.")
    # Inductor's `traverse` collects the functions that a kernel calls. Those need no options.
    is_callee = caller.f_code.co_name == "traverse"
    if is_inductor and not is_callee:
        raise CompileError(
            f"Inductor would rebuild kernel '{kernel.__name__}' without its @persistent; {_WAY_OUT}"
        )
    return JITFunction.src.fget(kernel)


def _stop_tracing_at_our_code(module: Any) -> None:
    """After a graph break a kernel is launched eagerly, and Dynamo would trace our compiler."""
    module.add("clc_passes")


def _function_of(kernel: Any) -> Any:
    return kernel.fn if isinstance(kernel, Autotuner) else kernel


def _is_ours(kernel: Any) -> bool:
    return isinstance(_function_of(kernel), PersistentFunction)


def _replace_launches(module: Any) -> None:
    """Patch torch's op for a Triton launch, which Dynamo's graphs and `wrap_triton` both call."""
    theirs, table = module.TritonKernelWrapperMutation.__call__, module.kernel_side_table
    kernel_at = table.get_kernel

    @functools.wraps(theirs)
    def call(self: Any, /, *given: Any, **named: Any) -> Any:
        try:
            kernel = kernel_at(given[0] if given else named["kernel_idx"])
        except Exception:
            kernel = None  # If it is ours after all, `_source_unless_rebuilt` raises.
        if not _is_ours(kernel):
            return theirs(self, *given, **named)
        from . import tracing

        try:
            traced = tracing.read_launch(table, *given, **named)
        except (AttributeError, ImportError, TypeError, ValueError) as error:
            name = _function_of(kernel).__name__
            raise CompileError(f"cannot trace kernel '{name}': {_UNKNOWN}; {_WAY_OUT}") from error
        return tracing.call_op(*traced)

    module.TritonKernelWrapperMutation.__call__ = call


def _bypass_trace_cache(module: Any) -> None:
    """Keep graphs that may launch our kernels out of AOTAutograd's cache.

    Its keys omit our options, and a hit would skip our tracing. Inductor's cache, which saves most
    of the time, comes after tracing and stays in use.
    """
    theirs, bypass = module.check_cacheable, module.BypassAOTAutogradCache

    @functools.wraps(theirs)
    def check_cacheable(*given: Any, **named: Any) -> Any:
        try:
            parts = (it.graph for it in given[0].modules() if hasattr(it, "_graph"))
            may_launch = any(_may_launch_ours(node) for part in parts for node in part.nodes)
        except Exception:
            may_launch = True  # A graph that we cannot read is traced again, which is only slower.
        if may_launch:
            raise bypass("the graph may launch a @persistent kernel")
        return theirs(*given, **named)

    module.check_cacheable = check_cacheable


def _may_launch_ours(node: Any) -> bool:
    import torch
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
    from torch._library.triton import triton_ops_to_kernels
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass
    from torch.utils._pytree import tree_leaves

    if "kernel_idx" in node.kwargs:
        return _is_ours(kernel_side_table.get_kernel(node.kwargs["kernel_idx"]))
    results = tree_leaves(node.meta.get("example_value"))
    # Dynamo's graph does not show what a subclass does, nor an op's body or its backward pass.
    if triton_ops_to_kernels and any(map(is_traceable_wrapper_subclass, results)):
        return True
    op = getattr(node.target, "overloadpacket", node.target)
    if not isinstance(op, torch._ops.OpOverloadPacket):
        return False
    name = op._qualified_op_name
    has_backward = any(getattr(it, "requires_grad", False) for it in results)
    return name in triton_ops_to_kernels or (has_backward and not name.startswith("aten::"))
