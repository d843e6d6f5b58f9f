"""Simulated time: what is due when, and in which order rivals get their way."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from greenlet import getcurrent

from .choices import SLOWEST_PACE, Choices
from .meter import Meter
from .sites import Site

Action: TypeAlias = Callable[[], None]

_FEWEST_IDLE_POLLS, _MOST_IDLE_POLLS, _STEPS_PER_IDLE_POLL = 1000, 10_000, 200
"""How many waits may fail with nothing else to run, before that counts as a deadlock."""
_POLLS_PER_ROUND = 100
"""The most that one round counts for, so that in a large block each thread gets its tries."""
_STEPS_PER_ROUND, _PATIENCE = 256, 64
_INSTRUCTIONS_PER_STEP = 128
_EAGER_TRIES = 2
_TURNS_PER_CONTENTION = 2**14
"""How long contenders are held back at most, since others may be spinning on them."""


class TakesTurns(Protocol):
    """A warp."""

    pace: float
    busy_until: float


class Poller(Protocol):
    """A thread."""

    def wake(self) -> None: ...


class EventLoop:
    def __init__(self, choices: Choices, max_steps: int) -> None:
        self.choices = choices
        self.max_steps = max_steps
        self.meter = Meter()
        self.now = 0.0
        self.suspend = getcurrent().switch
        """Called by a thread, to sleep."""
        self.pollers: dict[Poller, None] = {}
        """Threads asleep in a wait that may also time out."""
        self.looping_waits: set[Site] = set()
        self.steps = 0
        self.idle_rounds = 0
        """The meter's rounds since the last progress."""
        self.was_hurried = False
        """Whether a contender was let go while others could still have joined it."""
        self._last_progress = self._idle_polls = 0
        self._events: list[tuple[float, int, Any]] = []
        self._order = itertools.count()
        self._contenders: list[tuple[Action, Callable[[], bool] | None]] = []

    @property
    def cycles(self) -> int:
        return int(self.now * self.choices.clock_rate)

    @property
    def work(self) -> int:
        """The cost of the run so far, in steps. It also counts what shows no endless loop."""
        meter = self.meter
        return int(self.steps + meter.instructions // _INSTRUCTIONS_PER_STEP + meter.cells // 4)

    @property
    def is_stalled(self) -> bool:
        """Whether too many steps have passed without progress.

        Loops that count to a bound end by themselves, so work that is nearly all theirs gets more.
        """
        is_counting = self.idle_rounds <= self.max_steps // _STEPS_PER_ROUND
        return self.steps - self._last_progress > self.max_steps * (_PATIENCE if is_counting else 1)

    def enqueue(self, warp: TakesTurns) -> None:
        """Give a warp a turn soon."""
        # Warps that spin on a straggler must not use up the steps, so in the end all are slow.
        is_suspect = self.steps - self._last_progress > self.max_steps // 4
        time = self.now + self.choices.delay(SLOWEST_PACE if is_suspect else warp.pace)
        heapq.heappush(self._events, (time, next(self._order), warp))

    def later(self, action: Action, wait: float = 0.0) -> None:
        """Do what an asynchronous op does, after `wait` and its latency."""
        time = self.now + wait + self.choices.latency()
        heapq.heappush(self._events, (time, next(self._order), action))

    def contend(self, action: Action, is_moot: Callable[[], bool] | None = None) -> None:
        """Do something whose order among clusters matters, unless `is_moot` says so by then."""
        if self.choices.is_enumerated:
            self._contenders.append((action, is_moot))
        else:
            self.later(action)

    def retry(self, action: Action, failures: int) -> None:
        """`contend` again. The wait doubles, so that spinning on a straggler takes few steps."""
        if self.choices.is_enumerated or failures < _EAGER_TRIES:
            self.contend(action)
        else:
            self.later(action, self.choices.delay(min(2 ** min(failures, 30), SLOWEST_PACE)))

    def progress(self) -> None:
        """Note something that can only happen a finite number of times."""
        self._last_progress, self._idle_polls, self.idle_rounds = self.steps, 0, 0

    def run(self, take_turn: Callable[[Any], None]) -> None:
        """Run until nothing more can happen. `take_turn` runs a warp whose turn has come."""
        while self._run_events(take_turn) or self._time_out_pollers():
            pass

    def _run_events(self, take_turn: Callable[[Any], None]) -> bool:
        """Run what is due for a while, then one contender. Returns whether more may be due."""
        events = self._events
        for _ in range(_TURNS_PER_CONTENTION):
            if not events:
                break
            self.now, _, event = heapq.heappop(events)
            if callable(event):
                event()
            elif event.busy_until > self.now:
                heapq.heappush(events, (event.busy_until, next(self._order), event))
            else:
                take_turn(event)
        if self._contenders:
            self.was_hurried |= bool(events)
            self._let_one_contend()
            return True
        return bool(events)

    def _let_one_contend(self) -> None:
        distinct = list(dict.fromkeys(self._contenders))
        moot = [(action, is_moot) for action, is_moot in distinct if is_moot and is_moot()]
        chosen = moot[0] if moot else distinct[self.choices.choose(len(distinct))]
        self._contenders.remove(chosen)
        chosen[0]()

    def _time_out_pollers(self) -> bool:
        pollers, self.pollers = self.pollers, {}
        self._idle_polls += min(len(pollers), _POLLS_PER_ROUND)
        allowed = max(self.max_steps // _STEPS_PER_IDLE_POLL, _FEWEST_IDLE_POLLS)
        if self._idle_polls > min(allowed, _MOST_IDLE_POLLS):
            return False
        for thread in pollers:
            thread.wake()
        return bool(pollers)
