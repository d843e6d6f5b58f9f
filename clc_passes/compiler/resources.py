"""Refuses a kernel that its chip cannot start, or that asks for more than it has."""

import math
import re

from ..contract.signature import ELEMENT_TYPES
from ..dialect.addresses import is_shared
from ..dialect.kernel import cluster_size, dynamic_shared_memory, kernels_in
from ..errors import OpError
from ..hardware.targets import Target
from ..ir.bindings import Operation, Type, bindings_of, unwrapped
from ..ir.symbols import referenced_symbol, symbol_name
from ..ir.traversal import children, descendants

_PTX_NAME = re.compile(r"[a-zA-Z][\w$]*|[_$][\w$]+", re.ASCII)
_FLAT_ARRAY = re.compile(r"!llvm\.array<(\d+) x (\w+)>")


def check_resources(device: Operation, target: Target) -> None:
    variables = _shared_variables(device)
    for kernel in kernels_in(device):
        _check_is_entry_point(kernel, target)
        if cluster_size(kernel) != (1, 1, 1) and not target.has_clusters:
            raise OpError(
                kernel,
                f"has a cluster shape, which {target.name} cannot launch",
                "remove it, or compile for sm_90 or later",
            )
        needed = _static_shared_memory(kernel, variables) + dynamic_shared_memory(kernel)
        if needed > target.shared_memory_bytes:
            raise OpError(
                kernel,
                f"needs {needed} bytes of shared memory, but a block on {target.name} has "
                f"{target.shared_memory_bytes}",
                "use less",
            )


def _check_is_entry_point(kernel: Operation, target: Target) -> None:
    if kernel.name == "func.func":
        raise OpError(kernel, "cannot be compiled as a kernel", "make it a 'gpu.func'")
    if target.vendor == "nvidia" and not _PTX_NAME.fullmatch(symbol_name(kernel)):
        raise OpError(kernel, "has a name that PTX cannot spell", "use letters, digits and '_'")


def _shared_variables(device: Operation) -> dict[str, int]:
    """The bytes of each flat llvm array in shared memory, such as the scheduler's state."""
    return {
        symbol_name(op): int(array[1]) * ELEMENT_TYPES.get(array[2], (0,))[0]
        for op in children(device)
        if op.name == "llvm.mlir.global"
        and op.attributes["addr_space"].value == 3
        and (array := _FLAT_ARRAY.fullmatch(str(op.attributes["global_type"])))
    }


def _static_shared_memory(kernel: Operation, variables: dict[str, int]) -> int:
    """The bytes of shared memory that the kernel itself names. The assembler checks the rest."""
    named = {
        referenced_symbol(op) or "": op.result
        for op in descendants(kernel)
        if op.name in ("memref.get_global", "llvm.mlir.addressof")
    }
    values = [*named.values(), *unwrapped(kernel.regions[0].blocks[0].arguments)]
    in_memrefs = sum(_bytes(value.type) for value in values if is_shared(value))
    return in_memrefs + sum(variables.get(name, 0) for name in named)


def _bytes(type_: Type) -> int:
    if isinstance(type_, bindings_of(type_).ir.ShapedType):
        return math.prod(type_.shape) * _bytes(type_.element_type) if type_.has_static_shape else 0
    return ELEMENT_TYPES.get(str(type_), (0,))[0]
