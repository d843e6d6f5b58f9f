"""A rough model of time, which limits the number of pieces that a tile is cut into.

Costs are in steps of a loop. The constants are those of a Hopper GPU, and affect only speed.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...ir.builder import Expr
from .estimates import square_root

WHOLE_RANGE = 1024
FORCED_TILES, FORCED_PIECES = 4, 7
ONE_LEVEL_PIECES = 16
"""A join of more pieces folds them in groups first."""
SMALL_GROUP, LARGE_GROUP = 8, 32
SMALL_GROUP_PIECES = SMALL_GROUP * ONE_LEVEL_PIECES
MAX_PIECES = LARGE_GROUP * LARGE_GROUP
MAX_CHUNKS = 64

_LEAST_CHUNKED_STEPS = 12
_STEPS_BY_SQUARED_CHUNKS = 1.0
_STEP_NS, _PIPELINED_STEP_NS, _REDUCTION_NS, _STEP_BYTES_PER_NS = 350, 150, 220, 150
_SLOT_NS, _SLOT_BYTES_PER_NS = 60, 60
_LEVEL_NS = 2500
"""One level of a join takes a piece's store, its count, and the joining piece's first load."""
_SECOND_LEVEL_NS = 2300
_LEAST_GAIN_NS = 500
_WORTH_SORTING_NS = 12_000
_HISTOGRAM_NS = 5000
"""A tile starts this much later if its block has to read the histogram."""


class Step(NamedTuple):
    """What a tile does in one round of its heaviest loop."""

    loaded_bytes: int
    reductions: int = 0
    has_product: bool = False
    """Compilers prefetch the loads of a matrix product."""

    @property
    def bytes_in_flight(self) -> int:
        """Without prefetching, a tile spends about half of its time on loads."""
        return self.loaded_bytes if self.has_product else self.loaded_bytes // 2


@dataclass(frozen=True)
class TimeModel:
    step: Step
    slot_bytes: int
    batch_invariant: bool

    @property
    def step_ns(self) -> float:
        step = self.step
        wait = _PIPELINED_STEP_NS if step.has_product else _STEP_NS
        return wait + step.reductions * _REDUCTION_NS + step.loaded_bytes / _STEP_BYTES_PER_NS

    @property
    def steps_per_slot(self) -> float:
        """The time that the join takes for each piece, in steps."""
        return (_SLOT_NS + self.slot_bytes / _SLOT_BYTES_PER_NS) / self.step_ns

    @property
    def short_steps(self) -> int:
        """A tile of at most this many steps is too short to be worth sorting."""
        return max(round(_WORTH_SORTING_NS / self.step_ns), 1)

    @property
    def histogram_steps(self) -> int:
        return math.ceil(_HISTOGRAM_NS / self.step_ns)

    def most_pieces(self, steps: Expr) -> Expr:
        """The most pieces that save more time than they add to the join. It rises with `steps`."""
        if self.batch_invariant:
            return chunk_count(steps)
        one_level = square_root(steps, 1 / self.steps_per_slot).min(ONE_LEVEL_PIECES)
        two_levels = square_root(steps, SMALL_GROUP / self.steps_per_slot).min(MAX_PIECES)
        pieces = (steps >= self._least_for_two_levels).select(two_levels.max(one_level), one_level)
        return (steps >= self.least_to_cut).select(pieces.min(steps), 1).max(1)

    def _one_level_time(self, steps: int) -> float:
        pieces = min(max(math.sqrt(steps / self.steps_per_slot), 2), ONE_LEVEL_PIECES)
        return steps / pieces + pieces * self.steps_per_slot + _LEVEL_NS / self.step_ns

    @cached_property
    def least_to_cut(self) -> int:
        if self.batch_invariant:
            return _LEAST_CHUNKED_STEPS
        gain = _LEAST_GAIN_NS / self.step_ns
        return next(it for it in itertools.count(2) if self._one_level_time(it) + gain < it)

    @cached_property
    def _least_for_two_levels(self) -> int:
        def pays(steps: int) -> bool:
            pieces = math.sqrt(SMALL_GROUP * steps / self.steps_per_slot)
            folds = (SMALL_GROUP + pieces / SMALL_GROUP) * self.steps_per_slot
            time = steps / pieces + folds + 1 + (_LEVEL_NS + _SECOND_LEVEL_NS) / self.step_ns
            return pieces > ONE_LEVEL_PIECES and time < self._one_level_time(steps)

        return next(filter(pays, (int(1.1**it) for it in itertools.count(8))))


def chunk_count(steps: Expr) -> Expr:
    """The number of chunks that a range is folded from under `batch_invariant`."""
    chunks = square_root(steps, 1 / _STEPS_BY_SQUARED_CHUNKS).min(MAX_CHUNKS)
    return (steps >= _LEAST_CHUNKED_STEPS).select(chunks, 1)


def forced_pieces(steps: Expr) -> Expr:
    return steps.min(FORCED_PIECES).max(1)
