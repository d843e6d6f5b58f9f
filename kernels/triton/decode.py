"""Decode attention: one new query for each sequence, over all of that sequence's keys.

A tile is one key head of one sequence, with the query heads that share it. Lengths differ widely,
so the range of keys is split, and the library cuts the long ones.
"""

from typing import Any

import triton
import triton.language as tl

from clc_passes.triton import join_pieces, persistent, split_range

CONFIG = {"BLOCK_KV": 64, "num_warps": 4, "num_stages": 3}
NO_SCORE = tl.constexpr(-1e30)
"""Finite, so that two empty pieces join without a NaN."""
_LOG2_E = tl.constexpr(1.4426950408889634)
_LEAST_ROWS = 16


@triton.jit
def attend_keys(
    queries: tl.tensor, k: tl.tensor, v: tl.tensor, start: tl.tensor, stop: tl.tensor,
    KEY_HEADS: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The online softmax over tokens `start` to `stop`. `k` and `v` point into one head."""
    ROWS: tl.constexpr = queries.shape[0]
    DIM: tl.constexpr = queries.shape[1]
    peak = tl.full([ROWS], NO_SCORE, tl.float32)
    weight, total = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, DIM], tl.float32)
    for first in range(start, stop, BLOCK_KV):
        tokens = first + tl.arange(0, BLOCK_KV)
        places = tokens[:, None].to(tl.int64) * (KEY_HEADS * DIM) + tl.arange(0, DIM)[None, :]
        keys = tl.load(k + places, tokens[:, None] < stop, 0.0)
        values = tl.load(v + places, tokens[:, None] < stop, 0.0)
        scores = tl.dot(queries, keys.T) * (_LOG2_E / DIM**0.5)
        scores = tl.where(tokens[None, :] < stop, scores, NO_SCORE)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        odds, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(odds, 1)
        total = tl.dot(odds.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    return peak, weight, total


@triton.jit
def merge(
    peak: tl.tensor, weight: tl.tensor, total: tl.tensor,
    other_peak: tl.tensor, other_weight: tl.tensor, other_total: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    new_peak = tl.maximum(peak, other_peak)
    own, other = tl.exp2(peak - new_peak), tl.exp2(other_peak - new_peak)
    weight = weight * own + other_weight * other
    return new_peak, weight, total * own[:, None] + other_total * other[:, None]


@persistent
@triton.jit
def decode_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, offsets: tl.tensor,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, ROWS: tl.constexpr, DIM: tl.constexpr,
    BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    head, sequence, rows = tl.program_id(0), tl.program_id(1), tl.arange(0, ROWS)[:, None]
    places = ((sequence * KEY_HEADS + head) * GROUP + rows) * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + places, rows < GROUP, 0.0)
    first, end = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    start, stop = split_range(first, end, BLOCK_KV)
    state = attend_keys(queries, k + head * DIM, v + head * DIM, start, stop, KEY_HEADS, BLOCK_KV)
    _, weight, total = join_pieces(state, merge)
    result = total / tl.maximum(weight, 1e-30)[:, None]
    tl.store(out + places, result.to(out.dtype.element_ty), rows < GROUP)


def decode_shape(q: Any, k: Any) -> tuple[int, int, int, int]:
    """The kernel's `KEY_HEADS`, `GROUP`, `ROWS` and `DIM`."""
    group = q.shape[1] // k.shape[1]
    return k.shape[1], group, max(triton.next_power_of_2(group), _LEAST_ROWS), q.shape[2]


def decode(q: Any, k: Any, v: Any, offsets: Any, **options: Any) -> Any:
    """`q` is [sequence, head, dimension], and `k` and `v` are [token, key head, dimension].

    Sequence s has tokens `offsets[s]` to `offsets[s + 1]`. One that has none gives zeros.
    """
    out = q.new_empty(q.shape)
    decode_kernel[k.shape[1], len(q)](
        q, k, v, out, offsets, *decode_shape(q, k), **CONFIG, **options
    )
    return out
