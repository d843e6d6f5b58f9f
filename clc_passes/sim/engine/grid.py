"""What all clusters of a run share: their shapes, their memory, and who is yet to start."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...hardware.limits import Dim3
from ...hardware.targets import Target
from .events import EventLoop
from .layout import Buffer, Layout, Variable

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


class Grid:
    """Clusters start in any order, unless `in_order`: then as on a GPU, with x the fastest."""

    def __init__(
        self, config: RunConfig, variables: Sequence[Variable], events: EventLoop, in_order: bool
    ) -> None:
        self.config, self.events, self.target = config, events, config.target
        self.block, self.cluster = config.block, config.cluster
        x, y, z = (size // blocks for size, blocks in zip(config.grid, self.cluster, strict=True))
        self.clusters: Dim3 = x, y, z
        self.pending = x * y * z
        """Clusters that have neither started nor been granted."""
        self.slots = min(config.workers, self.pending)
        threads = self.slots * math.prod(self.cluster) * math.prod(self.block)
        self.layout = Layout(variables, config.dynamic_shared_memory, threads, self.target)
        self.buffers = [(it, *it.bounds) for it in (*config.buffers, *self.layout.buffers)]
        self.started = self.grants = self.early_failures = 0
        self._candidates: list[int] = []
        self._choice = 1 if in_order else _CANDIDATES
        self._unlisted = iter(range(self.pending)) if in_order else self._scattered()

    def is_exhausted(self) -> bool:
        return not self.pending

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
