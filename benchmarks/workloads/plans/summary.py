"""Sums up the plans' benchmark, as our speed beside each peer."""

import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

Times: TypeAlias = dict[str, dict[str, float]]
"""In microseconds, by the way of launching and then by form."""

WAYS = ("graph", "eager")


class Comparison(NamedTuple):
    table: str
    peer: str
    ours: str = "ours"
    least_us: float = 0
    """Rows in which we take less are left out."""


COMPARISONS = {
    "decode, beside the unsplit kernel": Comparison("decode", "unsplit"),
    "decode, beside the best fixed split": Comparison("decode", "best fixed"),
    "decode of over 100 us, beside reading its bytes": Comparison("decode", "read", least_us=100),
    "decode with `batch_invariant`, beside without": Comparison("decode", "ours", "invariant"),
    "prefill, beside the unsplit kernel": Comparison("prefill", "unsplit"),
    "prefill with no option, beside the plain kernel": Comparison("prefill", "unsplit", "unedited"),
    "prefill with no option, beside a forced order": Comparison(
        "prefill", "forced order", "unedited"
    ),
    "experts, beside the unsplit kernel": Comparison("experts", "unsplit"),
    "thin matmuls, beside the unsplit kernel": Comparison("thin matmuls", "unsplit"),
    "thin matmuls, beside split-K with atomics": Comparison("thin matmuls", "split-K"),
    "matmuls with partial waves, beside cuBLAS": Comparison("partial waves", "cuBLAS"),
    "even segments, beside the unsplit kernel": Comparison("even segments", "unsplit"),
    "heavy-tailed segments, beside the unsplit kernel": Comparison(
        "heavy-tailed segments", "unsplit"
    ),
    "heavy-tailed segments, beside even ones, unsplit": Comparison("heavy-tailed segments", "even"),
}


def summary(results: Mapping[str, Mapping[str, Times]]) -> Iterator[str]:
    """The lines of a table in Markdown."""
    yield "| Our speed | In a graph: mean | least | most | Eager: mean | least | most |"
    yield "|---|" + "--:|" * 6
    for title, it in COMPARISONS.items():
        table = results.get(it.table, {})
        if rows := [row for row in table.values() if row["graph"][it.ours] >= it.least_us]:
            speeds = ([row[way][it.peer] / row[way][it.ours] for row in rows] for way in WAYS)
            figures = (
                measure(own) for own in speeds for measure in (statistics.geometric_mean, min, max)
            )
            yield f"| {title} | " + " | ".join(f"{it:.2f}" for it in figures) + " |"
