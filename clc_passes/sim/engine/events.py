"""The event loop: it keeps simulated time, and orders the actions that clusters compete for."""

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
"""The most failed waits that one round counts, so that a large block is not called stuck early."""
_STEPS_PER_ROUND, _COUNTED_LOOP_ALLOWANCE = 256, 64
_INSTRUCTIONS_PER_STEP = 128
_EAGER_TRIES = 2
_TURNS_PER_CONTENTION = 2**14
"""The most turns for which competing actions are held back, since others may spin on them."""


class TakesTurns(Protocol):
    """What the event loop needs of a warp."""

    pace: float
    busy_until: float


class Poller(Protocol):
    """What the event loop needs of a waiting thread."""

    def wake(self) -> None: ...


class EventLoop:
    def __init__(self, choices: Choices, max_steps: int) -> None:
        self.choices = choices
        self.max_steps = max_steps
        self.meter = Meter()
        self.now = 0.0
        self.suspend = getcurrent().switch
        """A thread calls this to sleep."""
        self.pollers: dict[Poller, None] = {}
        """Threads asleep in a wait that may also time out."""
        self.looping_waits: set[Site] = set()
        self.steps = 0
        self.idle_rounds = 0
        """The iterations of unbounded loops since the last progress."""
        self.was_hurried = False
        """Whether a competing action ran before all others were known, so that orders may be
        missed.
        """
        self._last_progress = self._idle_polls = 0
        self._events: list[tuple[float, int, Any]] = []
        self._order = itertools.count()
        self._contenders: list[tuple[Action, Callable[[], bool] | None]] = []

    @property
    def cycles(self) -> int:
        return int(self.now * self.choices.clock_rate)

    @property
    def work(self) -> int:
        """The run's cost so far. Unlike `steps`, it includes arithmetic and copies."""
        meter = self.meter
        return int(self.steps + meter.instructions // _INSTRUCTIONS_PER_STEP + meter.cells // 4)

    @property
    def is_stalled(self) -> bool:
        """Whether too many steps have passed without progress.

        Counted loops end by themselves, so the limit is higher if nearly all the work is theirs.
        """
        is_counting = self.idle_rounds <= self.max_steps // _STEPS_PER_ROUND
        return self.steps - self._last_progress > self.max_steps * (
            _COUNTED_LOOP_ALLOWANCE if is_counting else 1
        )

    def enqueue(self, warp: TakesTurns) -> None:
        """Give a warp a turn soon."""
        # After long without progress, slow all warps down, so that those which spin on a slow one
        # do not use up the steps.
        is_suspect = self.steps - self._last_progress > self.max_steps // 4
        time = self.now + self.choices.delay(SLOWEST_PACE if is_suspect else warp.pace)
        heapq.heappush(self._events, (time, next(self._order), warp))

    def later(self, action: Action, wait: float = 0.0) -> None:
        """Do what an asynchronous op does, after `wait` and its latency."""
        time = self.now + wait + self.choices.latency()
        heapq.heappush(self._events, (time, next(self._order), action))

    def contend(self, action: Action, is_moot: Callable[[], bool] | None = None) -> None:
        """Schedule an action that clusters compete for. `is_moot` says when order is irrelevant."""
        if self.choices.is_enumerated:
            self._contenders.append((action, is_moot))
        else:
            self.later(action)

    def retry(self, action: Action, failures: int) -> None:
        """`contend` again. The wait doubles each time, so that spinning takes few steps."""
        if self.choices.is_enumerated or failures < _EAGER_TRIES:
            self.contend(action)
        else:
            self.later(action, self.choices.delay(min(2 ** min(failures, 30), SLOWEST_PACE)))

    def progress(self) -> None:
        """Record progress: an event that can happen only a finite number of times."""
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
