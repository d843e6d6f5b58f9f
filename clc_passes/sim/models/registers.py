"""Special registers, the clock, and ops that change nothing in the model."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.grid import coordinates
from ..engine.shared import RANK_SHIFT
from ..engine.sites import Site
from ..engine.threads import Thread
from .registry import OPS, Model, models, models_asm

_SREG = "nvvm.read.ptx.sreg."


def _cluster_id(thread: Thread) -> Sequence[int]:
    cluster = thread.cluster
    return [at // size for at, size in zip(cluster.first_block, cluster.grid.cluster, strict=True)]


_TRIPLES: dict[tuple[str, ...], Callable[[Any], Sequence[int]]] = {
    (_SREG + "tid", "rocdl.workitem.id", "llvm.amdgcn.workitem.id"): lambda t: coordinates(
        t.index, t.cluster.grid.block
    ),
    (_SREG + "ntid", "rocdl.workgroup.dim"): lambda t: t.cluster.grid.block,
    (_SREG + "ctaid", "rocdl.workgroup.id", "llvm.amdgcn.workgroup.id"): lambda t: t.block.id,
    (_SREG + "nctaid", "rocdl.grid.dim"): lambda t: t.cluster.grid.config.grid,
    (_SREG + "clusterid",): _cluster_id,
    (_SREG + "nclusterid",): lambda t: t.cluster.grid.clusters,
    (_SREG + "cluster.ctaid",): lambda t: t.block.id_in_cluster,
    (_SREG + "cluster.nctaid",): lambda t: t.cluster.grid.cluster,
}

_SCALARS: dict[str, Callable[[Any], int]] = {
    "laneid": lambda t: t.lane,
    "warpid": lambda t: t.index // t.cluster.grid.target.warp_size,
    "nwarpid": lambda t: len(t.block.warps),
    "warpsize": lambda t: t.cluster.grid.target.warp_size,
    "nsmid": lambda t: t.cluster.grid.config.workers * math.prod(t.cluster.grid.cluster),
    "gridid": lambda t: 1,
    "cluster.ctarank": lambda t: t.block.rank,
    "cluster.nctarank": lambda t: len(t.cluster.blocks),
    "lanemask.eq": lambda t: 1 << t.lane,
    "lanemask.lt": lambda t: (1 << t.lane) - 1,
    "lanemask.le": lambda t: (2 << t.lane) - 1,
    "lanemask.gt": lambda t: -2 << t.lane,
    "lanemask.ge": lambda t: -1 << t.lane,
    "dynamic.smem.size": lambda t: t.cluster.grid.layout.dynamic_bytes,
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
    """Read the clock that all SMs share, which runs at 1 GHz."""
    # The pause lets the thread's recent loops take their time.
    thread.pause(site)
    thread.cluster.grid.causes.setdefault("placement", (site, "the clock is read here"))
    return thread.cluster.events.cycles


@models(_SREG + "smid")
@models_asm(r"mov\.u32 \$0, %smid;")
def sm_id(thread: Thread, site: Site) -> int:
    thread.cluster.grid.causes.setdefault("placement", (site, "the SM's number is read here"))
    return thread.block.sm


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
