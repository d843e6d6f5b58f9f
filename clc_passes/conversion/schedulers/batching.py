"""How many tiles `atomic` claims at once. docs/benchmarks.md has the figures behind the numbers."""

import enum
from dataclasses import dataclass

from ...contract.options import MAX_BATCH, LoopOptions
from ...hardware.targets import Target
from ...ir.builder import Expr

_BATCH_TICKS = {"nvidia": 6144, "amd": 400}
"""Three to four microseconds on the machine's clock."""
_MAX_GROWTH = 16
_SHARE_IN_SIXTEENTHS = 5
_SMALLEST_PART_OF_BUDGET = 16
_MAX_UNEVEN_BATCH = 4
_EVEN_BATCH_FACTOR = 3
_CLAIM_TICKS = {"nvidia": 6, "amd": 0}
"""Claims block the counter's slice of L2, so more of them would slow a memory-bound kernel."""


class TileCosts(enum.Enum):
    """What a front end can tell from a tile's code."""

    UNKNOWN = enum.auto()
    EVEN = enum.auto()
    UNEVEN = enum.auto()


@dataclass(frozen=True)
class BatchPolicy:
    budget: int
    """The ticks of work that a batch aims at."""
    max_batch: int
    claim_ticks: int = 0
    """If set, batches stay long enough that the counter has this much time for each claim."""

    def next_batch(self, count: Expr, elapsed: Expr, remaining: Expr, workers: Expr) -> Expr:
        """The size of the next claim, after `count` tiles took `elapsed` ticks.

        Near the end it takes only part of a fair share of the tiles that were `remaining` at the
        last claim, so that workers finish together, but never so little that claiming is all they
        do.
        """
        builder = count.builder
        affordable = count * self.budget

        def several() -> list[Expr]:
            by_time = affordable // elapsed.max(1)
            share = (remaining >> 4) * _SHARE_IN_SIXTEENTHS // workers
            wanted = by_time.min(share.max(by_time // _SMALLEST_PART_OF_BUDGET))
            return [wanted.min(count * _MAX_GROWTH).min(self.max_batch).max(1)]

        # Long tiles are claimed one by one, without paying for the divisions.
        (size,) = builder.update_if(elapsed <= affordable >> 1, several, [builder.const(1)])
        if not self.claim_ticks:
            return size
        return size.max(self._least_batch(count, elapsed, workers * self.claim_ticks))

    def _least_batch(self, count: Expr, elapsed: Expr, round_ticks: Expr) -> Expr:
        """The fewest tiles that last `round_ticks`, in which the counter serves each worker."""
        ticks = elapsed.max(1)
        return ((count * round_ticks + ticks - 1) // ticks).min(self.max_batch)


def choose_batch_policy(options: LoopOptions, target: Target, costs: TileCosts) -> BatchPolicy:
    """Equal tiles can take long batches, which spares the counter.

    But a tile that returns at once, as in ragged attention, says nothing of the next ones, which
    may be the heaviest of all.
    """
    budget = _BATCH_TICKS[target.vendor]
    cap = options.max_batch or (_MAX_UNEVEN_BATCH if costs is TileCosts.UNEVEN else MAX_BATCH)
    if costs is TileCosts.EVEN:
        return BatchPolicy(budget * _EVEN_BATCH_FACTOR, cap, _CLAIM_TICKS[target.vendor])
    return BatchPolicy(budget, cap)
