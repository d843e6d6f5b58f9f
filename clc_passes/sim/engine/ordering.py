"""Happens-before, as vector clocks that threads share until they differ.

An *agent* is a thread, an mbarrier, or one thread's queue of copies. Every access is stamped with
its cluster's logical time, which advances at each release. A *view* is a vector clock: for each
agent of the cluster, the time up to which its accesses are ordered before the thread. It has a row
for each of the five kinds of order below, called *senses*. For other clusters it holds only
`GLOBAL`, and only once they have synchronised with this one.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from .meter import Meter

VISIBLE = 0
"""The agent's accesses to shared memory are ordered by a release and an acquire."""
GLOBAL = 1
"""Its accesses to global memory are ordered too. A fence for shared memory alone omits this."""
FENCED = 2
"""Its accesses are ordered before what the async proxy does next."""
HALF_FENCED = 3
"""The release half of the split proxy fence covers its accesses. Relaxed ops pass this on."""
CAUSAL = 4
"""Its accesses come first in every schedule, but may not be visible. Relaxed ops pass this on."""

NEVER = 2**62

Others: TypeAlias = Mapping[int, np.ndarray]
"""The times of other clusters' threads, by each cluster's key. It is immutable."""
NO_OTHERS: Others = {}


class Scope(enum.IntEnum):
    BLOCK = 0
    CLUSTER = 1
    DEVICE = 2


ByScope: TypeAlias = "tuple[View | None, ...]"
_NOTHING: ByScope = (None,) * len(Scope)


class View:
    """A thread's vector clock. It is immutable once a thread has it.

    PTX pairs a fence with an atomic of the same thread. But kernels commonly put a barrier between
    the two and let one thread do the atomic, which works. So a view also carries what fences have
    released and may acquire.
    """

    __slots__ = ("observed", "others", "released", "times")

    def __init__(
        self,
        times: np.ndarray,
        others: Others = NO_OTHERS,
        released: ByScope = _NOTHING,
        observed: ByScope = _NOTHING,
    ) -> None:
        self.times = times
        self.others = others
        self.released = released
        """What release fences of at least each scope have covered."""
        self.observed = observed
        """What an acquire fence of at least each scope would give."""

    @classmethod
    def blank(cls, agents: int) -> View:
        return cls(np.zeros((CAUSAL + 1, agents), np.int64))

    def covers(self, sense: int, agent: int, time: int) -> bool:
        return agent < self.times.shape[1] and self.times.item(sense, agent) >= time

    def bare(self) -> View:
        return View(self.times, self.others)

    def relaxed(self, first: int = HALF_FENCED) -> View:
        """A copy with only the senses from `first` on: by default, those of a relaxed op."""
        times = self.times.copy()
        times[:first] = 0
        return View(times)

    def without_global(self) -> View:
        times = self.times.copy()
        times[GLOBAL] = 0
        return View(times)


class LogicalClock:
    """Numbers the agents of one cluster, and stamps what they do."""

    def __init__(self, threads: int, start: int, meter: Meter) -> None:
        self.threads_count = self.agents = threads
        self.start = self.time = start
        self.fenced = np.zeros((2, threads), np.int64)
        """The time of each thread's last proxy fence, and of its last release half of one."""
        self._meter = meter
        self._derived: dict[object, tuple[View, View]] = {}
        self._agent_numbers: dict[object, int] = {}

    def advance(self) -> int:
        """Close the current logical time, and return it."""
        self._meter.time = self.time = self.time + 1
        return self.time - 1

    def agent_for(self, key: object) -> int:
        """The number of an agent that is not a thread."""
        if key not in self._agent_numbers:
            self._agent_numbers[key] = self.agents
            self.agents += 1
        return self._agent_numbers[key]

    def derive(self, view: View, change: Callable[[np.ndarray], None]) -> View:
        """Apply `change` to a copy of a view. The last result is cached for the next thread."""
        last = self._derived.get(change)
        if last is None or last[0] is not view:
            last = self._derived[change] = (
                view,
                View(view.times.copy(), view.others, view.released, view.observed),
            )
            change(last[1].times)
        return last[1]


class Observer:
    """The part of a thread that ordering needs."""

    agent: int
    view: View


def merged(first: Others, second: Others) -> Others:
    if len(first) < len(second):
        first, second = second, first
    if first is second or not second:
        return first
    news = {
        key: times if known is None else np.maximum(known, times)
        for key, times in second.items()
        if (known := first.get(key)) is not times
    }
    return {**first, **news} if news else first


