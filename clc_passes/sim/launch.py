"""One launch: which clusters start when, and what is checked as they exit."""

from __future__ import annotations

import ctypes
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..hardware.limits import Dim3
from ..hardware.targets import Target
from .host.runtime import LaunchData, Region
from .layout import Buffer, Layout
from .machine import Machine
from .models import barriers, warps
from .ordering import CAUSAL, VISIBLE, View, joined
from .rules import RuleError
from .threads import Block, Cluster, Thread, ThreadExit, coordinates

if TYPE_CHECKING:
    from .host.program import Program

_CANDIDATES = 16
"""How many clusters the next one is chosen from. Holding them all would take memory per tile."""


@dataclass(frozen=True)
class Configuration:
    """A launch's checked arguments. `grid` is the one really launched."""

    grid: Dim3
    block: Dim3
    cluster: Dim3
    workers: int
    dynamic_shared_memory: int
    early_failure_rate: float
    words: np.ndarray
    buffers: list[Buffer]
    counter: np.ndarray | None
    tiles: int


class Launch:
    def __init__(
        self, machine: Machine, program: Program, target: Target, given: Configuration
    ) -> None:
        self.machine, self.program, self.target, self.given = machine, program, target, given
        self.grid, self.block, self.cluster = given.grid, given.block, given.cluster
        x, y, z = (size // blocks for size, blocks in zip(self.grid, self.cluster, strict=True))
        self.clusters: Dim3 = x, y, z
        self.pending = x * y * z
        """Clusters that have neither started nor been granted."""
        self.slots = min(given.workers, self.pending)
        threads = self.slots * math.prod(self.cluster) * math.prod(self.block)
        self.layout = Layout(program.variables, given.dynamic_shared_memory, threads, target)
        self.buffers = [(it, *it.bounds) for it in (*given.buffers, *self.layout.buffers)]
        self.started = self.grants = self.early_failures = 0
        self._resident: dict[int, Cluster] = {}
        self._free_slots: deque[int] = deque()
        self._candidates: list[int] = []
        self._unlisted = self._scattered()
        self._data = self._native_data()
        self._data_address = ctypes.addressof(self._data)

    def _native_data(self) -> LaunchData:
        regions = [
            Region(start, end, buffer.array.flags.writeable)
            for buffer, start, end in self.buffers
            if not buffer.is_pending
        ]
        table = (Region * (len(regions) + 1))(*regions)
        return LaunchData(ctypes.pointer(self.machine.meter), table, self.given.words.ctypes.data)

    def _scattered(self) -> Iterator[int]:
        """Each cluster's number once: in order, or by a random stride."""
        count, schedule = self.pending, self.machine.schedule
        start, stride = 0, 1
        if count > _CANDIDATES and not schedule.is_enumerated and schedule.happens(0.75):
            start, stride = schedule.choose(count), schedule.choose(count)
            while math.gcd(stride, count) != 1:
                stride += 1
        return ((start + index * stride) % count for index in range(count))

    def take(self) -> Dim3:
        """Remove any pending cluster, and return its first block."""
        while len(self._candidates) < min(_CANDIDATES, self.pending):
            self._candidates.append(next(self._unlisted))
        self.pending -= 1
        self.machine.progress()
        number = self._candidates.pop(self.machine.schedule.choose(len(self._candidates)))
        x, y, z = coordinates(number, self.clusters)
        return x * self.cluster[0], y * self.cluster[1], z * self.cluster[2]

    def start(self) -> None:
        for slot in range(self.slots):
            self._refill(slot)

    def _refill(self, slot: int) -> None:
        self._free_slots.append(slot)
        self.machine.contend(self._start_cluster, self)

    def _start_cluster(self) -> None:
        if not self.pending:
            return
        self.started += 1
        slot = self._free_slots.popleft()
        cluster = self._resident[slot] = Cluster(self, self.take(), slot)
        for block in cluster.blocks:
            for warp in block.warps:
                warp.ready = list(warp.threads)
                self.machine.enqueue(warp)

    def run_thread(self, thread: Thread) -> None:
        try:  # noqa: SIM105 (contextlib.suppress would cost more than most threads do)
            self.program.entry(thread, self._data_address)
        except ThreadExit:
            pass
        thread.has_exited = True
        block, cluster = thread.block, thread.cluster
        block.final_views.add(thread.view)
        block.live -= 1
        cluster.live -= 1
        warps.leave(thread)
        if block.barriers or cluster.barrier or thread.warp.at_barrier:
            barriers.leave(thread)
        if block.live == 0:
            _check_exit(block)
            self.machine.progress()
        if cluster.live == 0:
            self._retire(cluster)

    def _retire(self, cluster: Cluster) -> None:
        for tile, site in cluster.unread.items():
            message = f"wins block {tile} for {cluster.blocks[0]}, but the response is never read"
            raise RuleError("lost-tile", site, message)
        del self._resident[cluster.slot]
        self._refill(cluster.slot)
        cluster.dismantle()

    def live_threads(self) -> list[Thread]:
        return [
            it
            for cluster in self._resident.values()
            for it in cluster.threads()
            if not it.has_exited
        ]

    def finish(self) -> None:
        counter = self.given.counter
        if counter is not None and counter.any():
            message = (
                f"leaves its counter as {counter.tolist()}, which would derail the next launch"
            )
            raise RuleError("dirty-counter", self.program.site, message)


def _check_exit(block: Block) -> None:
    """Whatever uses a block's shared memory must be over, as far as its threads can know."""
    if not block.transfers and not block.visitors:
        return
    view = View(joined(block.cluster, block.final_views))
    for transfer in block.transfers:
        if not transfer.is_known_to(view):
            rule = "exit-in-flight" if transfer.issuer.block is block else "absent-block"
            message = f"in {transfer.issuer} may still be in flight when {block} exits"
            raise RuleError(rule, transfer.site, message)
    late = [
        (visitor, site)
        for visitor, (time, site) in block.visitors.items()
        if not view.covers(CAUSAL, visitor.agent, time)
    ] + [
        (visitor, site)
        for (visitor, barrier), (time, site) in block.signals.items()
        if not view.covers(CAUSAL, barrier, time)
        and not view.covers(VISIBLE, visitor.agent, time)
        and not (
            visitor.cluster_arrival > time
            and view.covers(CAUSAL, visitor.agent, visitor.cluster_arrival)
        )
    ]
    for visitor, site in late:
        message = f"in {visitor} reaches {block}, which may have exited by then"
        raise RuleError("absent-block", site, message)
