"""Chooses the *watched* clusters, whose shared and tensor memory is checked for races.

That check calls a model for each access of each thread, which is a hundred times slower than the
kernel. A sample is usually enough, since all blocks run the same code.
"""

import math

from ..engine.grid import Grid, Tenant
from ..engine.shared import SharedMemory, Traffic
from ..engine.threads import Cluster
from ..models.copies import CopyQueues
from ..models.tensor_memory import TensorMemory

_FEW_CLUSTERS = 8
"""In a grid of at most this many clusters, all are watched."""

# The budgets of steps that watched clusters may take.
_FOR_SMALL_GRID = 2**19
_FOR_FIRST_SEED, _FOR_OTHER_SEEDS = 2**16, 2**13
_FOR_NEW_CODE = 2**13
_FOR_MORE_CLUSTERS = 2**11


class RaceSampling:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._spent = grid, 0
        self._is_small = math.prod(grid.clusters) <= _FEW_CLUSTERS
        self._share = _FOR_OTHER_SEEDS if grid.events.choices.seed else _FOR_FIRST_SEED
        self._limit = _FOR_SMALL_GRID if self._is_small else 0
        sizes = zip(grid.config.grid, grid.cluster, strict=True)
        self._last = tuple(count - size for count, size in sizes)
        self._uses_shared_memory = any(it.size for it in grid.layout.spans)

    def chooses(self, tenant: Tenant) -> bool:
        """Whether to watch a cluster. The first to start are watched, and the last, which is often
        ragged.
        """
        grid = self._grid
        if grid.config.is_thorough:
            return True
        if self._is_small:
            is_chosen = self._spent < self._limit
        elif grid.started == 1 or tenant.first_block == self._last:
            self._limit = max(self._limit, self._spent) + self._share // min(grid.started, 4)
            is_chosen = True
        else:
            is_chosen = grid.started > grid.slots and self._spent < _FOR_MORE_CLUSTERS
        self._spent += is_chosen * grid.events.meter.threads
        grid.unwatched += self._uses_shared_memory and not is_chosen
        return is_chosen

    def resume(self, cluster: Cluster) -> None:
        """Watch a cluster that has come to code which no watched one has run."""
        cluster.is_watched = True
        self._limit = max(self._limit, self._spent + _FOR_NEW_CODE)

    def charge(self, cluster: Cluster, steps: int) -> None:
        """Count a watched cluster's work, and stop watching it once there has been enough."""
        self._spent += steps
        if self._spent < self._limit or self._grid.config.is_thorough:
            return
        self._grid.unwatched += self._uses_shared_memory and cluster.was_always_watched
        cluster.is_watched = cluster.was_always_watched = False
        cluster.parts[SharedMemory].forget()
        for (_, kind), queue in cluster.parts[CopyQueues].items():
            if kind != "bulk":
                queue.clear()
        for block in cluster.blocks:
            block.parts[Traffic].transfers.clear()
            if memory := block.parts.get(TensorMemory):
                memory.forget()