def joined(clock: LogicalClock, views: Iterable[View | None]) -> View:
    """The union of some views: the maximum of their times."""
    result = View.blank(clock.agents)
    released, observed = set(), set()
    for view in views:
        if view is not None:
            part = result.times[:, : view.times.shape[1]]
            np.maximum(part, view.times, out=part)
            if view.others:
                result.others = merged(result.others, view.others)
            if view.released is not _NOTHING:
                released.add(view.released)
            if view.observed is not _NOTHING:
                observed.add(view.observed)
    if released:
        result.released = _joined_by_scope(clock, released)
    if observed:
        result.observed = _joined_by_scope(clock, observed)
    return result


def _joined_by_scope(clock: LogicalClock, parts: set[ByScope]) -> ByScope:
    if len(parts) == 1:
        return parts.pop()
    scopes = [frozenset(filter(None, views)) for views in zip(*parts, strict=True)]
    results = {
        views: joined(clock, views) if len(views) > 1 else next(iter(views), None)
        for views in set(scopes)
    }
    return tuple(results[views] for views in scopes)


def synchronise(clock: LogicalClock, threads: Sequence[Observer], time: int = 0) -> View:
    """The view that `threads` have once each has released to all the others, now or at `time`."""
    view = joined(clock, {thread.view for thread in threads})
    times = view.times
    agents = threads[0].agent if len(threads) == 1 else np.array([it.agent for it in threads])
    times[:, agents] = time or clock.advance()
    times[FENCED : HALF_FENCED + 1, agents] = clock.fenced[:, agents]
    return view


def converge(clock: LogicalClock, threads: Sequence[Observer]) -> None:
    """Order `threads` after each other's progress, without making their writes visible."""
    publication = Publication(clock, synchronise(clock, threads).relaxed())
    for thread in threads:
        publication.acquire(thread)


class Signal:
    """Collects what the arrivals of one barrier phase publish."""

    def __init__(self, clock: LogicalClock) -> None:
        self._clock = clock
        self._released: set[View | None] = set()
        self._relaxed: set[View] = set()
        self._causes: set[View] = set()
        self._stamps: dict[int, tuple[int, ...]] = {}
        """The arriving agents' own times, in each sense."""

    def add(self, thread: Observer, relaxed: bool, scope: Scope) -> None:
        """Add an arrival. A relaxed one releases only what a fence of `scope` has covered."""
        agent, now, fenced = thread.agent, self._clock.advance(), self._clock.fenced.item
        if relaxed:
            self._relaxed.add(thread.view)
            self._released.add(thread.view.released[scope])
            earlier = self._stamps.get(agent, (0, 0, 0))[:HALF_FENCED]
            self._stamps[agent] = *earlier, fenced(1, agent), now
        else:
            self._released.add(thread.view)
            self._stamps[agent] = now, now, fenced(0, agent), fenced(1, agent), now

    def add_cause(self, view: View) -> None:
        """Add a transfer's completion. It passes on its issuer's proxy fences, but releases
        nothing.
        """
        self._causes.add(view)

    def is_from(self, threads: Iterable[Observer]) -> bool:
        """Whether any of these threads has arrived."""
        return any(it.agent in self._stamps for it in threads)

    def thread_arrivals(self) -> dict[int, int] | None:
        """When each thread last arrived, unless something else took part."""
        if self._causes or any(it >= self._clock.threads_count for it in self._stamps):
            return None
        return {agent: times[CAUSAL] for agent, times in self._stamps.items()}

    def add_release(self, view: View) -> None:
        self._released.add(view)

    def stamp(self, agent: int, time: int) -> None:
        time = max(time, self._stamps.get(agent, (0,))[0])
        self._stamps[agent] = time, 0, 0, 0, time

    def view(self) -> View:
        parts = [
            joined(self._clock, views).relaxed(first)
            for views, first in ((self._relaxed, HALF_FENCED), (self._causes, FENCED))
            if views
        ]
        view = joined(self._clock, (*parts, *self._released))
        agents, stamps = list(self._stamps), np.array(list(self._stamps.values()))
        view.times[:, agents] = np.maximum(view.times[:, agents], stamps.T)
        return view


class Publication:
    """A view that many threads acquire. Threads that had the same view share the result."""

    def __init__(self, clock: LogicalClock, view: View) -> None:
        self.view = view
        self._clock = clock
        self._results: dict[View, View] = {}
        self._observations: dict[tuple[View, Scope], View] = {}

    def acquire(self, thread: Observer) -> None:
        result = self._results.get(thread.view)
        if result is None:
            result = joined(self._clock, (thread.view, self.view))
            self._results[thread.view] = self._results[result] = result
        thread.view = result

    def observe(self, thread: Observer, scope: Scope) -> None:
        """Read the view with a relaxed op. A later acquire fence of `scope` acquires it."""
        key = thread.view, scope
        if key not in self._observations:
            view = self._observations[key] = joined(self._clock, (thread.view, self.view.relaxed()))
            observed = list(view.observed)
            observed[scope] = joined(self._clock, (observed[scope], self.view.bare()))
            view.observed = tuple(observed)
        thread.view = self._observations[key]
