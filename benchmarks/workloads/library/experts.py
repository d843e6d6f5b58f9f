"""Mixtures of experts. Only the device knows how many tokens each expert has."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from .case import Case, Tensor
from .matmuls import banded_tile
from .tables import offsets, ragged_lengths


@triton.jit
def routed_matmul_kernel(
    x_ptr: tl.tensor, w_ptr: tl.tensor, out_ptr: tl.tensor, gates_ptr: tl.tensor,
    routes_ptr: tl.tensor, tile_experts_ptr: tl.tensor, used_rows_ptr: tl.tensor,
    most_rows: tl.tensor, route_count: tl.tensor, n: tl.tensor, k: tl.tensor,
    x_m_stride: tl.tensor, x_k_stride: tl.tensor,
    w_expert_stride: tl.tensor, w_n_stride: tl.tensor, w_k_stride: tl.tensor,
    out_m_stride: tl.tensor, out_n_stride: tl.tensor,
    CHOICES: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """A route is a token's choice of an expert. They come by expert, padded to whole tiles."""
    row_tile, column_tile = banded_tile(tl.cdiv(most_rows, BLOCK_M), tl.cdiv(n, BLOCK_N), 8)
    if row_tile * BLOCK_M >= tl.load(used_rows_ptr):
        return
    routes = tl.load(routes_ptr + row_tile * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)
    is_real = routes < route_count
    columns = column_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = tl.arange(0, BLOCK_K)
    x_ptrs = x_ptr + (routes // CHOICES)[:, None] * x_m_stride + depths[None, :] * x_k_stride
    w_ptr += tl.load(tile_experts_ptr + row_tile).to(tl.int64) * w_expert_stride
    w_ptrs = w_ptr + depths[:, None] * w_k_stride + (columns % n)[None, :] * w_n_stride
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for first in range(0, k, BLOCK_K):
        x = tl.load(x_ptrs, is_real[:, None] & (depths[None, :] < k - first), 0.0)
        w = tl.load(w_ptrs, depths[:, None] < k - first, 0.0)
        total = tl.dot(x, w, total)
        x_ptrs += BLOCK_K * x_k_stride
        w_ptrs += BLOCK_K * w_k_stride
    total *= tl.load(gates_ptr + routes, is_real, 0.0)[:, None]
    out_ptrs = out_ptr + routes[:, None] * out_m_stride + columns[None, :] * out_n_stride
    tl.store(out_ptrs, total, is_real[:, None] & (columns < n)[None, :])


def _sorted_routes(count: int, experts: int, tile: int) -> tuple[Any, Any, int]:
    """The padded routes and each tile's expert, both sized for the worst case; the rows in use."""
    rng = np.random.default_rng(0)
    chosen = rng.choice(experts, count, p=rng.dirichlet(np.full(experts, 2.0)))
    sizes = np.bincount(chosen, minlength=experts)
    tiles = -(-sizes // tile)
    starts = offsets(tiles * tile)
    routes = np.full((count // tile + experts) * tile, count)
    for expert, size in enumerate(sizes):
        routes[starts[expert] : starts[expert] + size] = np.flatnonzero(chosen == expert)
    tile_experts = np.zeros(len(routes) // tile, int)
    tile_experts[: tiles.sum()] = np.repeat(np.arange(experts), tiles)
    return routes, tile_experts, int(starts[-1])


def routed_matmul(tokens: int = 2048, experts: int = 64, n: int = 2816, k: int = 2048) -> Case:
    choices, tile = 6, 64
    count = tokens * choices
    routes, tile_experts, used_rows = _sorted_routes(count, experts, tile)
    x, w = Tensor((tokens, k), "bf16"), Tensor((experts, n, k), "bf16")
    out, gates = Tensor((count, n), "bf16", "zeros"), Tensor((count,), "fp32", "positive")
    tables = Tensor.of(routes), Tensor.of(tile_experts), Tensor.of([used_rows])
    return Case(
        "routed_matmul",
        routed_matmul_kernel,
        (len(tile_experts) * triton.cdiv(n, 128),),
        (x, w, out, gates, *tables, len(routes), count, n, k, *x.strides, *w.strides, *out.strides),
        {"CHOICES": choices, "BLOCK_M": tile, "BLOCK_N": 128, "BLOCK_K": 64, "num_warps": 4},
    )


@triton.jit
def padded_experts_matmul_kernel(
    x_ptr: tl.tensor, w_ptr: tl.tensor, out_ptr: tl.tensor, counts_ptr: tl.tensor,
    n: tl.tensor, k: tl.tensor, x_expert_stride: tl.tensor, x_m_stride: tl.tensor,
    w_expert_stride: tl.tensor, w_n_stride: tl.tensor,
    out_expert_stride: tl.tensor, out_m_stride: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Each expert has room for every token, and the grid covers all of that room."""
    expert = tl.program_id(2).to(tl.int64)
    count = tl.load(counts_ptr + expert)
    if tl.program_id(1) * BLOCK_M >= count:
        return
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    depths = tl.arange(0, BLOCK_K)
    x_ptrs = x_ptr + expert * x_expert_stride + rows * x_m_stride + depths[None, :]
    w_ptrs = w_ptr + expert * w_expert_stride + columns * w_n_stride + depths[:, None]
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for first in range(0, k, BLOCK_K):
        x = tl.load(x_ptrs + first, (rows < count) & (depths[None, :] < k - first), 0.0)
        w = tl.load(w_ptrs + first, (columns < n) & (depths[:, None] < k - first), 0.0)
        total = tl.dot(x, w, total)
    out_ptrs = out_ptr + expert * out_expert_stride + rows * out_m_stride + columns
    tl.store(out_ptrs, total, (rows < count) & (columns < n))


def padded_experts_matmul(
    experts: int = 16, room: int = 8192, n: int = 2048, k: int = 1024, median: int = 32
) -> Case:
    x, w = Tensor((experts, room, k), "bf16"), Tensor((experts, n, k), "bf16")
    out = Tensor((experts, room, n), "bf16", "zeros")
    counts = Tensor.of(ragged_lengths(experts, median, room))
    return Case(
        "padded_experts_matmul",
        padded_experts_matmul_kernel,
        (triton.cdiv(n, 64), triton.cdiv(room, 64), experts),
        (x, w, out, counts, n, k, *x.strides[:2], *w.strides[:2], *out.strides[:2]),
        {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 64, "num_warps": 4, "num_stages": 3},
        is_launch_bound=True,
    )


@triton.jit
def combine_experts_kernel(
    results_ptr: tl.tensor, rows_ptr: tl.tensor, gates_ptr: tl.tensor, out_ptr: tl.tensor,
    results_stride: tl.tensor, out_stride: tl.tensor, choices: tl.tensor, width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for choice in range(choices):
        row = tl.load(rows_ptr + token * choices + choice).to(tl.int64)
        if row >= 0:  # else the expert is on another GPU
            result = tl.load(results_ptr + row * results_stride + columns, columns < width, 0.0)
            total += tl.load(gates_ptr + token * choices + choice) * result.to(tl.float32)
    tl.store(out_ptr + token * out_stride + columns, total, columns < width)


def combine_experts(tokens: int = 4096, choices: int = 8, width: int = 7168) -> Case:
    count = tokens * choices

    def draw_rows(rng: np.random.Generator) -> Any:
        return np.where(rng.random(count) < 0.5, -1, rng.permutation(count))

    results, out = Tensor((count, width), "bf16"), Tensor((tokens, width), "bf16", "zeros")
    rows, gates = Tensor((count,), "i32", draw_rows), Tensor((count,), "fp32", "positive")
    return Case(
        "combine_experts",
        combine_experts_kernel,
        (tokens, triton.cdiv(width, 1024)),
        (results, rows, gates, out, width, width, choices, width),
        {"BLOCK": 1024, "num_warps": 4},
        is_held_back=True,
    )


CASES = routed_matmul(), padded_experts_matmul(), combine_experts()
