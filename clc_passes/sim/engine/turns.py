"""Runs the lanes of a warp, each on a stack of its own, until all of them sleep or exit."""

from collections.abc import Callable

from greenlet import getcurrent, greenlet

from .events import EventLoop
from .rules import RuleError
from .threads import Thread, Warp

_CYCLES_PER_ITERATION = 8
_ITERATIONS_PER_STEP = 256
_MANY_LANES = 24


class WarpRunner:
    def __init__(self, events: EventLoop, run_thread: Callable[[Thread], None]) -> None:
        self._events, self._run_thread = events, run_thread
        self._carriers: list[greenlet] = []
        self._idle_carriers: list[greenlet] = []

    def take_turn(self, warp: Warp) -> None:
        lanes, warp.ready = warp.ready, []
        cluster, meter = warp.block.cluster, self._events.meter
        meter.time, meter.start = cluster.time, cluster.start
        meter.first_number = cluster.first_number
        if self._events.choices.reverses_lanes():
            lanes.reverse()
        self._run_lanes(lanes[:1])
        if len(lanes) > _MANY_LANES and lanes[0] in self._events.pollers:
            # The others would most likely fall asleep too, which costs more than coming later.
            lanes[1].wake()
            warp.ready += lanes[2:]
            del lanes[1:]
        self._run_lanes(lanes[1:])
        self._charge(warp, lanes)

    def close(self) -> None:
        """Unwind the stacks of all threads."""
        for carrier in self._carriers:
            carrier.throw()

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
        events, meter = self._events, self._events.meter
        warp.busy_until = events.now + meter.iterations * _CYCLES_PER_ITERATION / len(lanes)
        events.steps += meter.calls + meter.iterations // _ITERATIONS_PER_STEP
        events.idle_rounds += meter.rounds
        if meter.new_lines:
            events.progress()
        meter.calls = meter.iterations = meter.rounds = meter.new_lines = 0
        if events.is_stalled:
            for thread in lanes:
                if thread.site and not thread.has_exited:
                    message = f"in {thread} is still running after {events.max_steps} steps"
                    raise RuleError("endless-loop", thread.site, message)

    def _new_carrier(self) -> greenlet:
        self._carriers.append(greenlet(self._carry))
        return self._carriers[-1]

    def _carry(self, thread: Thread) -> None:
        """Run one thread after another, since a new greenlet costs more than most threads do."""
        carrier, idle = getcurrent(), self._idle_carriers
        while True:
            self._run_thread(thread)
            idle.append(carrier)
            thread = self._events.suspend()
