"""Special registers, the clock, and ops that change nothing in the model."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..shared import RANK_SHIFT
from ..sites import OPS, Model, Site, models
from ..threads import Thread, coordinates

_SREG = "nvvm.read.ptx.sreg."


def _cluster_id(thread: Thread) -> Sequence[int]:
    cluster = thread.cluster
    return [
        at // size for at, size in zip(cluster.first_block, cluster.launch.cluster, strict=True)
    ]


_TRIPLES: dict[tuple[str, ...], Callable[[Any], Sequence[int]]] = {
    (_SREG + "tid", "rocdl.workitem.id"): lambda t: coordinates(t.index, t.cluster.launch.block),
    (_SREG + "ntid", "rocdl.workgroup.dim"): lambda t: t.cluster.launch.block,
    (_SREG + "ctaid", "rocdl.workgroup.id"): lambda t: t.block.id,
    (_SREG + "nctaid", "rocdl.grid.dim"): lambda t: t.cluster.launch.grid,
    (_SREG + "clusterid",): _cluster_id,
    (_SREG + "nclusterid",): lambda t: t.cluster.launch.clusters,
    (_SREG + "cluster.ctaid",): lambda t: t.block.id_in_cluster,
    (_SREG + "cluster.nctaid",): lambda t: t.cluster.launch.cluster,
}

_SCALARS: dict[str, Callable[[Any], int]] = {
    "laneid": lambda t: t.lane,
    "warpid": lambda t: t.index // t.cluster.launch.target.warp_size,
    "nwarpid": lambda t: len(t.block.warps),
    "warpsize": lambda t: t.cluster.launch.target.warp_size,
    "smid": lambda t: t.block.sm,
    "nsmid": lambda t: t.cluster.launch.given.workers * math.prod(t.cluster.launch.cluster),
    "gridid": lambda t: 1,
    "cluster.ctarank": lambda t: t.block.rank,
    "cluster.nctarank": lambda t: len(t.cluster.blocks),
    "lanemask.eq": lambda t: 1 << t.lane,
    "lanemask.lt": lambda t: (1 << t.lane) - 1,
    "lanemask.le": lambda t: (2 << t.lane) - 1,
    "lanemask.gt": lambda t: -2 << t.lane,
    "lanemask.ge": lambda t: -1 << t.lane,
    "dynamic.smem.size": lambda t: t.cluster.launch.layout.dynamic_bytes,
}

_PORTABLE = {
    "gpu.lane_id": "laneid",
    "gpu.subgroup_id": "warpid",
    "gpu.num_subgroups": "nwarpid",
    "gpu.subgroup_size": "warpsize",
    "rocdl.wavefrontsize": "warpsize",
}


def _reading(read: Callable[[Thread], Any], axis: int | None = None) -> Model:
    if axis is None:
        return lambda thread, site: read(thread)
    return lambda thread, site: read(thread)[axis]


FIXED: dict[str, Model] = {
    **{
        f"{name}.{letter}": _reading(read, axis)
        for names, read in _TRIPLES.items()
        for name in names
        for axis, letter in enumerate("xyz")
    },
    **{_SREG + name: _reading(read) for name, read in _SCALARS.items()},
    **{name: _reading(_SCALARS[same]) for name, same in _PORTABLE.items()},
}
"""The ops whose result never changes in a thread."""
OPS.update(FIXED)


@models(_SREG + "clock", _SREG + "clock64", _SREG + "globaltimer", _SREG + "globaltimer.lo")
def clock(thread: Thread, site: Site) -> int:
    """One clock for all SMs, at 1 GHz. The pause lets the thread's recent loops take their time."""
    thread.pause(site)
    return thread.cluster.machine.cycles


@models("nvvm.mapa")
def map_to_rank(thread: Thread, site: Site, address: int, rank: int) -> int:
    # A rank that is out of range gives an address that nothing can be found at.
    return address & ~(0xFF << RANK_SHIFT) | min(rank, 0xFF) << RANK_SHIFT


@models("nvvm.nanosleep")
def sleep(thread: Thread, site: Site, nanoseconds: int) -> None:
    thread.pause(site)


@models("nvvm.griddepcontrol")
def grid_dependency(thread: Thread, site: Site) -> None:
    if site.attributes["kind"] == "wait":
        thread.awaited_grid = True


@models(
    "nvvm.setmaxregister",
    "nvvm.prefetch",
    "nvvm.cp.async.bulk.prefetch",
    "nvvm.pmevent",
)
def hint(thread: Thread, site: Site, *operands: int | None) -> None:
    pass
