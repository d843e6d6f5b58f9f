"""The state that all clusters of a run share: shapes, memory, and the clusters yet to start."""

import bisect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import LaunchError
from ...hardware.limits import Dim3
from ...hardware.targets import Target
from .events import EventLoop
from .layout import GARBAGE, Buffer, Layout, Variable, garbage
from .parts import Parts
from .racing_loads import RacingLoads, Substitution
from .rules import RuleError, Warnings
from .shadow import THREADS, TIME_SHIFT, History, Shadow, shadows_for
from .sites import Site

MAX_THREADS, MAX_WRITTEN_BYTES = 2**31, 2**34
_CANDIDATES = 16
"""How many clusters the next one is chosen from. Holding them all would take memory per tile."""
_SLACK = 64
"""Tensor cores read whole words, which may reach past their last element."""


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
    waived: frozenset[str] = frozenset()
    is_thorough: bool = False
    """Whether shared memory is checked in every block, however long that takes."""
    most_workers: int = 0
    """If blocks wait for others that cannot start, the run is repeated with this many workers."""
    has_replicas: bool = False
    """Whether several threads may store copies of one value to one place in shared memory.

    Triton's do. Each rounds in its own order, so the copies may differ.
    """
    substitution: Substitution | None = None
    jitter: int = 0
    """If not 0, floats are rounded up or down at random, and this is the seed."""


class BufferRange(NamedTuple):
    buffer: Buffer
    start: int
    end: int
    shadow: Shadow | None


class Pointers(NamedTuple):
    """Which pointer parameters each address derives from, as far as a front end can tell."""

    origins: Mapping[Site, frozenset[int]] = {}
    """For each op whose address can only derive from parameters, the values of those."""
    written: frozenset[int] | None = None
    """The values of the parameters that the kernel may write through, if all are known."""


class Tenant(NamedTuple):
    """A cluster that occupies a slot. Its logical time continues from that of the previous one."""

    start: int
    key: int
    first_block: Dim3


def _check_size(config: RunConfig, written: list[Buffer]) -> None:
    """Refuse at once what would take hours, or more memory than a test machine has."""
    if (threads := math.prod(config.grid) * math.prod(config.block)) > MAX_THREADS:
        raise LaunchError(
            f"the grid has {threads:,} threads, and the checker takes at most {MAX_THREADS:,}; "
            "check a smaller problem"
        )
    for buffer in written:
        if (size := buffer.bounds[1] - buffer.bounds[0]) > MAX_WRITTEN_BYTES:
            raise LaunchError(
                f"the kernel may write {buffer.name}, which spans {size / 2**30:.1f} GiB, and the "
                f"checker takes at most {MAX_WRITTEN_BYTES >> 30} GiB; check a smaller problem"
            )


class Grid:
    """The state of one run. Clusters start in any order, unless `in_order` is set."""

    def __init__(
        self,
        config: RunConfig,
        variables: Sequence[Variable],
        sites: Sequence[Site | None],
        events: EventLoop,
        in_order: bool,
        pointers: Pointers,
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
        buffers, self.history = (*config.buffers, *self.layout.buffers), History()
        self._origins, written = pointers
        may_change = [
            it.array.flags.writeable and (written is None or it.owns_any(written)) for it in buffers
        ]
        _check_size(config, [it for it, own in zip(buffers, may_change, strict=True) if own])
        shadows = shadows_for(buffers, may_change, self.history)
        self.buffers = [
            BufferRange(it, *it.bounds, own) for it, own in zip(buffers, shadows, strict=True)
        ]
        self._by_origins: dict[frozenset[int] | None, list[BufferRange]] = {None: self.buffers}
        self.sites, self.warnings, self.parts = sites, Warnings(config.waived), Parts()
        self.racing_loads: RacingLoads | None = None
        """The racing loads that await a trial. If this is None, each such load is an error at once.
        """
        events.meter.ignores_races = "global-race" in config.waived
        events.meter.jitter = config.jitter
        self.finds_races = not (events.meter.ignores_races or config.substitution)
        self.is_unusual: Callable[..., bool] = lambda *_: True
        """Checks an access natively, and says whether the engine must still look at it."""
        self.unwatched = 0
        """How many clusters had their shared memory checked only in part, or not at all."""
        self._shared_storage: dict[int, np.ndarray] = {}
        self.published: dict[int, np.ndarray] = {}
        """For each cluster's key, what its threads have released to the whole device."""
        self.causes: dict[str, tuple[Site, str]] = {}
        """For each cause of varying outputs ("atomic", "undefined", "placement"), an op and a note.
        """
        self.slot_times = [0] * self.slots
        """The logical time at which each slot's last cluster exited."""
        self._tenants: list[list[Tenant]] = [[] for _ in range(self.slots)]
        self.started = self.grants = self.early_failures = 0
        self._candidates: list[int] = []
        self._choice = 1 if in_order else _CANDIDATES
        self._unlisted = iter(range(self.pending)) if in_order else self._scattered()

    def is_exhausted(self) -> bool:
        return not self.pending

    def fail(self, error: RuleError) -> None:
        """Raise an error unless its rule is waived."""
        if error.rule not in self.config.waived:
            raise error

    def buffers_of(self, site: Site) -> list[BufferRange]:
        """The buffers that an op may touch. A pointer belongs to the argument that it came from."""
        origins = self._origins.get(site)
        if origins not in self._by_origins:
            own = [it for it in self.buffers if it.buffer.owns_any(origins or ())]
            self._by_origins[origins] = own
        return self._by_origins[origins]

    def shared_storage(self, slot: int) -> np.ndarray:
        """The shared memory of each block of the cluster in a slot."""
        if slot not in self._shared_storage:
            last = self.layout.spans[-1]
            size = (last.offset + last.size + _SLACK) & -_SLACK
            storage = garbage(math.prod(self.cluster) * (size + _SLACK))
            self._shared_storage[slot] = storage.reshape(-1, size + _SLACK)
        return self._shared_storage[slot]

    def admit(self, slot: int, first_block: Dim3) -> Tenant:
        if slot in self._shared_storage:
            self._shared_storage[slot].view(np.uint16)[:] = GARBAGE
        start = self.slot_times[slot] + 1
        self._tenants[slot].append(Tenant(start, slot << TIME_SHIFT | start, first_block))
        return self._tenants[slot][-1]

    def tenant(self, slot: int, time: int) -> Tenant:
        """The cluster that was in a slot at a logical time."""
        tenants = self._tenants[slot]
        return tenants[bisect.bisect_left(tenants, (time + 1,)) - 1]

    def nearest(self, address: int, site: Site | None = None) -> BufferRange | None:
        ranges = self.buffers if site is None else self.buffers_of(site)
        found = min(ranges, key=lambda it: max(it[1] - address, address - it[2] + 1), default=None)
        is_far = ranges is self.buffers and found and abs(address - found.start) > 2**36
        return None if is_far else found

    def place_of(self, address: int, site: Site | None = None) -> str:
        if (nearest := self.nearest(address, site)) is None:
            return f"at address {address:#x}, which is in no argument"
        buffer, start, end, _ = nearest
        offset = (address - start + 2**63) % 2**64 - 2**63
        return f"at byte {offset} of {buffer.name} ({end - start} bytes)"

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
        """Yield each cluster's number once, in order or by a random stride."""
        count, choices = self.pending, self.events.choices
        start, stride = 0, 1
        if count > _CANDIDATES and not choices.is_enumerated and choices.happens(0.75):
            start, stride = choices.choose(count), choices.choose(count)
            while math.gcd(stride, count) != 1:
                stride += 1
        return ((start + index * stride) % count for index in range(count))
