"""Decode attention: one new query for each sequence, over all of that sequence's keys.

A tile is one key head of one sequence, with the query heads that share it. Lengths differ widely,
so `split=True` lets the library cut the long loops. It derives how their pieces are joined.
"""

from typing import Any

import triton
import triton.language as tl

from clc_passes.triton import persistent

CONFIG = {"BLOCK_KV": 64, "num_warps": 4, "num_stages": 3}
_LOG2_E = tl.constexpr(1.4426950408889634)
_LEAST_ROWS = 16


@persistent(split=True)
@triton.jit
def decode_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, offsets: tl.tensor,
    KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, ROWS: tl.constexpr, DIM: tl.constexpr,
    BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    head, sequence = tl.program_id(0), tl.program_id(1)
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, DIM)[None, :]
    own = ((sequence * KEY_HEADS + head) * GROUP + rows) * DIM + columns
    queries = tl.load(q + own, rows < GROUP, 0.0)
    start, stop = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    weight, total = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, DIM], tl.float32)
    for first in range(start, stop, BLOCK_KV):
        tokens = first + tl.arange(0, BLOCK_KV)
        places = (tokens[:, None].to(tl.int64) * KEY_HEADS + head) * DIM + columns
        keys = tl.load(k + places, tokens[:, None] < stop, 0.0)
        values = tl.load(v + places, tokens[:, None] < stop, 0.0)
        scores = tl.dot(queries, keys.T) * (_LOG2_E / DIM**0.5)
        scores = tl.where(tokens[None, :] < stop, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        odds, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(odds, 1)
        total = tl.dot(odds.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    result = total / tl.maximum(weight, 1e-30)[:, None]
    tl.store(out + own, result.to(out.dtype.element_ty), rows < GROUP)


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
