"""What all clusters of a run share: their shapes, their memory, and who is yet to start."""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...hardware.limits import Dim3
from ...hardware.targets import Target
from .events import EventLoop
from .layout import Buffer, Layout, Variable
from .parts import Parts
from .rules import Warnings
from .shadow import THREADS, TIME_SHIFT, shadows_for
from .sites import Site

_CANDIDATES = 16
"""How many clusters the next one is chosen from. Holding them all would take memory per tile."""


def coordinates(index: int, shape: Dim3) -> Dim3:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


@dataclass(frozen=True)
class RunConfig:
    """The checked arguments and options of a run. `grid` is the one really launched."""

    target: Target
    grid: Dim3
    block: Dim3
    cluster: Dim3
    workers: int
    dynamic_shared_memory: int
    early_failure_rate: float
    max_steps: int
    words: np.ndarray
    """The kernel's parameters, in 64 bits each."""
    buffers: list[Buffer]
    counter: np.ndarray | None
    is_plain_grid: bool
    plan_counters: np.ndarray | None = None
    """The bytes of a plan's table that must end as zeroes."""


class Tenant(NamedTuple):
    """A cluster that has started. Its logical time goes on from the last one's in its slot."""

    start: int
    key: int
    first_block: Dim3


class Grid:
    """Clusters start in any order, unless `in_order`: then as on a GPU, with x the fastest."""

    def __init__(
        self,
        config: RunConfig,
        variables: Sequence[Variable],
        sites: Sequence[Site | None],
        events: EventLoop,
        in_order: bool,
    ) -> None:
        self.config, self.events, self.target = config, events, config.target
        self.block, self.cluster = config.block, config.cluster
        x, y, z = (size // blocks for size, blocks in zip(config.grid, self.cluster, strict=True))
        self.clusters: Dim3 = x, y, z
        self.pending = x * y * z
        """Clusters that have neither started nor been granted."""
        events.meter.threads = threads = math.prod(self.cluster) * math.prod(self.block)
        self.slots = min(config.workers, self.pending, max(THREADS // threads, 1))
        self.layout = Layout(
            variables, config.dynamic_shared_memory, self.slots * threads, self.target
        )
        buffers = *config.buffers, *self.layout.buffers
        self.buffers = [
            (buffer, *buffer.bounds, shadow)
            for buffer, shadow in zip(buffers, shadows_for(buffers), strict=True)
        ]
        self.sites, self.warnings, self.parts = sites, Warnings(), Parts()
        self.published: dict[int, np.ndarray] = {}
        """For each cluster's key, what its threads have released to the whole device."""
        self.causes: dict[str, tuple[Site, str]] = {}
        """Why outputs may vary: an op of each kind, "atomic", "undefined" or "placement"."""
        self.slot_times = [0] * self.slots
        """The logical time at which each slot's last cluster exited."""
        self._tenants: list[list[Tenant]] = [[] for _ in range(self.slots)]
        self.started = self.grants = self.early_failures = 0
        self._candidates: list[int] = []
        self._choice = 1 if in_order else _CANDIDATES
        self._unlisted = iter(range(self.pending)) if in_order else self._scattered()

    def is_exhausted(self) -> bool:
        return not self.pending

    def admit(self, slot: int, first_block: Dim3) -> Tenant:
        start = self.slot_times[slot] + 1
        self._tenants[slot].append(Tenant(start, slot << TIME_SHIFT | start, first_block))
        return self._tenants[slot][-1]

    def tenant(self, slot: int, time: int) -> Tenant:
        """The cluster that was in a slot at a logical time."""
        tenants = self._tenants[slot]
        return tenants[bisect.bisect_left(tenants, (time + 1,)) - 1]

    def place_of(self, address: int) -> str:
        nearest = min(
            self.buffers, key=lambda it: max(it[1] - address, address - it[2] + 1), default=None
        )
        if nearest is None or abs(address - nearest[1]) > 2**36:
            return f"at address {address:#x}, which is in no argument"
        buffer, start, end, _ = nearest
        return f"at byte {address - start} of {buffer.name} ({end - start} bytes)"

    def take(self) -> Dim3:
        """Remove a pending cluster, and return its first block."""
        while len(self._candidates) < min(self._choice, self.pending):
            self._candidates.append(next(self._unlisted))
        self.pending -= 1
        self.events.progress()
        number = self._candidates.pop(self.events.choices.choose(len(self._candidates)))
        x, y, z = coordinates(number, self.clusters)
        return x * self.cluster[0], y * self.cluster[1], z * self.cluster[2]

    def _scattered(self) -> Iterator[int]:
        """Each cluster's number once: in order, or by a random stride."""
        count, choices = self.pending, self.events.choices
        start, stride = 0, 1
        if count > _CANDIDATES and not choices.is_enumerated and choices.happens(0.75):
            start, stride = choices.choose(count), choices.choose(count)
            while math.gcd(stride, count) != 1:
                stride += 1
        return ((start + index * stride) % count for index in range(count))
