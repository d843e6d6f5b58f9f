"""The GEMM of a mixture-of-experts layer: each group of rows has a weight matrix of its own.

Only the GPU knows the groups' sizes. So the grid is an upper bound, and the spare tiles return.
"""

from typing import Any

import triton
import triton.language as tl

from clc_passes.triton import persistent

from .matmul import CONFIG, SWIZZLE, describe_operands, multiply_tile


@triton.jit
def find_group(
    offsets: tl.tensor, row_tile: tl.tensor, GROUPS: tl.constexpr, BLOCK_M: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The tile's group, its first row and the group's end. A spare tile has no rows."""
    groups = tl.arange(0, triton.next_power_of_2(GROUPS))
    starts = tl.load(offsets + groups, groups < GROUPS, other=0)
    ends = tl.load(offsets + groups + 1, groups < GROUPS, other=0)
    counts = tl.cdiv(ends - starts, BLOCK_M)
    in_group = row_tile - (tl.cumsum(counts, 0) - counts)
    is_own = (in_group >= 0) & (in_group < counts)
    first_row = tl.sum(tl.where(is_own, starts + in_group * BLOCK_M, 0))
    return tl.sum(tl.where(is_own, groups, 0)), first_row, tl.sum(tl.where(is_own, ends, 0))


@persistent(swizzle=SWIZZLE)
@triton.jit
def grouped_gemm_kernel(
    x: tl.tensor_descriptor, weights: tl.tensor_descriptor, y: tl.tensor,
    offsets: tl.tensor, n: tl.tensor, k: tl.tensor,
    GROUPS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    group, row, end = find_group(offsets, tl.program_id(1), GROUPS, BLOCK_M)
    if row >= end:
        return
    column = tl.program_id(0) * BLOCK_N
    multiply_tile(x, weights, y, end, n, k, row, column, group * k, BLOCK_M, BLOCK_N, BLOCK_K)


def grouped_gemm_grid(rows: int, n: int, groups: int) -> tuple[int, int]:
    return triton.cdiv(n, CONFIG["BLOCK_N"]), rows // CONFIG["BLOCK_M"] + groups


def grouped_gemm(x: Any, weights: Any, offsets: Any, **options: Any) -> Any:
    """`x[offsets[g]:offsets[g + 1]] @ weights[g]` for each g, for finite torch tensors."""
    groups, k, n = weights.shape
    y = x.new_empty(len(x), n)
    grid = grouped_gemm_grid(len(x), n, groups)
    operands = describe_operands(x, weights.flatten(0, 1))
    grouped_gemm_kernel[grid](*operands, y, offsets, n, k, groups, **CONFIG, **options)
    return y
