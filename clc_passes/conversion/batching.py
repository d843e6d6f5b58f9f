"""How many tiles `atomic` claims at once."""

from ..builder import Expr

MAX_BATCH = 128
"""Bounds the damage when heavy tiles follow light ones, and so land in one batch."""
_MAX_GROWTH = 4


def next_batch(count: Expr, elapsed: Expr, budget: int, remaining: Expr, workers: Expr) -> Expr:
    """The size of the next claim, after `count` tiles took `elapsed` ticks.

    It aims at `budget` ticks of work, and takes at most half of a fair share of the tiles that
    were `remaining` at the last claim. That share also keeps the counter below 2^32.
    """
    builder = count.builder
    affordable = count * budget

    def several() -> list[Expr]:
        by_time = affordable // elapsed.max(1)
        share = (remaining >> 1) // workers
        return [by_time.min(count * _MAX_GROWTH).min(share).min(MAX_BATCH).max(1)]

    # Long tiles are claimed one by one, without paying for the divisions.
    return builder.update_if(elapsed <= affordable >> 1, several, [builder.const(1)])[0]
