"""C = A @ B, for row-major matrices. The decorator also orders the tiles for the L2 cache."""

from typing import Any

import triton
import triton.language as tl

from clc_passes.triton import persistent

CONFIG = {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64, "num_warps": 8, "num_stages": 3}
SWIZZLE = 8


@triton.jit
def multiply_tile(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    first_row: tl.tensor, first_column: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    rows = first_row + tl.arange(0, BLOCK_M)[:, None]
    columns = first_column + tl.arange(0, BLOCK_N)[None, :]
    depths = tl.arange(0, BLOCK_K)
    a_block = a + tl.minimum(rows, m - 1) * k + depths[None, :]
    b_block = b + depths[:, None] * n + columns % n
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for done in range(0, k, BLOCK_K):
        left = tl.load(a_block, depths[None, :] < k - done, other=0)
        right = tl.load(b_block, depths[:, None] < k - done, other=0)
        total = tl.dot(left, right, total)
        a_block += BLOCK_K
        b_block += BLOCK_K * n
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


@persistent(swizzle=SWIZZLE)
@triton.jit
def matmul_kernel(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    first_row, first_column = tl.program_id(1) * BLOCK_M, tl.program_id(0) * BLOCK_N
    multiply_tile(a, b, c, m, n, k, first_row, first_column, BLOCK_M, BLOCK_N, BLOCK_K)


def matmul_grid(m: int, n: int) -> tuple[int, int]:
    return triton.cdiv(n, CONFIG["BLOCK_N"]), triton.cdiv(m, CONFIG["BLOCK_M"])


def matmul(a: Any, b: Any, **options: Any) -> Any:
    """For contiguous torch tensors of fewer than 2^31 elements."""
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    matmul_kernel[matmul_grid(m, n)](a, b, c, m, n, k, **CONFIG | options)
    return c
