"""The block's named barriers, and the cluster's barrier."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..engine.ordering import CAUSAL, Publication, Scope, Signal, View, joined, synchronise
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Block, Cluster, Thread, Warp, describe
from .registry import models
from .warps import wake_all

_BARRIERS_PER_BLOCK = 16


@dataclass
class NamedBarrier:
    """One use of a barrier. The hardware counts whole warps."""

    site: Site
    count: int | None
    """How many threads it waits for, or None for the whole block."""
    arrivals: dict[Warp, int] = field(default_factory=dict)
    """The logical time at which each warp came."""
    is_over: bool = False
    waiting: list[list[Thread]] = field(default_factory=list)
    published: list[View] = field(default_factory=list)
    """The views of the warps that arrived without waiting."""


class NamedBarriers(dict[int, NamedBarrier]):
    """The barriers of a block at which some warps have arrived, by number."""


class OpenArrivals(dict[int, NamedBarrier]):
    """The uses of barriers at which a warp last arrived without waiting, by number."""


@models("nvvm.barrier0", "rocdl.barrier", "rocdl.s.barrier", "llvm.amdgcn.s.barrier")
def block_barrier(thread: Thread, site: Site) -> None:
    _arrive(thread, site, (0, None, 0))


@models("nvvm.barrier")
def named_barrier(
    thread: Thread, site: Site, number: int | None, count: int | None, predicate: int | None
) -> int | None:
    _arrive(thread, site, (number or 0, count, predicate))
    return None if predicate is None else thread.value


@models("nvvm.barrier.arrive")
def named_arrive(thread: Thread, site: Site, *operands: int) -> None:
    number, count = (0, *operands)[-2:]
    _arrive(thread, site, (number, count, 0))


def _arrive(thread: Thread, site: Site, operands: tuple[int, int | None, int | None]) -> None:
    warp = thread.warp
    thread.site, thread.value = site, operands
    warp.at_barrier.append(thread)
    if len(warp.at_barrier) == warp.live:
        _warp_arrives(warp)
    thread.cluster.suspend()


def _warp_arrives(warp: Warp) -> None:
    threads, warp.at_barrier = warp.at_barrier, []
    site, block, (number, count, _) = threads[0].site, warp.block, threads[0].value
    assert site is not None
    barrier = block.parts[NamedBarriers].setdefault(number, NamedBarrier(site, count))
    warps = _check_arrival(barrier, threads, site)
    if earlier := warp.parts[OpenArrivals].pop(number, None):
        _check_over(earlier, threads, site, number)
    barrier.arrivals[warp] = block.cluster.time
    if site.name == "nvvm.barrier.arrive":
        warp.parts[OpenArrivals][number] = barrier
        barrier.published.append(synchronise(block.cluster, threads))
        wake_all(threads)
    else:
        barrier.waiting.append(threads)
    if count is None and block.live < block.size:
        _release_if_rest_exited(number, block)
    elif len(barrier.arrivals) == warps:
        _release(number, block)


def _check_over(earlier: NamedBarrier, threads: list[Thread], site: Site, number: int) -> None:
    """Check that a warp knows of every arrival of the last use, or it may count twice in that."""
    own = threads[0].warp
    known = joined(own.block.cluster, {it.view for it in threads}).times[CAUSAL]
    if not earlier.is_over or any(
        known[warp.threads[0].agent : warp.threads[-1].agent + 1].max() < time
        for warp, time in earlier.arrivals.items()
        if warp is not own
    ):
        message = (
            f"brings {describe(threads)} to barrier {number} again, though its last use may not "
            "have ended"
        )
        raise RuleError("barrier-phase", site, message, [(earlier.site, "that use began here")])


def _check_arrival(barrier: NamedBarrier, threads: list[Thread], site: Site) -> int:
    """Check a warp's operands, and return the number of warps that the barrier counts."""
    first, (number, count, _) = threads[0], threads[0].value
    for other in threads:
        if other.site is not site and other.site is not None:
            if site.attributes.get("may_diverge") and other.value[:2] == (number, count):
                continue
            note = other.site, f"{other} is at this one"
            message = f"holds {first}, but not its whole warp"
            raise RuleError("divergent-barrier", site, message, [note])
    lanes = first.cluster.grid.target.warp_size
    whole = len(first.block.warps) * lanes
    if number >= _BARRIERS_PER_BLOCK or count == 0 or (count or 0) % lanes:
        raise RuleError(
            "divergent-barrier",
            site,
            f"in {first} uses barrier {number} for {count} threads, but there are "
            f"{_BARRIERS_PER_BLOCK} barriers, and they count whole warps",
        )
    if (count or whole) != (barrier.count or whole):
        note = barrier.site, f"this one counts {barrier.count or 'all'} threads"
        message = f"in {first} counts {count or 'all'} threads at barrier {number}"
        raise RuleError("divergent-barrier", site, message, [note])
    return (count or whole) // lanes


