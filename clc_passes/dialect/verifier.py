"""Verifies each `clc.*` op and attribute, since MLIR does not verify unregistered ops."""

import math
from dataclasses import fields

from ..contract.convention import LaunchConvention
from ..contract.strategies import AUTO
from ..errors import OpError, suggestion
from ..hardware.limits import MAX_CLUSTER_BLOCKS, MAX_THREADS
from ..ir.bindings import Operation, bindings_of
from ..ir.traversal import ancestors, attribute, attribute_names, descendants
from . import cancel, helper_ops, loop, plan_ops
from . import kernel as kernel_ops
from .definition import (
    AttributeDefinition,
    i32_attribute,
    python_value,
    type_list,
    type_names,
    unit_attribute,
)

_LOOP_OPS = (loop.LOOP, loop.TILE_COUNT, *plan_ops.OPS)
OPS = {op.name: op for op in (*_LOOP_OPS, loop.YIELD, *cancel.OPS, *helper_ops.OPS)}

_PLAN_ENTRIES = {
    "sorts": unit_attribute(""),
    "splits": unit_attribute(""),
    "slot_bytes": i32_attribute(1, 2**31 - 1, ""),
    "bytes_in_flight": i32_attribute(1, 2**31 - 1, ""),
}

_KNOWN_SIZES = ("known_block_size", "known_cluster_size", "known_grid_size")


def _is_launch_convention(found: object) -> bool:
    if not isinstance(found, bindings_of(found).ir.DictAttr) or "strategy" not in found:
        return False
    definitions = {**loop.LOOP.attributes, **_PLAN_ENTRIES}
    known = {it.name: definitions[it.name] for it in fields(LaunchConvention)}
    if python_value(found["strategy"]) == AUTO:
        return False
    entries = [found[index] for index in range(len(found))]
    return all(it.name in known and known[it.name].accepts(it.attr) for it in entries)


KERNEL_ATTRIBUTES = {
    kernel_ops.DYNAMIC_SHARED_MEMORY: i32_attribute(
        0, 2**31 - 1, "Bytes of dynamic shared memory that a launch gives each block by default."
    ),
    helper_ops.INSTRUMENTED: unit_attribute(
        "The kernel's own last parameter receives the tiles' times. `--clc-instrument` writes it."
    ),
    kernel_ops.PLAIN_REASON: AttributeDefinition(
        "a string",
        lambda found: isinstance(python_value(found), str),
        "Where and why `auto` keeps the kernel a plain grid. "
        "`--clc-make-persistent` and the loop's lowering write it.",
    ),
    kernel_ops.WHOLE_REASON: AttributeDefinition(
        "a string",
        lambda found: isinstance(python_value(found), str),
        "Where and why tiles stay whole under `split = true`. `--clc-derive-split` writes it.",
    ),
    kernel_ops.LAUNCH: AttributeDefinition(
        "a dictionary of 'strategy', 'max_workers', 'dependent_launch' and a plan's entries",
        _is_launch_convention,
        "How the kernel is launched. The loop's lowering writes it.",
    ),
}


def verify_ops(root: Operation) -> None:
    """The checks that need only one op at a time."""
    for op in (root, *descendants(root)):
        if op.name.startswith("clc."):
            if op.name not in OPS:
                raise OpError(op, "is not in the clc dialect", suggestion(op.name, OPS))
            OPS[op.name].verify(op)
            if OPS[op.name] in _LOOP_OPS:
                _check_is_in_kernel(op)
        elif len(op.attributes) > 0:
            _check_kernel_attributes(op)
    for kernel in kernel_ops.kernels_in(root):
        _check_shape(kernel)
        _check_follows_convention(kernel)


def _check_is_in_kernel(op: Operation) -> None:
    if not any(
        outer.name == "gpu.launch" or kernel_ops.is_kernel(outer) for outer in ancestors(op)
    ):
        raise OpError(op, "must be directly in a kernel", "mark its function 'kernel', or move it")


def _check_kernel_attributes(op: Operation) -> None:
    for name in attribute_names(op):
        if not name.startswith("clc."):
            continue
        if name not in KERNEL_ATTRIBUTES:
            raise OpError(
                op, f"has unknown attribute '{name}'", suggestion(name, KERNEL_ATTRIBUTES)
            )
        if not kernel_ops.is_kernel(op):
            raise OpError(op, f"cannot have attribute '{name}'", "put it on the kernel")
        if not KERNEL_ATTRIBUTES[name].accepts(found := attribute(op, name)):
            raise OpError(
                op, f"expects '{name}' to be {KERNEL_ATTRIBUTES[name].form}, found {found}"
            )


def _check_follows_convention(kernel: Operation) -> None:
    added = tuple(it.type for it in kernel_ops.convention_of(kernel).parameters)
    if added and type_names(kernel_ops.parameters(kernel)[-len(added) :]) != added:
        raise OpError(
            kernel,
            f"has '{kernel_ops.LAUNCH}', but its parameters do not end in {type_list(added)}",
            "leave that attribute to the lowering, and those parameters as it made them",
        )


def _check_shape(kernel: Operation) -> None:
    for name in attribute_names(kernel):
        # MLIR keeps any attribute, so a typo here would silently give another shape.
        if name.removeprefix("gpu.").startswith("known_") and not name.endswith(_KNOWN_SIZES):
            raise OpError(kernel, f"has unknown attribute '{name}'", suggestion(name, _KNOWN_SIZES))
    cluster = kernel_ops.cluster_size(kernel)
    if min(cluster) < 1 or math.prod(cluster) > MAX_CLUSTER_BLOCKS:
        raise OpError(
            kernel,
            f"has cluster shape {cluster}",
            f"use sizes of 1 or more, with at most {MAX_CLUSTER_BLOCKS} blocks in all",
        )
    block = kernel_ops.block_size(kernel) or (1, 1, 1)
    if min(block) < 1 or math.prod(block) > MAX_THREADS:
        raise OpError(
            kernel,
            f"has block size {block}",
            f"use sizes of 1 or more, with at most {MAX_THREADS} threads in all",
        )
