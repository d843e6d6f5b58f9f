"""How many tiles `atomic` claims at once. docs/benchmarks.md has the figures behind the numbers."""

from ...dialect.loop import MAX_BATCH
from ...ir.builder import Expr

MAX_WORKERS = 2**30 // MAX_BATCH
"""Each worker overshoots the counter by one batch, and the counter must stay below 2^32."""
_MAX_GROWTH = 16
_SHARE_IN_SIXTEENTHS = 5
_SMALLEST_PART_OF_BUDGET = 16


def next_batch(
    count: Expr,
    elapsed: Expr,
    budget: int,
    remaining: Expr,
    workers: Expr,
    limit: int | None = None,
) -> Expr:
    """The size of the next claim, after `count` tiles took `elapsed` ticks.

    It aims at `budget` ticks of work. Near the end it takes only part of a fair share of the tiles
    that were `remaining` at the last claim, so that workers finish together, but never so little
    that claiming is all they do.
    """
    builder = count.builder
    affordable = count * budget

    def several() -> list[Expr]:
        by_time = affordable // elapsed.max(1)
        share = (remaining >> 4) * _SHARE_IN_SIXTEENTHS // workers
        wanted = by_time.min(share.max(by_time // _SMALLEST_PART_OF_BUDGET))
        return [wanted.min(count * _MAX_GROWTH).min(limit or MAX_BATCH).max(1)]

    # Long tiles are claimed one by one, without paying for the divisions.
    return builder.update_if(elapsed <= affordable >> 1, several, [builder.const(1)])[0]


def least_batch(count: Expr, elapsed: Expr, round_ticks: Expr, limit: int | None = None) -> Expr:
    """The fewest tiles that last `round_ticks`, in which the counter serves each worker once."""
    ticks = elapsed.max(1)
    return ((count * round_ticks + ticks - 1) // ticks).min(limit or MAX_BATCH)
