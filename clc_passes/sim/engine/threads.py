"""The threads of a resident cluster, and their warps and blocks."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Protocol

from ...hardware.limits import Dim3
from .grid import Grid, Tenant, coordinates
from .ordering import LogicalClock, Observer, View, synchronise
from .parts import Parts
from .sites import Site


class Barrier(Protocol):
    """What an error message needs of an mbarrier."""

    init_site: Site

    def describe(self) -> str: ...


class ThreadExit(Exception):
    """Ends a thread from inside a model."""


class Thread(Observer):
    # A run makes millions of threads, so rarely used fields are class defaults.
    fiber: Any = None
    """The greenlet that runs it, once it has started."""
    site: Site | None = None
    """Where it last slept."""
    value: Any = None
    """Its operand to an op of the whole warp, and afterwards its result."""
    answer: int = 0
    """The words of a model's result that are yet to be fetched."""
    polled: Barrier | None = None
    """The barrier that its last wait failed on."""
    last_poll: tuple[int, bytes] | None = None
    """The address and the value of its last atomic read of global memory."""
    failed_polls = 0
    """How many such reads in a row have found the same value."""
    racing_stores: tuple[Any, ...] = ()
    """The granules of global memory on which its current store races."""
    cluster_phase: int | None = None
    """The phase of the cluster barrier that it has arrived at and not yet waited for."""
    cluster_arrival = 0
    """The time of its last arrival at the cluster barrier."""
    awaited_grid = False
    has_exited = False

    def __init__(self, warp: Warp, index: int, view: View) -> None:
        self.warp: Warp = warp
        self.block: Block = warp.block
        self.cluster: Cluster = self.block.cluster
        self.index: int = index
        self.agent: int = self.block.first_agent + index
        self.view: View = view

    @property
    def lane(self) -> int:
        return self.index - self.warp.first_index

    @property
    def number(self) -> int:
        """Its number among all resident threads."""
        return self.cluster.first_number + self.agent

    def sleep(self, site: Site) -> None:
        """Let others run until `wake` is called."""
        self.site = site
        self.cluster.suspend()

    def wake(self) -> None:
        warp = self.warp
        if not warp.is_due:
            warp.wake()
        warp.ready.append(self)

    def pause(self, site: Site) -> None:
        """Let others run for a while."""
        self.wake()
        self.sleep(site)

    def snapshot(self) -> View:
        """The view that the thread would release now."""
        return synchronise(self.cluster, [self])

    def exit(self) -> None:
        self.has_exited = True
        warp, block = self.warp, self.block
        block.final_views.add(self.view)
        warp.live_mask ^= 1 << self.index - warp.first_index
        warp.live -= 1
        block.live -= 1
        self.cluster.live -= 1

    def __str__(self) -> str:
        return describe([self])


class Warp:
    stage = 0
    """In PTX, the CPU address at which registers are laid out side by side for a model."""

    def __init__(self, block: Block, first_index: int, size: int, view: View) -> None:
        self.block = block
        self.first_index = first_index
        self.threads = [Thread(self, first_index + lane, view) for lane in range(size)]
        self.live, self.live_mask = size, (1 << size) - 1
        self.at_barrier: list[Thread] = []
        self.ready: list[Thread] = []
        self.parts = Parts()
        self.pace: float = block.cluster.events.choices.pace() * block.pace
        self.busy_until = 0.0
        self.is_due = False

    def wake(self) -> None:
        """Give it a turn soon."""
        if not self.is_due:
            self.is_due = True
            self.block.cluster.events.enqueue(self)


class Block:
    def __init__(self, cluster: Cluster, rank: int, view: View) -> None:
        grid = cluster.grid
        self.cluster = cluster
        self.rank = rank
        self.size = self.live = math.prod(grid.block)
        self.first_agent = rank * self.size
        self.sm = cluster.slot * math.prod(grid.cluster) + rank
        self.id_in_cluster = coordinates(rank, grid.cluster)
        self.id = [
            first + own for first, own in zip(cluster.first_block, self.id_in_cluster, strict=True)
        ]
        self.pace: float = cluster.events.choices.pace()
        lanes = grid.target.warp_size
        self.warps = [
            Warp(self, first, min(lanes, self.size - first), view)
            for first in range(0, self.size, lanes)
        ]
        self.parts = Parts()
        self.failure_seen: tuple[Thread, Site] | None = None
        self.final_views: set[View] = set()

    def __str__(self) -> str:
        return f"block {tuple(self.id)}"


class Cluster(LogicalClock):
    """One worker. `slot` tells it from the others that are resident at the same time."""

    is_watched = was_always_watched = True
    """Whether its accesses to shared and tensor memory are being checked for races."""

    def __init__(self, grid: Grid, tenant: Tenant, slot: int) -> None:
        self.live = math.prod(grid.block) * math.prod(grid.cluster)
        super().__init__(self.live, tenant.start, grid.events.meter)
        self.key, self.first_number = tenant.key, slot * self.live
        self.grid, self.events, self.suspend = grid, grid.events, grid.events.suspend
        self.first_block = tenant.first_block
        self.slot = slot
        view = View.blank(self.agents)
        self.blocks = [Block(self, rank, view) for rank in range(math.prod(grid.cluster))]
        self.parts = Parts()
        self.unread: dict[Dim3, Site] = {}
        """The first block of each cluster that a request has won, until its response is read."""
        self.racing_sites: set[int] = set()
        """The numbers of the loads that were found to race while it ran."""

    def threads(self) -> list[Thread]:
        return [thread for block in self.blocks for warp in block.warps for thread in warp.threads]

    def break_cycles(self) -> None:
        """Break the cycles, so that a worker's memory is freed as it exits."""
        warps = [warp for block in self.blocks for warp in block.warps]
        for part in (*warps, *self.blocks, self):
            vars(part).clear()


def describe(threads: Iterable[Thread]) -> str:
    """Name some threads, as in "threads 0-31, 64 of block (2, 0, 0)"."""
    by_block: dict[Block, list[int]] = {}
    for thread in threads:
        by_block.setdefault(thread.block, []).append(thread.index)
    parts = [
        f"thread{'s' * (len(indices) > 1)} {_ranges(indices)} of {block}"
        for block, indices in by_block.items()
    ]
    return ", ".join(parts[:4]) + (f" and more in {len(parts) - 4} blocks" * (len(parts) > 4))


def describe_resident(grid: Grid, first_block: Dim3, agent: int) -> str:
    """`describe` for one thread, whose cluster may be gone."""
    rank, index = divmod(agent, math.prod(grid.block))
    block = zip(first_block, coordinates(rank, grid.cluster), strict=True)
    return f"thread {index} of block {tuple(map(sum, block))}"


def _ranges(numbers: list[int]) -> str:
    present = set(numbers)
    starts = sorted(it for it in present if it - 1 not in present)
    ends = sorted(it for it in present if it + 1 not in present)
    runs = [f"{a}-{b}" if b > a else str(a) for a, b in zip(starts, ends, strict=True)]
    return ", ".join(runs[:4]) + ", ..." * (len(runs) > 4)
