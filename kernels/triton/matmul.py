"""C = A @ B, for row-major matrices. The decorator also orders the tiles for the L2 cache.

Where the tiles do not fill whole waves, the last ones are cut along K, so that no SM stays idle.
"""

import functools
from typing import Any

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from clc_passes.triton import join_pieces, persistent, split_range

CONFIG = {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64, "num_warps": 8, "num_stages": 4}
SWIZZLE = 8
_TUNED_SIZES = (
    (128, 256, 64, 8, 4), (256, 128, 64, 8, 4), (128, 128, 128, 8, 3), (128, 128, 64, 4, 3),
    (128, 128, 64, 8, 6), (64, 128, 128, 4, 4),
)  # fmt: skip


@triton.jit
def multiply_tile(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    first_row: tl.tensor, first_column: tl.tensor, first_row_of_b: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    SPLIT: tl.constexpr = False,
) -> None:  # fmt: skip
    start, stop = split_range(0, k, BLOCK_K) if SPLIT else (0, k)
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for depth in range(start, stop, BLOCK_K):
        left, right = a.load([first_row, depth]), b.load([first_row_of_b + depth, first_column])
        total = tl.dot(left, right, total)
    if SPLIT:
        total = join_pieces(total)
    rows = first_row + tl.arange(0, BLOCK_M)[:, None]
    columns = first_column + tl.arange(0, BLOCK_N)[None, :]
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


@persistent(swizzle=SWIZZLE)
@triton.jit
def matmul_kernel(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    SPLIT: tl.constexpr = False,
) -> None:  # fmt: skip
    row, column = tl.program_id(1) * BLOCK_M, tl.program_id(0) * BLOCK_N
    multiply_tile(a, b, c, m, n, k, row, column, 0, BLOCK_M, BLOCK_N, BLOCK_K, SPLIT)


def describe_operands(a: Any, b: Any) -> tuple[TensorDescriptor, TensorDescriptor]:
    return (
        TensorDescriptor.from_tensor(a, [CONFIG["BLOCK_M"], CONFIG["BLOCK_K"]]),
        TensorDescriptor.from_tensor(b, [CONFIG["BLOCK_K"], CONFIG["BLOCK_N"]]),
    )


def matmul_grid(m: int, n: int, config: dict[str, int] = CONFIG) -> tuple[int, int]:
    return triton.cdiv(n, config["BLOCK_N"]), triton.cdiv(m, config["BLOCK_M"])


def _fit_descriptors(given: dict[str, Any]) -> None:
    given["a"].block_shape = [given["BLOCK_M"], given["BLOCK_K"]]
    given["b"].block_shape = [given["BLOCK_K"], given["BLOCK_N"]]


CONFIGS = [
    triton.Config(
        {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, warps, stages, pre_hook=_fit_descriptors
    )
    for m, n, k, warps, stages in _TUNED_SIZES
]
tuned_matmul_kernel = triton.autotune(CONFIGS, key=["m", "n", "k"])(matmul_kernel)


def matmul(a: Any, b: Any, **options: Any) -> Any:
    """For torch matrices of under 2^31 elements, whose rows are a multiple of 16 bytes.

    The tile size is tuned for each shape, unless there are `options` for the loop.
    """
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    arguments = *describe_operands(a, b), c, m, n, k
    if not options:
        tuned_matmul_kernel[functools.partial(matmul_grid, m, n)](*arguments, SPLIT=True)
        return c
    # A flattened loop keeps its buffers while it stores a tile, so it has room for fewer.
    config = CONFIG | ({"num_stages": 3} if options.get("flatten") else {"SPLIT": True})
    matmul_kernel[matmul_grid(m, n)](*arguments, **config, **options)
    return c
