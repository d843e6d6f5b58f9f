"""Decode attention, beside the same loop with a fixed number of splits and a second kernel."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from clc_passes.triton import persistent

from .case import Case, Launch, halves, launch_of, offsets_of

HEADS, DIM, GROUP = 8, 128, 16
CONFIG = {"BLOCK": 64, "num_warps": 4, "num_stages": 3}
_FIXED_SPLITS = (2, 4, 8, 16, 32, 64)
_READ_BLOCK = 8192


@triton.jit
def _attend(
    queries: tl.tensor, k: tl.tensor, v: tl.tensor, start: tl.tensor, stop: tl.tensor,
    HEADS: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    GROUP: tl.constexpr = queries.shape[0]
    DIM: tl.constexpr = queries.shape[1]
    peak = tl.full([GROUP], -1e30, tl.float32)
    weight, total = tl.zeros([GROUP], tl.float32), tl.zeros([GROUP, DIM], tl.float32)
    for first in range(start, stop, BLOCK):
        tokens = first + tl.arange(0, BLOCK)
        places = tokens[:, None].to(tl.int64) * (HEADS * DIM) + tl.arange(0, DIM)[None, :]
        keys = tl.load(k + places, tokens[:, None] < stop, 0.0)
        values = tl.load(v + places, tokens[:, None] < stop, 0.0)
        scores = tl.where(tokens[None, :] < stop, tl.dot(queries, keys.T) * 0.1275, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        odds, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(odds, 1)
        total = tl.dot(odds.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    return peak, tl.maximum(weight, 1e-30), total


@triton.jit
def whole(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, offsets: tl.tensor,
    HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    head, sequence = tl.program_id(0), tl.program_id(1)
    rows = (sequence * HEADS + head) * GROUP + tl.arange(0, GROUP)
    places = rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    start, stop = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    keys, values = k + head * DIM, v + head * DIM
    _, weight, total = _attend(tl.load(q + places), keys, values, start, stop, HEADS, BLOCK)
    tl.store(out + places, total / weight[:, None])


@triton.jit(do_not_specialize=["splits"])
def _part(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, logs: tl.tensor, offsets: tl.tensor,
    splits: tl.tensor, HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    head, part, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rows, columns = (sequence * HEADS + head) * GROUP + tl.arange(0, GROUP), tl.arange(0, DIM)
    queries = tl.load(q + rows[:, None] * DIM + columns[None, :])
    first, end = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    length = tl.cdiv(tl.cdiv(end - first, BLOCK), splits) * BLOCK
    start = first + part * length
    stop, keys, values = tl.minimum(start + length, end), k + head * DIM, v + head * DIM
    peak, weight, total = _attend(queries, keys, values, start, stop, HEADS, BLOCK)
    places = rows * splits + part
    tl.store(out + places[:, None] * DIM + columns[None, :], total / weight[:, None])
    tl.store(logs + places, peak + tl.log2(weight))


@triton.jit
def _merge(
    parts: tl.tensor, logs: tl.tensor, out: tl.tensor, SPLITS: tl.constexpr, DIM: tl.constexpr
) -> None:
    places, columns = tl.program_id(0) * SPLITS + tl.arange(0, SPLITS), tl.arange(0, DIM)
    own = tl.load(logs + places)
    values = tl.load(parts + places[:, None] * DIM + columns[None, :])
    weights = tl.exp2(own - tl.max(own))
    merged = tl.sum(values * weights[:, None], 0) / tl.sum(weights)
    tl.store(out + tl.program_id(0) * DIM + columns, merged)


@triton.jit
def _read(words: tl.tensor, count: tl.tensor, found: tl.tensor, BLOCK: tl.constexpr) -> None:
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(found + tl.program_id(0), tl.max(tl.load(words + places, places < count, 0)))


split = persistent(whole, split=True)
invariant = persistent(whole, split=True, batch_invariant=True)


def case(lengths: Sequence[int]) -> Case:
    q, cache = halves(len(lengths), HEADS * GROUP, DIM), halves(2, sum(lengths), HEADS, DIM)
    (k, v), offsets, rows = cache, offsets_of(lengths), len(lengths) * HEADS * GROUP

    def one_kernel(kernel: triton.JITFunction) -> list[Launch]:
        out, grid = torch.empty_like(q), (HEADS, len(lengths))
        return [launch_of(kernel, grid, out, q, k, v, out, offsets, HEADS, GROUP, DIM, **CONFIG)]

    def fixed(splits: int) -> Launch:
        out, logs = torch.empty_like(q), q.new_empty(rows * splits, dtype=torch.float32)
        parts, grid = logs.new_empty(len(logs), DIM), (HEADS, splits, len(lengths))

        def launch() -> torch.Tensor:
            _part[grid](q, k, v, parts, logs, offsets, splits, HEADS, GROUP, DIM, **CONFIG)
            _merge[(rows,)](parts, logs, out, splits, DIM, num_warps=2 + 2 * (splits > 16))
            return out

        return launch

    words = cache.view(torch.int32)
    found = words.new_empty(triton.cdiv(words.numel(), _READ_BLOCK))
    read = launch_of(
        _read, (len(found),), None, words, words.numel(), found, _READ_BLOCK, num_warps=8
    )
    forms = {
        "ours": one_kernel(split),
        "unsplit": one_kernel(whole),
        "best fixed": [*one_kernel(whole), *map(fixed, _FIXED_SPLITS)],
        "read": [read],
        "invariant": one_kernel(invariant),
    }
    return Case(forms, [offsets])
