"""Thin matmuls beside split-K with atomics, and those with partial waves beside cuBLAS."""

import functools

import torch
import triton
import triton.language as tl

from clc_passes.triton import persistent
from kernels.triton import matmul

from .case import Case, Launch, halves, launch_of

_BLOCK_N, _BLOCK_K = 64, 128
_FIXED_SPLITS = (2, 4, 8, 16)


@triton.jit(do_not_specialize=["m"])
def _thin(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    part: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    BY_HAND: tl.constexpr,
) -> None:  # fmt: skip
    """`b` has a row for each column of the product. By hand, each `part` of k has its programs."""
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    first = tl.program_id(2) * part if BY_HAND else 0
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for depth in range(first, first + part, BLOCK_K):
        depths = depth + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * k + depths[None, :], rows < m, 0.0)
        total = tl.dot(left, tl.load(b + columns * k + depths[:, None]), total)
    if BY_HAND:
        tl.atomic_add(c + rows * n + columns, total.to(tl.float16), rows < m, sem="relaxed")
    else:
        tl.store(c + rows * n + columns, total, rows < m)


_split = persistent(_thin, split=True)


def thin(m: int, n: int, k: int) -> Case:
    a, b, rows = halves(m, k) * k**-0.5, halves(n, k), 16 if m <= 16 else 64

    def form(kernel: triton.JITFunction, splits: int) -> Launch:
        c, grid = a.new_empty(m, n), (n // _BLOCK_N, triton.cdiv(m, rows), splits)
        sizes = m, n, k, k // splits, rows, _BLOCK_N, _BLOCK_K
        launch = launch_of(kernel, grid, c, a, b, c, *sizes, splits > 1, num_stages=4)

        def from_zero() -> torch.Tensor:
            c.zero_()
            return launch()

        return from_zero if splits > 1 else launch

    by_hand = [form(_thin, it) for it in (1, *_FIXED_SPLITS)]
    return Case({"ours": [form(_split, 1)], "unsplit": by_hand[:1], "split-K": by_hand})


def partial_waves(m: int, n: int, k: int) -> Case:
    a, b, c = halves(m, k) * k**-0.5, halves(k, n), halves(m, n)
    operands = *matmul.describe_operands(a, b), c, m, n, k
    whole = launch_of(matmul.matmul_kernel, matmul.matmul_grid(m, n), c, *operands, **matmul.CONFIG)
    ours = functools.partial(matmul.matmul, a, b)
    return Case({"ours": [ours], "unsplit": [whole], "cuBLAS": [lambda: a @ b]})
