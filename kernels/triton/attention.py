"""Causal attention over sequences of different lengths, packed as [token, head, dimension].

A tile is a block of one sequence's queries in one head. Its cost grows with its place in the
sequence, and the tiles past a short sequence's end return at once.
"""

from typing import Any

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from clc_passes.triton import persistent

CONFIG = {"BLOCK_Q": 128, "BLOCK_KV": 128, "num_warps": 8, "num_stages": 3}
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _accumulate(
    state: tl.tuple, queries: tl.tensor, k: tl.tensor_descriptor, v: tl.tensor_descriptor,
    token: tl.tensor, channel: tl.tensor, rows: tl.tensor, start: tl.tensor, stop: tl.tensor,
    BLOCK_KV: tl.constexpr, MASKED: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The online softmax over keys `start` to `stop`. Only the diagonal needs a mask."""
    total, weight, peak = state
    scale: tl.constexpr = _LOG2_E / queries.shape[1] ** 0.5
    for first in range(start, stop, BLOCK_KV):
        scores = tl.dot(queries, k.load([token + first, channel]).T)
        if MASKED:
            columns = first + tl.arange(0, BLOCK_KV)
            scores = tl.where(columns[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        odds = tl.exp2(scores * scale - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(odds, 1)
        values = v.load([token + first, channel])
        total = tl.dot(odds.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    return total, weight, peak


@triton.jit
def attend_tile(
    q: tl.tensor_descriptor, k: tl.tensor_descriptor, v: tl.tensor_descriptor, out: tl.tensor,
    token: tl.tensor, length: tl.tensor, head: tl.tensor, row: tl.tensor,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    """`token` is the sequence's first, and `row` the tile's first query in the sequence."""
    tl.static_assert(BLOCK_Q % BLOCK_KV == 0)
    rows, channel = row + tl.arange(0, BLOCK_Q), head * DIM
    queries = q.load([token + row, channel])
    peak = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    state = tl.zeros([BLOCK_Q, DIM], tl.float32), tl.zeros([BLOCK_Q], tl.float32), peak
    end = tl.minimum(row + BLOCK_Q, length)
    state = _accumulate(state, queries, k, v, token, channel, rows, 0, row, BLOCK_KV, False)
    state = _accumulate(state, queries, k, v, token, channel, rows, row, end, BLOCK_KV, True)
    result = (state[0] / state[1][:, None]).to(out.dtype.element_ty)
    places = rows[:, None] * (HEADS * DIM) + channel + tl.arange(0, DIM)[None, :]
    tl.store(out + token.to(tl.int64) * (HEADS * DIM) + places, result, rows[:, None] < length)


@persistent
@triton.jit
def attention_kernel(
    q: tl.tensor_descriptor, k: tl.tensor_descriptor, v: tl.tensor_descriptor, out: tl.tensor,
    offsets: tl.tensor,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.load(offsets + tl.program_id(2))
    length = tl.load(offsets + tl.program_id(2) + 1) - token
    # The last queries cost the most, so they go first.
    row = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK_Q
    if row >= length:
        return
    attend_tile(q, k, v, out, token, length, tl.program_id(1), row, HEADS, DIM, BLOCK_Q, BLOCK_KV)


def describe_inputs(q: Any, k: Any, v: Any) -> list[TensorDescriptor]:
    return [
        TensorDescriptor.from_tensor(it.flatten(1), [CONFIG[block], it.shape[2]])
        for it, block in ((q, "BLOCK_Q"), (k, "BLOCK_KV"), (v, "BLOCK_KV"))
    ]


def attention(q: Any, k: Any, v: Any, offsets: Any, max_length: int, **options: Any) -> Any:
    """Sequence s is tokens `offsets[s]` to `offsets[s + 1]`, of finite torch tensors."""
    _, heads, dim = q.shape
    out = q.new_empty(q.shape)
    grid = triton.cdiv(max_length, CONFIG["BLOCK_Q"]), heads, len(offsets) - 1
    attention_kernel[grid](*describe_inputs(q, k, v), out, offsets, heads, dim, **CONFIG, **options)
    return out
