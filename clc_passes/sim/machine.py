"""The event loop: gives warps their turns, lands transfers, and notices a hang."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent, greenlet

from .host.runtime import Meter
from .rules import RuleError
from .schedule import SLOWEST_PACE, Schedule
from .sites import Site
from .threads import Thread, Warp, describe

if TYPE_CHECKING:
    from .launch import Launch

_CYCLES_PER_ITERATION = 8
_ITERATIONS_PER_STEP = 256
_MANY_LANES = 24
_IDLE_POLLS = 10_000
"""How many waits may fail with nothing else to run, before that counts as a deadlock."""
_POLLS_PER_ROUND = 100
"""The most that one round counts for, so that in a large block each thread gets its tries."""
_TURNS_PER_CONTENTION = 2**14
"""How long contenders are held back at most, since others may be spinning on them."""


class Machine:
    """Runs launches side by side, under one schedule."""

    def __init__(self, schedule: Schedule, max_steps: int) -> None:
        self.schedule = schedule
        self.meter = Meter()
        self.now = 0.0
        self.resume = getcurrent().switch
        """Called by a thread, to sleep."""
        self.pollers: dict[Thread, None] = {}
        """Threads asleep in a wait that may also time out."""
        self.looping_waits: set[Site] = set()
        self.steps = 0
        self.was_hurried = False
        """Whether a contender was let go while others could still have joined it."""
        self._max_steps = max_steps
        self._last_progress = self._idle_polls = 0
        self._events: list[tuple[float, int, Any]] = []
        self._order = itertools.count()
        self._contenders: list[tuple[Callable[[], None], Launch | None]] = []
        self._carriers: list[greenlet] = []
        self._idle_carriers: list[greenlet] = []

    @property
    def cycles(self) -> int:
        return int(self.now * self.schedule.clock_rate)

    def enqueue(self, warp: Warp) -> None:
        # Warps that spin on a straggler must not use up the steps, so in the end all are slow.
        is_suspect = self.steps - self._last_progress > self._max_steps // 4
        time = self.now + self.schedule.delay(SLOWEST_PACE if is_suspect else warp.pace)
        heapq.heappush(self._events, (time, next(self._order), warp))

    def later(self, action: Callable[[], None]) -> None:
        """Do what an asynchronous op does, after its latency."""
        time = self.now + self.schedule.latency()
        heapq.heappush(self._events, (time, next(self._order), action))

    def contend(self, action: Callable[[], None], takes_from: Launch | None = None) -> None:
        """Do something whose order among clusters matters, if only while a launch has some left."""
        if self.schedule.is_enumerated:
            self._contenders.append((action, takes_from))
        else:
            self.later(action)

    def progress(self) -> None:
        """Note something that can only happen a finite number of times."""
        self._last_progress, self._idle_polls = self.steps, 0

    def run(self, launches: Sequence[Launch]) -> None:
        try:
            for launch in launches:
                launch.start()
            while self._run_events() or self._time_out_pollers():
                pass
            if stuck := [it for launch in launches for it in launch.live_threads()]:
                raise _deadlock(stuck)
            for launch in launches:
                launch.finish()
        except RuleError as error:
            error.seed = self.schedule.seed
            raise error.with_traceback(None) from None
        finally:
            for carrier in self._carriers:
                carrier.throw()

    def _run_events(self) -> bool:
        """Run until nothing is due, and say whether a contender has been let go since."""
        events = self._events
        for _ in range(_TURNS_PER_CONTENTION):
            if not events:
                break
            self.now, _, event = heapq.heappop(events)
            if type(event) is not Warp:
                event()
            elif event.busy_until > self.now:
                heapq.heappush(events, (event.busy_until, next(self._order), event))
            else:
                self._take_turn(event)
        if self._contenders:
            self.was_hurried |= bool(events)
            self._let_one_contend()
            return True
        return bool(events)

    def _let_one_contend(self) -> None:
        distinct = list(dict.fromkeys(self._contenders))
        moot = [(action, launch) for action, launch in distinct if launch and not launch.pending]
        chosen = moot[0] if moot else distinct[self.schedule.choose(len(distinct))]
        self._contenders.remove(chosen)
        chosen[0]()

    def _take_turn(self, warp: Warp) -> None:
        lanes, warp.ready = warp.ready, []
        if self.schedule.reverses_lanes():
            lanes.reverse()
        self._run_lanes(lanes[:1])
        if len(lanes) > _MANY_LANES and lanes[0] in self.pollers:
            # The others would most likely fall asleep too, which costs more than coming later.
            lanes[1].wake()
            warp.ready += lanes[2:]
            del lanes[1:]
        self._run_lanes(lanes[1:])
        self._charge(warp, lanes)

    def _run_lanes(self, lanes: list[Thread]) -> None:
        idle = self._idle_carriers
        for thread in lanes:
            if thread.carrier is not None:
                thread.carrier.switch()
            else:
                thread.carrier = idle.pop() if idle else self._new_carrier()
                thread.carrier.switch(thread)

    def _charge(self, warp: Warp, lanes: list[Thread]) -> None:
        """Account for the work of a turn."""
        meter = self.meter
        warp.busy_until = self.now + meter.iterations * _CYCLES_PER_ITERATION / len(lanes)
        self.steps += meter.calls + meter.iterations // _ITERATIONS_PER_STEP
        if meter.new_lines:
            self.progress()
        meter.calls = meter.iterations = meter.new_lines = 0
        if self.steps - self._last_progress > self._max_steps:
            for thread in lanes:
                if thread.site and not thread.has_exited:
                    message = f"in {thread} is still running after {self._max_steps} steps"
                    raise RuleError("endless-loop", thread.site, message)

    def _new_carrier(self) -> greenlet:
        self._carriers.append(greenlet(self._carry))
        return self._carriers[-1]

    def _carry(self, thread: Thread) -> None:
        """Run one thread after another, since a new greenlet costs more than most threads do."""
        carrier, idle = getcurrent(), self._idle_carriers
        while True:
            thread.cluster.launch.run_thread(thread)
            idle.append(carrier)
            thread = self.resume()

    def _time_out_pollers(self) -> bool:
        pollers, self.pollers = self.pollers, {}
        self._idle_polls += min(len(pollers), _POLLS_PER_ROUND)
        if self._idle_polls > _IDLE_POLLS:
            return False
        for thread in pollers:
            thread.wake()
        return bool(pollers)


def _deadlock(threads: list[Thread]) -> RuleError:
    groups: dict[Site, list[Thread]] = {}
    for thread in threads:
        assert thread.site is not None
        groups.setdefault(thread.site, []).append(thread)
    # Those at a plain barrier are most often waiting for those at an mbarrier.
    first, *others = sorted(groups, key=lambda site: "mbarrier" not in site.name)
    notes = [(site, f"{describe(groups[site])} at '{site.name}'") for site in others]
    notes += [
        (barrier.init_site, barrier.describe())
        for barrier in dict.fromkeys(thread.polled for thread in threads)
        if barrier is not None
    ][:4]
    return RuleError("deadlock", first, f"keeps {describe(groups[first])} waiting for ever", notes)
