"""All that relies on torch's internals. Importing this does not import torch."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ...errors import CompileError
from ..internals.jit import PersistentFunction
from .imports import after_import
from .views import to_bases

_LAUNCHES = "torch._higher_order_ops.triton_kernel_wrap"
_TRACE_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_COPIES = "torch._higher_order_ops.auto_functionalize"
_TRACE_RULES = "torch._dynamo.trace_rules"
_WAY_OUT = "launch it inside a torch.library.custom_op"


def install() -> None:
    after_import(_LAUNCHES, functools.partial(_try, _replace_launches))
    after_import(_COPIES, functools.partial(_try, _copy_without_offset))
    after_import(_TRACE_CACHE, functools.partial(_try, _bypass_trace_cache))
    after_import(_TRACE_RULES, functools.partial(_try, _stop_tracing_at_our_code))
    PersistentFunction.src = property(_source_unless_rebuilt, JITFunction.src.fset)


def _try(hook: Callable[[Any], None], module: Any) -> None:
    """An unknown release of torch must still import."""
    try:
        hook(module)
    except AttributeError as error:
        warnings.warn(
            f"clc_passes does not know this release of torch ({error}); to keep a @persistent "
            f"kernel under torch.compile, {_WAY_OUT}",
            stacklevel=1,
        )


def _source_unless_rebuilt(kernel: PersistentFunction) -> str:
    """The last defence: however a kernel reaches Inductor, that must ask for its source."""
    caller = sys._getframe(1)
    is_inductor = caller.f_globals.get("__name__", "").startswith("torch._inductor.")
    is_callee = caller.f_code.co_name == "traverse"  # Only a launch makes a function persistent.
    if is_inductor and not is_callee:
        raise CompileError(
            f"Inductor would rebuild kernel '{kernel.__name__}' without its @persistent; {_WAY_OUT}"
        )
    return JITFunction.src.fget(kernel)


def _stop_tracing_at_our_code(module: Any) -> None:
    """After a graph break a kernel is launched eagerly, and Dynamo would trace our compiler."""
    module.add("clc_passes")


def _is_ours(kernel: Any) -> bool:
    return isinstance(kernel.fn if isinstance(kernel, Autotuner) else kernel, PersistentFunction)


def _replace_launches(module: Any) -> None:
    """Dynamo's graphs and `wrap_triton` both call this op, with grids and heuristics worked out."""
    theirs, table = module.TritonKernelWrapperMutation.__call__, module.kernel_side_table

    @functools.wraps(theirs)
    def call(self: Any, kernel_idx: int, *others: Any, **named: Any) -> Any:
        kernel = table.get_kernel(kernel_idx)
        if not _is_ours(kernel):
            return theirs(self, kernel_idx, *others, **named)
        return launch(kernel, *others, **named)

    def launch(
        kernel: Any,
        constant_args_idx: int,
        grid: list[Any],
        tma_descriptor_metadata: dict[str, Any],
        kwargs: dict[str, Any],
        launch_kwargs: Any = None,
    ) -> None:
        from . import op

        arguments = {**kwargs, **table.get_constant_args(constant_args_idx)}
        for name, (_, (block_shape,)) in tma_descriptor_metadata.items():
            arguments[name] = op.Described(arguments[name], block_shape)
        operands, written = op.operands_of(kernel, grid, arguments)
        _op_writing(len(written))(*operands, *written)

    module.TritonKernelWrapperMutation.__call__ = call


@functools.cache
def _op_writing(count: int) -> Any:
    import torch
    from torch._higher_order_ops.auto_functionalize import do_auto_functionalize, get_base
    from torch._inductor.lowering import fallback_handler, register_lowering
    from torch._inductor.virtualized import V
    from torch._subclasses.functional_tensor import FunctionalTensorMode, PythonFunctionalizeAPI

    from . import op

    def trace(name: str, *operands: Any) -> None:
        if V.aot_compilation is True:
            raise CompileError(
                f"AOTInductor cannot package kernel '{op.kernel_of(name)}', since @persistent "
                "launches it from Python; use torch.compile, or the kernel without @persistent"
            )

    def functionalize(mode: Any, _: Any, types: Any, operands: Any, named: Any) -> None:
        name, integers, scalars, views, read, *written = operands
        if not views:
            views, read, written = to_bases(read, written, get_base)
        operands = (name, integers, scalars, views, read, *written)
        do_auto_functionalize(mode, _op_writing(len(written)), operands, named)
        for tensor in written:  # Autograd does not see an eager kernel's stores either.
            PythonFunctionalizeAPI(mode).mark_mutation_hidden_from_autograd(tensor)

    def lower(*operands: Any) -> Any:
        # Inductor does this too late, and would work out pending values from the new contents.
        for tensor in operands[len(operands) - count :]:
            tensor.realize()
            V.graph.mark_buffer_mutated(tensor.get_name())
        return fallback_handler(launch)(*operands)

    launch = op.define(count)
    register_lowering(launch, type_promotion_kind=None)(lower)
    torch.library.register_fake(launch, trace, lib=op.library)
    torch.library.register_torch_dispatch(
        launch, FunctionalTensorMode, functionalize, lib=op.library
    )
    return launch


def _copy_without_offset(module: Any) -> None:
    """Inductor has an op write a copy while the old values are still needed.

    Its own copy is from the wrong place, if the tensor is an input that starts inside its storage.
    """
    theirs = module.auto_functionalized_dense

    @functools.wraps(theirs)
    def expand(*given: Any, **operands: Any) -> Any:
        if len(given) != 2 or given[0].namespace != "clc_passes":
            return theirs(*given, **operands)
        import torch

        launch, to_copy = given
        for name in to_copy:
            tensor = operands[name]
            empty = tensor.new_empty_strided(tensor.shape, tensor.stride())
            operands[name] = torch.ops.aten.copy.default(empty, tensor)
        return theirs(launch, (), **operands)

    module.auto_functionalized_dense = expand


def _bypass_trace_cache(module: Any) -> None:
    """AOTAutograd's cache knows a kernel by its source at best, and a hit skips our tracing.

    Inductor's cache, which saves most of the time, comes after tracing and so stays in use.
    """
    theirs, bypass = module.check_cacheable, module.BypassAOTAutogradCache

    @functools.wraps(theirs)
    def check_cacheable(graph: Any, *others: Any, **named: Any) -> Any:
        parts = (it.graph for it in graph.modules() if hasattr(it, "_graph"))
        if any(_may_launch_ours(node) for part in parts for node in part.nodes):
            raise bypass("the graph may launch a @persistent kernel")
        return theirs(graph, *others, **named)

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
