"""Where a run's choices come from: a seed, or a path through the tree of all choices."""

import math
import random
from collections.abc import Sequence
from typing import Protocol

_CYCLES = 30.0
"""A typical warp's time between two synchronising ops."""
_LAGS = (4, 30, 200)
SLOWEST_PACE = max(_LAGS) ** 2
"""The pace of a slow warp in a slow block."""


class Choices(Protocol):
    """Decides all that the hardware leaves open. One run's answers make up its schedule."""

    is_enumerated: bool
    clock_rate: float
    """Cycles of the clock registers for each unit of the event loop's time."""

    @property
    def seed(self) -> int:
        """The seed that replays the choices made so far."""

    def pace(self) -> float:
        """How slow a new block or warp is."""

    def delay(self, pace: float) -> float:
        """The time until a warp that is ready runs."""

    def latency(self) -> float:
        """The time that an asynchronous op takes."""

    def reverses_lanes(self) -> bool:
        """Whether the lanes of the next turn run from last to first."""

    def choose(self, count: int) -> int:
        """A number below `count`."""

    def happens(self, rate: float) -> bool:
        """Whether something of this probability happens."""


class SeededChoices:
    """Random choices. The seed also picks how uneven the warps are, and how slow transfers are.

    Seed 0 has no slow warps, so that its timeline shows the kernel's own imbalance.
    """

    is_enumerated = False

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._random = random.Random(seed).random
        self._straggler_rate, self._lag = self._pick(0, 0.1, 0.4), self._pick(*_LAGS)
        self._latency = _CYCLES * self._pick(0, 1, 10, 100)
        self.clock_rate = self._pick(1, 1, 4, 16)
        if seed == 0:
            self._straggler_rate, self._latency, self.clock_rate = 0, _CYCLES, 1

    def _pick(self, *options: float) -> float:
        return options[self.choose(len(options))]

    def pace(self) -> float:
        return self._lag if self._random() < self._straggler_rate else 1.0

    def delay(self, pace: float) -> float:
        return 1 + 2 * _CYCLES * pace * self._random()

    def latency(self) -> float:
        return self._latency * -math.log(1 - self._random())

    def reverses_lanes(self) -> bool:
        return self._random() < 0.5

    def choose(self, count: int) -> int:
        return int(self._random() * count)

    def happens(self, rate: float) -> bool:
        return self._random() < rate


class EnumeratedChoices:
    """One path through the tree of all choices. Its seed is negative, and encodes the path.

    Warps take turns in a fixed order, since checks within a cluster use happens-before and need no
    other order. Where clusters compete, they wait until nothing else can run, and then one is
    chosen.
    """

    is_enumerated = True
    clock_rate = 16.0

    def __init__(self, seed: int = -1) -> None:
        self._digits = -seed - 1
        self.path: list[tuple[int, int]] = []
        """Each choice made, and the number of options that it had."""
        self._is_late: bool | None = None

    @property
    def seed(self) -> int:
        return _seed_of(self.path)

    @property
    def share(self) -> float:
        """The part of the tree that this path stands for."""
        return 1 / math.prod(count for _, count in self.path)

    def following(self) -> "EnumeratedChoices | None":
        """The next path in depth-first order, once this one has been run."""
        for depth in reversed(range(len(self.path))):
            choice, count = self.path[depth]
            if choice + 1 < count:
                return EnumeratedChoices(_seed_of([*self.path[:depth], (choice + 1, count)]))
        return None

    def pace(self) -> float:
        return 1.0

    def delay(self, pace: float) -> float:
        return _CYCLES

    def latency(self) -> float:
        if self._is_late is None:
            self._is_late = bool(self.choose(2))
        return 100 * _CYCLES * self._is_late

    def reverses_lanes(self) -> bool:
        return False

    def choose(self, count: int) -> int:
        if count == 1:
            return 0
        self._digits, choice = divmod(self._digits, count)
        self.path.append((choice, count))
        return choice

    def happens(self, rate: float) -> bool:
        return rate >= 1 or (rate > 0 and bool(self.choose(2)))


def _seed_of(path: Sequence[tuple[int, int]]) -> int:
    digits = 0
    for choice, count in reversed(path):
        digits = digits * count + choice
    return -digits - 1


def choices_for(seed: int) -> Choices:
    """The choices that a report's or an error's seed replays."""
    return SeededChoices(seed) if seed >= 0 else EnumeratedChoices(seed)
