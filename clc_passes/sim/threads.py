"""The threads of a resident cluster, and their warps and blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..hardware.limits import Dim3
from .ordering import View

if TYPE_CHECKING:
    from .launch import Launch
    from .models.barriers import ClusterBarrier, NamedBarrier
    from .models.copies import CopyQueue
    from .models.mbarriers import MBarrier
    from .models.warps import Meeting
    from .shared import Transfer
    from .sites import Site


def coordinates(index: int, shape: Dim3) -> Dim3:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


class ThreadExit(Exception):
    """Ends a thread from inside a model."""


class Thread:
    # Threads are made by the million, so what few of them use has a default here.
    carrier: Any = None
    """The greenlet that runs it, once it has started."""
    site: Site | None = None
    """Where it last slept."""
    value: Any = None
    """What it brings to a meeting of its warp, and then what it takes away."""
    answer: int = 0
    """The words of a model's result that are yet to be fetched."""
    released: View | None = None
    """Its view at its last release fence."""
    observed: View | None = None
    """What its next acquire fence will give it."""
    polled: MBarrier | None = None
    """The barrier that its last wait failed on."""
    cluster_phase: int | None = None
    """The phase of the cluster barrier that it has arrived at and not yet waited for."""
    cluster_arrival = 0
    """The time of its last arrival there."""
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

    def sleep(self, site: Site) -> None:
        """Let others run until `wake` is called."""
        self.site = site
        self.cluster.to_machine()

    def wake(self) -> None:
        ready = self.warp.ready
        if not ready:
            self.cluster.machine.enqueue(self.warp)
        ready.append(self)

    def pause(self, site: Site) -> None:
        """Let others run for a while."""
        self.wake()
        self.sleep(site)

    def __str__(self) -> str:
        return describe([self])


class Warp:
    def __init__(self, block: Block, first_index: int, size: int, view: View) -> None:
        self.block = block
        self.first_index = first_index
        self.threads = [Thread(self, first_index + lane, view) for lane in range(size)]
        self.live, self.live_mask = size, (1 << size) - 1
        self.at_barrier: list[Thread] = []
        self.ready: list[Thread] = []
        self.meetings: dict[tuple[int, Callable[[Meeting], None]], Meeting] = {}
        self.pace = block.cluster.machine.schedule.pace() * block.pace
        self.busy_until = 0.0


class Block:
    def __init__(self, cluster: Cluster, rank: int, view: View) -> None:
        launch = cluster.launch
        self.cluster = cluster
        self.rank = rank
        self.size = self.live = math.prod(launch.block)
        self.first_agent = rank * self.size
        self.sm = cluster.slot * math.prod(launch.cluster) + rank
        self.id_in_cluster = coordinates(rank, launch.cluster)
        self.id = [
            first + own for first, own in zip(cluster.first_block, self.id_in_cluster, strict=True)
        ]
        self.pace: float = cluster.machine.schedule.pace()
        lanes = launch.target.warp_size
        self.warps = [
            Warp(self, first, min(lanes, self.size - first), view)
            for first in range(0, self.size, lanes)
        ]
        self.barriers: dict[int, NamedBarrier] = {}
        self.failure_seen: tuple[Thread, Site] | None = None
        self.visitors: dict[Thread, tuple[int, Site]] = {}
        """Each thread of another block that has touched this one, and when it last did."""
        self.signals: dict[tuple[Thread, int], tuple[int, Site]] = {}
        """The same for their arrivals, by mbarrier. Relaxed ones may land in any order."""
        self.transfers_kept = 0
        self.transfers: list[Transfer] = []
        """Those that use its shared memory, less some that are known to have been awaited."""
        self.final_views: set[View] = set()

    def __str__(self) -> str:
        return f"block {tuple(self.id)}"


class Cluster:
    """One worker. `slot` tells it from the others that are resident at the same time."""

    def __init__(self, launch: Launch, first_block: Dim3, slot: int) -> None:
        self.launch = launch
        self.machine = launch.machine
        self.to_machine = launch.machine.resume
        self.first_block = first_block
        self.slot = slot
        self.live = self.agents = math.prod(launch.block) * math.prod(launch.cluster)
        self.time = 1
        self.fenced = np.zeros(self.agents, np.int64)
        """The time of each thread's last proxy fence."""
        self.last_fence: tuple[View, View] | None = None
        view = View.blank(self.agents)
        self.blocks = [Block(self, rank, view) for rank in range(math.prod(launch.cluster))]
        self.shared = launch.layout.shared_memory(self.blocks)
        self.barrier: ClusterBarrier | None = None
        self.mbarriers: dict[int, MBarrier] = {}
        self.queues: dict[tuple[Thread, str], CopyQueue] = {}
        self.unread: dict[Dim3, Site] = {}
        """The first block of each cluster that a request has won, until its response is read."""
        self._agent_numbers: dict[object, int] = {}

    def advance(self) -> int:
        """Close the current logical time, and return it."""
        self.time += 1
        return self.time - 1

    def agent_for(self, key: object) -> int:
        if key not in self._agent_numbers:
            self._agent_numbers[key] = self.agents
            self.agents += 1
        return self._agent_numbers[key]

    def threads(self) -> list[Thread]:
        return [thread for block in self.blocks for warp in block.warps for thread in warp.threads]

    def dismantle(self) -> None:
        """Break the cycles, so that a worker's memory is freed as it exits."""
        warps = [warp for block in self.blocks for warp in block.warps]
        for part in (*self.mbarriers.values(), *warps, *self.blocks, self):
            vars(part).clear()


def describe(threads: Iterable[Thread]) -> str:
    """Such as "threads 0-31, 64 of block (2, 0, 0)"."""
    by_block: dict[Block, list[int]] = {}
    for thread in threads:
        by_block.setdefault(thread.block, []).append(thread.index)
    parts = [
        f"thread{'s' * (len(indices) > 1)} {_ranges(indices)} of {block}"
        for block, indices in by_block.items()
    ]
    return ", ".join(parts[:4]) + (f" and more in {len(parts) - 4} blocks" * (len(parts) > 4))


def _ranges(numbers: list[int]) -> str:
    present = set(numbers)
    starts = sorted(it for it in present if it - 1 not in present)
    ends = sorted(it for it in present if it + 1 not in present)
    runs = [f"{a}-{b}" if b > a else str(a) for a, b in zip(starts, ends, strict=True)]
    return ", ".join(runs[:4]) + ", ..." * (len(runs) > 4)
