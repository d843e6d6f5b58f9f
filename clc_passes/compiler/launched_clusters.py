"""Gives a kernel the cluster shape that only its launches state."""

from ..dialect.kernel import cluster_size, kernels_in
from ..errors import OpError
from ..ir.bindings import UPSTREAM, Operation
from ..ir.symbols import symbol_name
from ..ir.traversal import children, constant, descendants, operand_groups

_CLUSTER = slice(7, 10)
_SINGLE = (1, 1, 1)


def adopt_launched_clusters(module: Operation) -> None:
    """Record the shape on each kernel whose launches all give the same constant one."""
    for device in dict.fromkeys(it.parent for it in kernels_in(module)):
        launches = _launches(device)
        for kernel in kernels_in(device) if launches else ():
            shapes = list({_shape(it) for it in launches.get(symbol_name(kernel), ())})
            if len(shapes) != 1 or shapes == [_SINGLE] or cluster_size(kernel) != _SINGLE:
                continue
            if all(size is not None and 0 < size < 2**31 for size in shapes[0]):
                sizes = UPSTREAM.ir.DenseI32ArrayAttr.get(shapes[0], kernel.context)
                kernel.attributes["known_cluster_size"] = sizes


def require_cluster_shape(kernel: Operation) -> None:
    """A kernel that is run without its host code must know the shape, if it can depend on it."""
    device, name = kernel.parent, symbol_name(kernel)
    if cluster_size(kernel) != _SINGLE:
        return
    for launch in _launches(device).get(name, ()):
        if _shape(launch) != _SINGLE and any(
            "cluster" in op.name or "mapa" in op.name for op in descendants(device)
        ):
            raise OpError(
                launch,
                f"starts '{name}' in clusters whose shape is not one constant, and the kernel may "
                "depend on it; give the kernel a 'known_cluster_size'",
            )


def _launches(device: Operation) -> dict[str, list[Operation]]:
    """The launches of a `gpu.module`'s kernels, by name."""
    found: dict[str, list[Operation]] = {}
    if device.name != "gpu.module":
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


def _shape(launch: Operation) -> tuple[int | None, ...]:
    groups = operand_groups(launch)[_CLUSTER]
    return tuple(constant(size) for group in groups for size in group) or _SINGLE
