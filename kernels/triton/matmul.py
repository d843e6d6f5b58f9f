"""C = A @ B, for row-major matrices. The decorator also orders the tiles for the L2 cache."""

from typing import Any

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from clc_passes.triton import persistent

CONFIG = {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64, "num_warps": 8, "num_stages": 4}
SWIZZLE = 8


@triton.jit
def multiply_tile(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    first_row: tl.tensor, first_column: tl.tensor, first_row_of_b: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for depth in range(0, k, BLOCK_K):
        left, right = a.load([first_row, depth]), b.load([first_row_of_b + depth, first_column])
        total = tl.dot(left, right, total)
    rows = first_row + tl.arange(0, BLOCK_M)[:, None]
    columns = first_column + tl.arange(0, BLOCK_N)[None, :]
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


@persistent(swizzle=SWIZZLE)
@triton.jit
def matmul_kernel(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    first_row, first_column = tl.program_id(1) * BLOCK_M, tl.program_id(0) * BLOCK_N
    multiply_tile(a, b, c, m, n, k, first_row, first_column, 0, BLOCK_M, BLOCK_N, BLOCK_K)


def describe_operands(a: Any, b: Any) -> tuple[TensorDescriptor, TensorDescriptor]:
    return (
        TensorDescriptor.from_tensor(a, [CONFIG["BLOCK_M"], CONFIG["BLOCK_K"]]),
        TensorDescriptor.from_tensor(b, [CONFIG["BLOCK_K"], CONFIG["BLOCK_N"]]),
    )


def matmul_grid(m: int, n: int) -> tuple[int, int]:
    return triton.cdiv(n, CONFIG["BLOCK_N"]), triton.cdiv(m, CONFIG["BLOCK_M"])


def matmul(a: Any, b: Any, **options: Any) -> Any:
    """For torch matrices of under 2^31 elements, whose rows are a multiple of 16 bytes."""
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    # A flattened loop keeps its buffers while it stores a tile, so it has room for fewer.
    config = CONFIG | {"num_stages": 3} if options.get("flatten") else CONFIG
    matmul_kernel[matmul_grid(m, n)](*describe_operands(a, b), c, m, n, k, **config, **options)
    return c