def _release_if_rest_exited(number: int, block: Block) -> None:
    """Release a barrier of the whole block if every warp has arrived or exited."""
    barrier = block.parts[NamedBarriers][number]
    if any(warp.live and warp not in barrier.arrivals for warp in block.warps):
        return
    gone = [it for warp in block.warps for it in warp.threads if it.has_exited]
    barrier.published.append(synchronise(block.cluster, gone))
    message = f"is passed without {describe(gone)}, which exited first"
    block.cluster.grid.warnings.add("exit-before-barrier", barrier.site, message)
    _release(number, block)


def _release(number: int, block: Block) -> None:
    barrier = block.parts[NamedBarriers].pop(number)
    barrier.is_over = True
    threads = [thread for warp in barrier.waiting for thread in warp]
    if not threads:
        return
    view = synchronise(block.cluster, threads)
    if barrier.published:
        view = joined(block.cluster, (view, *barrier.published))
    for thread in threads:
        thread.view = view
    if kind := barrier.site.attributes.get("reductionOp"):
        true_count = sum(bool(thread.value[2]) for thread in threads)
        result = {"popc": true_count, "or": true_count > 0, "and": true_count == len(threads)}[kind]
        for thread in threads:
            thread.value = result
    for warp in barrier.waiting:
        wake_all(warp)


class ClusterBarrier:
    """The cluster's barrier. Exited threads count as arrived, but each block must arrive."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.phase = 0
        self.missing = cluster.live
        self.signal = Signal(cluster)
        self.arrived: dict[Block, Site] = {}
        self.waiting: list[Thread] = []
        self.last: Publication | None = None

    def count_one(self) -> None:
        self.missing -= 1
        if self.missing or not self.arrived:
            return
        for block in self.cluster.blocks:
            if block not in self.arrived:
                other, site = next(iter(self.arrived.items()))
                message = f"can deadlock: {other} arrives, and {block} exited without it"
                raise RuleError("divergent-barrier", site, message)
        self.last = Publication(self.cluster, self.signal.view())
        for thread in self.waiting:
            thread.wake()
        self.phase += 1
        self.missing, self.signal = self.cluster.live, Signal(self.cluster)
        self.arrived, self.waiting = {}, []


@models("nvvm.cluster.arrive", "nvvm.cluster.arrive.relaxed")
def cluster_arrive(thread: Thread, site: Site) -> None:
    cluster = thread.cluster
    if ClusterBarrier not in cluster.parts:
        cluster.parts[ClusterBarrier] = ClusterBarrier(cluster)
    barrier = cluster.parts[ClusterBarrier]
    if thread.cluster_phase is not None:
        raise RuleError(
            "divergent-barrier", site, f"in {thread} arrives again before it has waited"
        )
    thread.cluster_phase, thread.cluster_arrival = barrier.phase, cluster.time
    barrier.signal.add(thread, site.name.endswith("relaxed"), Scope.CLUSTER)
    barrier.arrived[thread.block] = site
    barrier.count_one()


@models("nvvm.cluster.wait")
def cluster_wait(thread: Thread, site: Site) -> None:
    barrier = thread.cluster.parts.get(ClusterBarrier)
    if barrier is None or thread.cluster_phase is None:
        raise RuleError(
            "deadlock", site, f"keeps {thread} waiting for ever, since it has not arrived"
        )
    if thread.cluster_phase == barrier.phase:
        barrier.waiting.append(thread)
        thread.sleep(site)
    assert barrier.last is not None
    thread.cluster_phase = None
    barrier.last.acquire(thread)


def leave(thread: Thread) -> None:
    """Count a thread that has exited as arrived, where the hardware does."""
    warp, block = thread.warp, thread.block
    if warp.at_barrier and len(warp.at_barrier) == warp.live:
        _warp_arrives(warp)
    if not warp.live:
        for number, barrier in list(block.parts[NamedBarriers].items()):
            if barrier.count is None:
                _release_if_rest_exited(number, block)
    whole = thread.cluster.parts.get(ClusterBarrier)
    if whole is not None and thread.cluster_phase != whole.phase:
        whole.count_one()
