"""The sum of each column, as for a bias's gradient.

A worker carries its sums from tile to tile, so it reduces across threads and adds atomically once.
"""

from typing import Any

import triton
import triton.language as tl

from clc_passes.triton import persistent, tiles

ROWS = 8


@triton.jit
def load_rows(
    x: tl.tensor, count: tl.tensor, tile: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    rows = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return tl.load(x + rows * WIDTH + tl.arange(0, WIDTH), rows < count, other=0).to(tl.float32)


@persistent
@triton.jit
def column_sums_kernel(
    x: tl.tensor, sums: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> None:
    total = tl.zeros([ROWS, WIDTH], tl.float32)
    for _ in range(tiles()):
        total += load_rows(x, count, tl.program_id(0), WIDTH, ROWS)
    tl.atomic_add(sums + tl.arange(0, WIDTH), tl.sum(total, 0), sem="relaxed")


def column_sums(x: Any, **options: Any) -> Any:
    """For a contiguous torch matrix whose width is a power of two."""
    count, width = x.shape
    sums = x.new_zeros(width).float()
    column_sums_kernel[(triton.cdiv(count, ROWS),)](x, sums, count, width, ROWS, **options)
    return sums
