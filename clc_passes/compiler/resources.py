"""Refuses a kernel that asks for more than its chip has."""

import math

from ..bindings import Operation, Type, bindings_of, descendants, plain
from ..dialect.grid_ids import referenced_symbol
from ..dialect.kernel import cluster_size, dynamic_shared_memory, kernels_in
from ..dialect.shared_memory import is_shared
from ..errors import OpError
from ..signature import ELEMENT_TYPES
from ..targets import Target


def check_resources(device: Operation, target: Target) -> None:
    for kernel in kernels_in(device):
        if cluster_size(kernel) != (1, 1, 1) and not target.has_clusters:
            raise OpError(
                kernel,
                f"has a cluster shape, which {target.name} cannot launch; "
                "remove it, or compile for sm_90 or later",
            )
        needed = _static_shared_memory(kernel) + dynamic_shared_memory(kernel)
        if needed > target.shared_memory_bytes:
            raise OpError(
                kernel,
                f"needs {needed} bytes of shared memory, but a block on {target.name} has "
                f"{target.shared_memory_bytes}; use less",
            )


def _static_shared_memory(kernel: Operation) -> int:
    """The bytes of the kernel's own memrefs. The assembler has the last word on the rest."""
    buffers = {
        referenced_symbol(op): op.result
        for op in descendants(kernel)
        if op.name == "memref.get_global"
    }
    values = [*buffers.values(), *plain(kernel.regions[0].blocks[0].arguments)]
    return sum(_bytes(value.type) for value in values if is_shared(value))


def _bytes(type_: Type) -> int:
    if isinstance(type_, bindings_of(type_).ir.ShapedType):
        return math.prod(type_.shape) * _bytes(type_.element_type) if type_.has_static_shape else 0
    return ELEMENT_TYPES.get(str(type_), (0,))[0]
