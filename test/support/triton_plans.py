"""Small Triton kernels with plans, whose results are exact."""

import itertools

import numpy as np
import triton
import triton.language as tl

from clc_passes.triton import join_pieces, split_range, tile_cost, tiles

WIDTH = tl.constexpr(32)


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    """Composes two maps x -> scale * x + shift, which do not commute."""
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def hash_range(values, lo, hi, out):
    start, stop = split_range(lo, hi, 1)
    scale, shift = tl.full([], 1, tl.int32), tl.zeros([WIDTH], tl.int32)
    row = values + lo * WIDTH + tl.arange(0, WIDTH)
    for _ in range(start, stop):
        scale, shift = scale * 3, shift * 3 + tl.load(row)
        row += WIDTH
    scale, shift = join_pieces((scale, shift), compose)
    tl.atomic_add(out + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH), shift + scale)


@triton.jit
def ragged_hash(values, offsets, out):
    lo, hi = tl.load(offsets + tl.program_id(0)), tl.load(offsets + tl.program_id(0) + 1)
    if hi - lo == 2:
        return
    hash_range(values, lo, hi, out)


@triton.jit
def ragged_hash_in_loop(values, offsets, out):
    for _ in range(tiles()):
        lo, hi = tl.load(offsets + tl.program_id(0)), tl.load(offsets + tl.program_id(0) + 1)
        hash_range(values, lo, tl.where(hi - lo == 2, lo, hi), out)


def hashes(values, offsets, skipped=0):
    """A tile of two rows gives `skipped`."""
    expected = np.zeros((len(offsets) - 1, WIDTH.value), np.int32)
    for tile, (lo, hi) in enumerate(itertools.pairwise(offsets)):
        scale, shift = np.ones(1, np.int32), np.zeros(WIDTH.value, np.int32)
        for row in values[lo:hi]:
            scale, shift = scale * 3, shift * 3 + row
        expected[tile] = skipped if hi - lo == 2 else shift + scale
    return expected


@triton.jit
def even_sums(values, count, out):
    """Each tile sums `count` rows, in blocks of two."""
    start, stop = split_range(0, count, 2)
    cells = tl.arange(0, 2)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    total = tl.zeros([2, WIDTH], tl.int32)
    for row in range(start, stop, 2):
        total += tl.load(values + (tl.program_id(0) * count + row) * WIDTH + cells)
    total = tl.sum(join_pieces(total), 0)
    tl.atomic_add(out + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH), total)


@triton.jit
def ranks(offsets, count, clock, out, STATED: tl.constexpr):
    """Records when each tile starts. Its sequence is the one that holds its index."""
    tile, low, high = tl.program_id(0), 0, count
    while high - low > 1:
        middle = (low + high) // 2
        if tl.load(offsets + middle) <= tile:
            low = middle
        else:
            high = middle
    length = tile - tl.load(offsets + low, low > 0, other=0)
    if STATED:
        tile_cost(7 - length)
    mixed = 0
    for step in range(length):
        mixed = mixed * 3 + step
    tl.store(out + 2 * tile + 1, mixed)
    tl.store(out + 2 * tile, tl.atomic_add(clock, 1))
