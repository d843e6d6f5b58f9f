"""Workloads that a plan should speed up, each beside what an author would write by hand."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from clc_passes.triton import join_pieces, persistent, split_range
from kernels.triton import attention, decode, matmul

from . import peers

HEADS, DIM, GROUP = 8, 128, 16
_FIXED_SPLITS = (1, 2, 4, 8, 16, 32, 64, 128)
_READ_BLOCK = 8192


@dataclass(frozen=True)
class Workload:
    """Each launch returns its result. Of a peer's several forms, the fastest counts."""

    ours: Callable[[], Any]
    peers: dict[str, Sequence[Callable[[], Any]]]
    """The first is the one to match. One that returns None is only a yardstick."""


def _random(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def _offsets(lengths: Sequence[int]) -> Any:
    return torch.tensor([0, *lengths], device="cuda").cumsum(0).int()


def _launch(
    kernel: Any, grid: Any, result: Any, *arguments: Any, **config: Any
) -> Callable[[], Any]:
    def launch() -> Any:
        kernel[grid](*arguments, **config)
        return result

    return launch


@triton.jit
def _sorted_attention(
    q: tl.tensor_descriptor, k: tl.tensor_descriptor, v: tl.tensor_descriptor, out: tl.tensor,
    table: tl.tensor,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    entry = table + 4 * tl.program_id(0)
    token, length, head = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    row = tl.multiple_of(tl.load(entry + 3), BLOCK_Q)
    attention.attend_tile(q, k, v, out, token, length, head, row, HEADS, DIM, BLOCK_Q, BLOCK_KV)


def causal_attention(lengths: Sequence[int], heads: int = HEADS) -> Workload:
    q, k, v, ours, plain, presorted = _random(6, sum(lengths), heads, DIM)
    offsets, config, block = _offsets(lengths), attention.CONFIG, attention.CONFIG["BLOCK_Q"]
    tiles = [
        (token, length, head, row)
        for token, length in zip(offsets.tolist(), lengths, strict=False)
        for head in range(heads)
        for row in range(0, length, block)
    ]
    table = torch.tensor(sorted(tiles, key=lambda it: -it[3]), device="cuda", dtype=torch.int32)
    grid = triton.cdiv(max(lengths), block), heads, len(lengths)
    inputs = attention.describe_inputs(q, k, v)

    def launch(kernel: Any, grid: Any, out: Any, lookup: Any) -> Callable[[], Any]:
        return _launch(kernel, grid, out, *inputs, out, lookup, heads, DIM, **config)

    return Workload(
        launch(attention.attention_kernel, grid, ours, offsets),
        {
            "sorted": [launch(_sorted_attention, (len(tiles),), presorted, table)],
            "plain": [launch(peers.attention_plain, grid, plain, offsets)],
        },
    )


@triton.jit(do_not_specialize=["splits"])
def _decode_part(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, logs: tl.tensor, offsets: tl.tensor,
    splits: tl.tensor, HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr,
    BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    head, part, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rows, columns = (sequence * HEADS + head) * GROUP + tl.arange(0, GROUP), tl.arange(0, DIM)
    queries = tl.load(q + rows[:, None] * DIM + columns[None, :])
    first, end = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    length = tl.cdiv(tl.cdiv(end - first, BLOCK_KV), splits) * BLOCK_KV
    start = first + part * length
    stop = tl.minimum(start + length, end)
    keys, values = k + head * DIM, v + head * DIM
    peak, weight, total = decode.attend_keys(queries, keys, values, start, stop, HEADS, BLOCK_KV)
    weight, places = tl.maximum(weight, 1e-30), rows * splits + part
    tl.store(out + places[:, None] * DIM + columns[None, :], total / weight[:, None])
    tl.store(logs + places, peak + tl.log2(weight))


@triton.jit
def _merge_parts(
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


def decode_attention(lengths: Sequence[int]) -> Workload:
    q, cache = _random(len(lengths), HEADS * GROUP, DIM), _random(2, sum(lengths), HEADS, DIM)
    (k, v), offsets, rows = cache, _offsets(lengths), len(lengths) * HEADS * GROUP

    def fixed(splits: int) -> Callable[[], Any]:
        out, logs = torch.empty_like(q), q.new_empty(rows * splits, dtype=torch.float32)
        parts = logs.new_empty(len(logs), DIM) if splits > 1 else out

        def launch() -> Any:
            _decode_part[HEADS, splits, len(lengths)](
                q, k, v, parts, logs, offsets, splits, HEADS, GROUP, DIM, **decode.CONFIG
            )
            if splits > 1:
                _merge_parts[(rows,)](
                    parts, logs, out, splits, DIM, num_warps=2 + 2 * (splits > 16)
                )
            return out

        return launch

    words = cache.view(torch.int32)
    found = words.new_empty(triton.cdiv(words.numel(), _READ_BLOCK))
    read = _launch(
        _read, (len(found),), None, words, words.numel(), found, _READ_BLOCK, num_warps=8
    )
    return Workload(
        functools.partial(decode.decode, q, k, v, offsets),
        {"best fixed": list(map(fixed, _FIXED_SPLITS)), "plain": [fixed(1)], "read": [read]},
    )


def dense_matmul(m: int, n: int, k: int) -> Workload:
    a, b, c = _random(m, k) * k**-0.5, _random(k, n), _random(m, n)
    operands = *matmul.describe_operands(a, b), c, m, n, k
    whole = _launch(matmul.matmul_kernel, matmul.matmul_grid(m, n), c, *operands, **matmul.CONFIG)
    return Workload(
        functools.partial(matmul.matmul, a, b), {"cuBLAS": [lambda: a @ b], "no split": [whole]}
    )


@persistent
@triton.jit
def _count_odd(offsets: tl.tensor, counts: tl.tensor) -> None:
    tile = tl.program_id(0)
    start, stop = split_range(tl.load(offsets + tile), tl.load(offsets + tile + 1))
    count = 0
    for number in range(start, stop):
        count += number % 2
    tl.store(counts + tile, join_pieces(count))


def ragged_counts(lengths: Sequence[int]) -> Callable[[], Any]:
    """A kernel that is little more than its plan."""
    offsets = _offsets(lengths)
    counts = torch.empty_like(offsets)
    return _launch(_count_odd, (len(lengths),), counts, offsets, counts)
