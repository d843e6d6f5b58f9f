"""How many tiles `atomic` claims at once. docs/benchmarks.md has the figures behind the numbers."""

from dataclasses import dataclass

from ...analysis.cost_hints import CostHints
from ...contract.options import MAX_BATCH, LoopOptions
from ...hardware.targets import Target
from ...ir.builder import Expr
from . import spread

_NVIDIA_BATCH_CYCLES = 6144
"""This is three to four microseconds."""
_AMD_BATCH_NS = 4000
_MAX_GROWTH = 16
_SHARE_IN_SIXTEENTHS = 5
_SMALLEST_PART_OF_BUDGET = 16
_EVEN_BATCH_FACTOR = 3
_LEAST_WAVES_FOR_BATCHES = 4
_CLAIM_TICKS = {"nvidia": 6, "amd": 0}
"""Claims block the counter's slice of L2, so more of them would slow a memory-bound kernel."""


@dataclass(frozen=True)
class BatchPolicy:
    budget: int
    """The ticks of work that a batch aims at."""
    max_batch: int
    spreads: bool
    """Whether a batch takes tiles that lie far apart, in place of neighbours."""
    claim_ticks: int = 0
    """If set, batches stay long enough that the counter has this much time for each claim."""

    def longest_batch(self, tiles: Expr, workers: Expr) -> Expr:
        if self.spreads:
            return spread.table_rows(tiles, self.max_batch)
        has_few_tiles = tiles < workers * _LEAST_WAVES_FOR_BATCHES
        return has_few_tiles.select(tiles.builder.const(1), self.max_batch)

    def next_batch(self, count: Expr, elapsed: Expr, remaining: Expr, workers: Expr) -> Expr:
        """The size of the next claim, after `count` tiles took `elapsed` ticks.

        Near the end it takes only part of a fair share of the tiles that were `remaining` at the
        last claim, so that workers finish together, but never so little that claiming is all they
        do.
        """
        builder, ticks = count.builder, elapsed.max(1)
        round_ticks = workers * self.claim_ticks

        def several() -> list[Expr]:
            by_time = count * self.budget // ticks
            share = (remaining >> 4) * _SHARE_IN_SIXTEENTHS // workers
            wanted = by_time.min(share.max(by_time // _SMALLEST_PART_OF_BUDGET))
            size = wanted.min(count * _MAX_GROWTH).max(1)
            if self.claim_ticks:  # A batch outlasts a round in which the counter serves everyone.
                size = size.max((count * round_ticks + ticks - 1) // ticks)
            return [size]

        # Long tiles are claimed one by one, without paying for the divisions.
        is_short = elapsed <= count * round_ticks.max(self.budget // 2)
        return builder.update_if(is_short, several, [builder.const(1)])[0]


def choose_batch_policy(options: LoopOptions, target: Target, costs: CostHints) -> BatchPolicy:
    """Give equal tiles long batches, which spares the counter.

    Uneven tiles get short, spread-out batches. A tile that returns at once, as in ragged attention,
    may have the heaviest tiles of all as its neighbours.
    """
    budget = _AMD_BATCH_NS // target.tick_ns if target.vendor == "amd" else _NVIDIA_BATCH_CYCLES
    cap = options.max_batch or MAX_BATCH
    if costs.are_uneven:
        return BatchPolicy(budget, cap, spreads=True)
    claim_ticks = _CLAIM_TICKS[target.vendor]
    return BatchPolicy(budget * _EVEN_BATCH_FACTOR, cap, spreads=False, claim_ticks=claim_ticks)
