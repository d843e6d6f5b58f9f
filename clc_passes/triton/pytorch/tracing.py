"""Turns torch's record of a launch into our op, and takes that op through Inductor.

It is imported only when torch first traces a persistent kernel.
"""

import functools
import importlib
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

from ...errors import CompileError
from . import op
from .launch import Tuning
from .views import to_bases


def read_launch(
    table: Any,
    kernel_idx: int,
    constant_args_idx: int,
    grid: list[Any],
    tma_descriptor_metadata: dict[str, Any],
    kwargs: dict[str, Any],
    launch_kwargs: Any = None,
) -> tuple[Any, Tuning | None, list[Any], dict[str, Any]]:
    """The arguments of `call_op`, from torch's table of kernels and the arguments of its own op."""
    kernel = table.get_kernel(kernel_idx)
    arguments = {**kwargs, **table.get_constant_args(constant_args_idx)}
    for name, (_, (block_shape, *class_path)) in tma_descriptor_metadata.items():
        kind = TensorDescriptor
        if class_path:  # Torch 2.16 also traces subclasses.
            module, class_name = class_path
            kind = getattr(importlib.import_module(module), class_name)
        arguments[name] = op.DescriptorArgument(kind, arguments[name], block_shape)
    if not isinstance(kernel, Autotuner):
        return kernel, None, grid, arguments
    keys = kernel.keys or _dropped_keys(table, kernel)
    tuning = Tuning(
        kernel.configs, keys, kernel.reset_to_zero, kernel._do_bench, kernel.cache_results
    )
    return kernel.fn, tuning, grid, arguments


def _dropped_keys(table: Any, tuner: Any) -> list[str]:
    """Recover the keys that Dynamo drops when it rebuilds an autotuner.

    It does so to apply heuristics, pruning or `num_warps`. The user's autotuner is still in torch's
    table. If the function has several, the keys of all of them count.
    """
    if len(tuner.configs) == 1:
        return []
    keys: set[str] = set()
    for other in list(table.id_to_kernel.values()):
        if isinstance(other, Autotuner):
            function = other.fn
            while not hasattr(function, "params"):
                function = function.fn
            if function is tuner.fn:
                keys.update(other.keys)
    return sorted(keys)


def call_op(
    function: Any, tuning: Tuning | None, grids: list[Any], arguments: dict[str, Any]
) -> None:
    operands, written = op.operands_of(function, tuning, grids, arguments)
    _op_writing(len(written))(*operands, *written)


@functools.cache
def _op_writing(count: int) -> Any:
    from torch._higher_order_ops.auto_functionalize import do_auto_functionalize, get_base
    from torch._inductor.lowering import fallback_handler, register_lowering
    from torch._inductor.virtualized import V
    from torch._subclasses.functional_tensor import FunctionalTensorMode, PythonFunctionalizeAPI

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
        # Inductor marks these too late, and would compute pending values from the new contents.
        for tensor in operands[len(operands) - count :]:
            tensor.realize()
            V.graph.mark_buffer_mutated(tensor.get_name())
        earlier = len(V.graph.operations)
        result = fallback_handler(launch)(*operands)
        # The generated code calls our function directly, as the dispatcher costs microseconds.
        added: list[Any] = V.graph.operations[earlier:]
        for node in added:
            if getattr(node, "op_overload", None) is launch:
                node.python_kernel_name = "torch.ops.clc_passes.run"
        return result

    _copy_without_offset()
    launch = op.define(count)
    vars(torch.ops.clc_passes)["run"] = op.run
    register_lowering(launch, type_promotion_kind=None)(lower)
    torch.library.register_fake(launch, trace, lib=op.library)
    torch.library.register_torch_dispatch(
        launch, FunctionalTensorMode, functionalize, lib=op.library
    )
    return launch


@functools.cache
def _copy_without_offset() -> None:
    """Work around a wrong copy in Inductor, for our op only.

    If a written tensor's old values are still needed, Inductor has the op write a copy. It copies
    from the wrong place if the tensor is an input with a storage offset.
    """
    module: Any = importlib.import_module("torch._higher_order_ops.auto_functionalize")
    theirs = module.auto_functionalized_dense

    @functools.wraps(theirs)
    def expand(*given: Any, **operands: Any) -> Any:
        if len(given) != 2 or getattr(given[0], "namespace", None) != "clc_passes":
            return theirs(*given, **operands)
        launch, to_copy = given
        for name in to_copy:
            tensor = operands[name]
            empty = tensor.new_empty_strided(tensor.shape, tensor.stride())
            operands[name] = torch.ops.aten.copy.default(empty, tensor)
        return theirs(launch, (), **operands)

    module.auto_functionalized_dense = expand
