"""Happens-before within a cluster, as vector clocks that threads share until they differ.

An *agent* is a thread, an mbarrier, or one thread's queue of copies. Every access is stamped with
its cluster's logical time, which moves on at each release. A view holds, for each agent, the time
up to which its doings are known in three senses.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

VISIBLE = 0
"""Ordered by a release and an acquire."""
FENCED = 1
"""Covered by a proxy fence. This travels on a relaxed arrive too, as in the PTX manual's loop."""
CAUSAL = 2
"""Earlier in every schedule, though its writes may not be visible. This travels on anything."""

NEVER = 2**62


class View:
    """What a thread knows of the past. It never changes."""

    __slots__ = ("times",)

    def __init__(self, times: np.ndarray) -> None:
        self.times = times

    @classmethod
    def blank(cls, agents: int) -> View:
        return cls(np.zeros((3, agents), np.int64))

    def covers(self, sense: int, agent: int, time: int) -> bool:
        return agent < self.times.shape[1] and self.times.item(sense, agent) >= time

    def only(self, *senses: int) -> View:
        times = np.zeros_like(self.times)
        for sense in senses:
            times[sense] = self.times[sense]
        return View(times)


class LogicalClock:
    """Numbers the agents of one cluster, and stamps what they do."""

    def __init__(self, threads: int) -> None:
        self.agents = threads
        self.time = 1
        self.fenced = np.zeros(threads, np.int64)
        """The time of each thread's last proxy fence."""
        self.last_fence: tuple[View, View] | None = None
        """A view before and after the last proxy fence. The next thread most often has it too."""
        self._agent_numbers: dict[object, int] = {}

    def advance(self) -> int:
        """Close the current logical time, and return it."""
        self.time += 1
        return self.time - 1

    def agent_for(self, key: object) -> int:
        """The number of an agent that is no thread."""
        if key not in self._agent_numbers:
            self._agent_numbers[key] = self.agents
            self.agents += 1
        return self._agent_numbers[key]


class Observer:
    """A thread, as far as ordering goes."""

    agent: int
    view: View
    released: View | None = None
    """Its view at its last release fence."""
    observed: View | None = None
    """What its next acquire fence will give it."""


def joined(clock: LogicalClock, views: Iterable[View]) -> np.ndarray:
    """The times of a new view that knows all that `views` know."""
    times = np.zeros((3, clock.agents), np.int64)
    for view in views:
        part = times[:, : view.times.shape[1]]
        np.maximum(part, view.times, out=part)
    return times


def synchronise(clock: LogicalClock, threads: Sequence[Observer]) -> View:
    """The view that `threads` have once each has released to all the others."""
    times = joined(clock, {thread.view for thread in threads})
    agents = np.array([thread.agent for thread in threads])
    times[VISIBLE, agents] = times[CAUSAL, agents] = clock.advance()
    times[FENCED, agents] = clock.fenced[agents]
    return View(times)


class Signal:
    """Collects what the arrivals of one barrier phase publish."""

    def __init__(self, clock: LogicalClock) -> None:
        self._clock = clock
        self._released: set[View] = set()
        self._relaxed: set[View] = set()
        self._stamps: dict[tuple[int, int], int] = {}

    def add(self, thread: Observer, relaxed: bool) -> None:
        stamps, agent = self._stamps, thread.agent
        stamps[CAUSAL, agent] = now = self._clock.advance()
        stamps[FENCED, agent] = self._clock.fenced.item(agent)
        if not relaxed:
            self._released.add(thread.view)
            stamps[VISIBLE, agent] = now
            return
        self._relaxed.add(thread.view)
        if thread.released is not None:
            self._released.add(thread.released)

    def add_cause(self, view: View) -> None:
        self._relaxed.add(view)

    def stamp(self, agent: int, time: int) -> None:
        self._stamps[VISIBLE, agent] = self._stamps[CAUSAL, agent] = time

    def view(self) -> View:
        times = joined(self._clock, self._relaxed)
        times[VISIBLE] = 0
        if self._released:
            np.maximum(times, joined(self._clock, self._released), out=times)
        for place, time in self._stamps.items():
            if time > times.item(place):
                times[place] = time
        return View(times)


class Publication:
    """A view that many threads take in. Those that knew the same before share the result."""

    def __init__(self, clock: LogicalClock, view: View) -> None:
        self.view = view
        self._clock = clock
        self._results: dict[View, View] = {}

    def acquire(self, thread: Observer) -> None:
        result = self._results.get(thread.view)
        if result is None:
            result = View(joined(self._clock, (thread.view, self.view)))
            self._results[thread.view] = self._results[result] = result
        thread.view = result

    def observe(self, thread: Observer) -> None:
        """Take it in by a relaxed read, which leaves the rest to an acquire fence."""
        clock = self._clock
        thread.view = View(joined(clock, (thread.view, self.view.only(CAUSAL))))
        thread.observed = View(joined(clock, (thread.observed or thread.view, self.view)))
