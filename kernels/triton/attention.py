"""Causal attention over sequences of different lengths, packed as [token, head, dimension].

A tile is a block of one sequence's queries in one head. Its cost grows with its place in the
sequence, and the tiles past a short sequence's end return at once.
"""

from typing import Any

import triton
import triton.language as tl

from clc_passes.triton import persistent

CONFIG = {"BLOCK_Q": 128, "BLOCK_KV": 128, "num_warps": 8, "num_stages": 3}
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _accumulate(
    state: tl.tuple, queries: tl.tensor, k: tl.tensor, v: tl.tensor, rows: tl.tensor,
    start: tl.tensor, stop: tl.tensor,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_KV: tl.constexpr, MASKED: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The online softmax over keys `start` to `stop`. Only the diagonal needs masks."""
    total, weight, peak = state
    scale: tl.constexpr = _LOG2_E / DIM**0.5
    for first in range(start, stop, BLOCK_KV):
        columns = first + tl.arange(0, BLOCK_KV)
        loaded = tl.minimum(columns, stop - 1) if MASKED else columns
        places = loaded[:, None] * (HEADS * DIM) + tl.arange(0, DIM)[None, :]
        scores = tl.dot(queries, tl.load(k + places).T)
        if MASKED:
            scores = tl.where(columns[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        odds = tl.exp2(scores * scale - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(odds, 1)
        total = tl.dot(odds.to(queries.dtype), tl.load(v + places), total * decay[:, None])
        peak = new_peak
    return total, weight, peak


@triton.jit
def attend_tile(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor,
    first_token: tl.tensor, length: tl.tensor, head: tl.tensor, first_row: tl.tensor,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    tl.static_assert(BLOCK_Q % BLOCK_KV == 0)
    origin = (first_token.to(tl.int64) * HEADS + head) * DIM
    k, v = k + origin, v + origin
    rows = first_row + tl.arange(0, BLOCK_Q)
    places = rows[:, None] * (HEADS * DIM) + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + origin + places, rows[:, None] < length, other=0)
    peak = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    state = tl.zeros([BLOCK_Q, DIM], tl.float32), tl.zeros([BLOCK_Q], tl.float32), peak
    end = tl.minimum(first_row + BLOCK_Q, length)
    state = _accumulate(state, queries, k, v, rows, 0, first_row, HEADS, DIM, BLOCK_KV, False)
    state = _accumulate(state, queries, k, v, rows, first_row, end, HEADS, DIM, BLOCK_KV, True)
    result = state[0] / state[1][:, None]
    tl.store(out + origin + places, result.to(out.dtype.element_ty), rows[:, None] < length)


@persistent
@triton.jit
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, offsets: tl.tensor,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    first_token = tl.load(offsets + tl.program_id(2))
    length = tl.load(offsets + tl.program_id(2) + 1) - first_token
    # The last queries cost the most, so they go first.
    first_row = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK_Q
    if first_row >= length:
        return
    head = tl.program_id(1)
    attend_tile(q, k, v, out, first_token, length, head, first_row, HEADS, DIM, BLOCK_Q, BLOCK_KV)


def attention(q: Any, k: Any, v: Any, offsets: Any, max_length: int, **options: Any) -> Any:
    """Sequence s is tokens `offsets[s]` to `offsets[s + 1]`, of contiguous torch tensors."""
    _, heads, dim = q.shape
    config, out = CONFIG | options, q.new_empty(q.shape)
    grid = triton.cdiv(max_length, config["BLOCK_Q"]), heads, len(offsets) - 1
    attention_kernel[grid](q, k, v, out, offsets, heads, dim, **config)
    return out
