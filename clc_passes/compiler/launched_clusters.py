"""Gives a kernel the cluster shape that only its launches state."""

from ..dialect.kernel import cluster_size, kernels_in
from ..dialect.launches import NO_CLUSTER, launched_cluster, launches_of
from ..errors import OpError
from ..ir.bindings import UPSTREAM, Operation
from ..ir.symbols import symbol_name
from ..ir.traversal import descendants


def adopt_launched_clusters(module: Operation) -> None:
    """Record the shape on each kernel whose launches all give the same constant one."""
    for device in dict.fromkeys(it.parent for it in kernels_in(module)):
        launches = launches_of(device)
        for kernel in kernels_in(device) if launches else ():
            shapes = list({launched_cluster(it) for it in launches.get(symbol_name(kernel), ())})
            if len(shapes) != 1 or shapes == [NO_CLUSTER] or cluster_size(kernel) != NO_CLUSTER:
                continue
            if all(size is not None and 0 < size < 2**31 for size in shapes[0]):
                sizes = UPSTREAM.ir.DenseI32ArrayAttr.get(shapes[0], kernel.context)
                kernel.attributes["known_cluster_size"] = sizes


def require_cluster_shape(kernel: Operation) -> None:
    """Refuse a kernel that may use clusters if only the file's host code knows their shape."""
    device, name = kernel.parent, symbol_name(kernel)
    if cluster_size(kernel) != NO_CLUSTER:
        return
    for launch in launches_of(device).get(name, ()):
        if launched_cluster(launch) != NO_CLUSTER and any(
            "cluster" in op.name or "mapa" in op.name for op in descendants(device)
        ):
            raise OpError(
                launch,
                f"starts '{name}' in clusters whose shape is not one constant, and the kernel may "
                "depend on it",
                "give the kernel a 'known_cluster_size'",
            )
