"""Runs the lanes of a warp, each on a stack of its own, until all of them sleep or exit."""

from collections.abc import Callable

from greenlet import getcurrent, greenlet

from .events import EventLoop
from .grid import Tenant
from .rules import RuleError
from .threads import Cluster, Thread, Warp

_CYCLES_PER_ITERATION = 8
_ITERATIONS_PER_STEP = 256
_MANY_LANES = 24


class WarpRunner:
    """The engine's `Runner` for code that runs one thread at a time, on its own stack."""

    def __init__(self, events: EventLoop, run_thread: Callable[[Thread], None]) -> None:
        self._events, self._run_thread = events, run_thread
        self._fibers: list[greenlet] = []
        self._idle_fibers: list[greenlet] = []

    def run_alone(self, slot: int, tenant: Tenant) -> bool:
        return False

    def start(self, cluster: Cluster) -> None:
        for block in cluster.blocks:
            for warp in block.warps:
                warp.ready = list(warp.threads)
                warp.wake()

    def take_turn(self, warp: Warp) -> None:
        lanes = self._begin_turn(warp)
        self._resume(warp, lanes)
        self._charge(warp, lanes, len(lanes))

    def _begin_turn(self, warp: Warp) -> list[Thread]:
        """Point the meter at the warp's cluster, and return the lanes that have been woken."""
        lanes, warp.ready, warp.is_due = warp.ready, [], False
        cluster, meter = warp.block.cluster, self._events.meter
        meter.time, meter.start = cluster.time, cluster.start
        meter.first_number = cluster.first_number
        return lanes

    def _resume(self, warp: Warp, lanes: list[Thread]) -> None:
        if self._events.choices.reverses_lanes():
            lanes.reverse()
        self._run_lanes(lanes[:1])
        if len(lanes) > _MANY_LANES and lanes[0] in self._events.pollers:
            # The others would most likely fall asleep too, which costs more than coming later.
            lanes[1].wake()
            warp.ready += lanes[2:]
            del lanes[1:]
        self._run_lanes(lanes[1:])

    def close(self) -> None:
        """Unwind the stacks of all threads."""
        for fiber in self._fibers:
            fiber.throw()

    def _run_lanes(self, lanes: list[Thread]) -> None:
        idle = self._idle_fibers
        for thread in lanes:
            if thread.fiber is not None:
                thread.fiber.switch()
            else:
                thread.fiber = idle.pop() if idle else self._new_fiber()
                thread.fiber.switch(thread)

    def _count_steps(self) -> None:
        events, meter = self._events, self._events.meter
        events.steps += meter.calls + meter.iterations // _ITERATIONS_PER_STEP
        events.idle_rounds += meter.rounds
        if meter.new_lines:
            events.progress()
        meter.calls = meter.iterations = meter.rounds = meter.new_lines = 0

    def _charge(self, warp: Warp, lanes: list[Thread], count: int) -> None:
        """Account for a turn in which `count` lanes ran."""
        events = self._events
        warp.busy_until = events.now + events.meter.iterations * _CYCLES_PER_ITERATION / count
        self._count_steps()
        if events.is_stalled:
            for thread in lanes:
                if thread.site and not thread.has_exited:
                    message = f"in {thread} is still running after {events.max_steps} steps"
                    raise RuleError("endless-loop", thread.site, message)

    def _new_fiber(self) -> greenlet:
        self._fibers.append(greenlet(self._run_threads))
        return self._fibers[-1]

    def _run_threads(self, thread: Thread) -> None:
        """Run one thread after another, since a new greenlet costs more than most threads do."""
        fiber, idle = getcurrent(), self._idle_fibers
        while True:
            self._run_thread(thread)
            thread.fiber = None
            idle.append(fiber)
            thread = self._events.suspend()
