"""Finds the `gpu.launch_func` ops that launch a `gpu.module`'s kernels."""

from ..ir.bindings import Operation
from ..ir.symbols import symbol_name
from ..ir.traversal import children, constant, descendants, operand_groups

NO_CLUSTER = (1, 1, 1)
_CLUSTER = slice(7, 10)


def launches_of(device: Operation) -> dict[str, list[Operation]]:
    """The launches of a `gpu.module`'s kernels, by name."""
    found: dict[str, list[Operation]] = {}
    if device.name != "gpu.module" or device.parent is None:
        return found
    for function in children(device.parent):
        if function.name in ("gpu.module", "builtin.module"):
            continue
        for op in descendants(function):
            if op.name == "gpu.launch_func":
                *path, name = op.attributes["kernel"].value
                if path == [symbol_name(device)]:
                    found.setdefault(name, []).append(op)
    return found


def launched_cluster(launch: Operation) -> tuple[int | None, ...]:
    """The launch's cluster shape, with None for a size that is not a constant."""
    groups = operand_groups(launch)[_CLUSTER]
    return tuple(constant(size) for group in groups for size in group) or NO_CLUSTER
