"""Dense matmuls through pointers, in 16, 8 and 4 bits."""

import triton
import triton.language as tl

from .case import Case, Tensor


@triton.jit
def banded_tile(row_tiles: tl.tensor, column_tiles: tl.tensor, BAND: tl.constexpr) -> tl.tuple:
    """Walks down bands of rows, so that neighbouring blocks share operands in the L2 cache."""
    band = tl.program_id(0) // (BAND * column_tiles)
    within = tl.program_id(0) % (BAND * column_tiles)
    height = tl.minimum(row_tiles - band * BAND, BAND)
    return band * BAND + within % height, within // height


@triton.jit
def matmul_kernel(
    a_ptr: tl.tensor, b_ptr: tl.tensor, c_ptr: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_m_stride: tl.tensor, a_k_stride: tl.tensor, b_k_stride: tl.tensor, b_n_stride: tl.tensor,
    c_m_stride: tl.tensor, c_n_stride: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    row_tile, column_tile = banded_tile(tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N), 8)
    rows = row_tile * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = column_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + (rows % m)[:, None] * a_m_stride + depths[None, :] * a_k_stride
    b_ptrs = b_ptr + depths[:, None] * b_k_stride + (columns % n)[None, :] * b_n_stride
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for first in range(0, k, BLOCK_K):
        a = tl.load(a_ptrs, depths[None, :] < k - first, 0.0)
        b = tl.load(b_ptrs, depths[:, None] < k - first, 0.0)
        total = tl.dot(a, b, total)
        a_ptrs += BLOCK_K * a_k_stride
        b_ptrs += BLOCK_K * b_k_stride
    c_ptrs = c_ptr + rows[:, None] * c_m_stride + columns[None, :] * c_n_stride
    tl.store(c_ptrs, total, (rows < m)[:, None] & (columns < n)[None, :])


def matmul(m: int = 8192, n: int = 8192, k: int = 8192) -> Case:
    a, b, c = Tensor((m, k), "fp16"), Tensor((k, n), "fp16"), Tensor((m, n), "fp16", "zeros")
    return Case(
        "matmul",
        matmul_kernel,
        (triton.cdiv(m, 128) * triton.cdiv(n, 256),),
        (a, b, c, m, n, k, *a.strides, *b.strides, *c.strides),
        {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64, "num_warps": 8, "num_stages": 3},
    )


@triton.jit
def fp8_matmul_kernel(
    a_ptr: tl.tensor, b_ptr: tl.tensor, c_ptr: tl.tensor,
    a_scales_ptr: tl.tensor, b_scales_ptr: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_m_stride: tl.tensor, a_k_stride: tl.tensor, b_n_stride: tl.tensor, b_k_stride: tl.tensor,
    c_m_stride: tl.tensor, c_n_stride: tl.tensor,
    a_scales_m_stride: tl.tensor, a_scales_k_stride: tl.tensor,
    b_scales_n_stride: tl.tensor, b_scales_k_stride: tl.tensor,
    GROUP: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    """A has a scale for each GROUP of a row, and B for each GROUP x GROUP square."""
    row_tile, column_tile = banded_tile(tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N), 16)
    rows = row_tile * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = column_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = tl.arange(0, GROUP)
    a_ptrs = a_ptr + (rows % m)[:, None] * a_m_stride + depths[None, :] * a_k_stride
    b_ptrs = b_ptr + depths[:, None] * b_k_stride + (columns % n)[None, :] * b_n_stride
    a_scales_ptrs = a_scales_ptr + rows % m * a_scales_m_stride
    b_scales_ptrs = b_scales_ptr + columns % n // GROUP * b_scales_n_stride
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for group in range(tl.cdiv(k, GROUP)):
        a = tl.load(a_ptrs, depths[None, :] < k - group * GROUP, 0.0)
        b = tl.load(b_ptrs, depths[:, None] < k - group * GROUP, 0.0)
        a_scales = tl.load(a_scales_ptrs + group * a_scales_k_stride)
        b_scales = tl.load(b_scales_ptrs + group * b_scales_k_stride)
        total += tl.dot(a, b) * a_scales[:, None] * b_scales[None, :]
        a_ptrs += GROUP * a_k_stride
        b_ptrs += GROUP * b_k_stride
    c_ptrs = c_ptr + rows[:, None] * c_m_stride + columns[None, :] * c_n_stride
    tl.store(c_ptrs, total, (rows < m)[:, None] & (columns < n)[None, :])


def fp8_matmul(m: int = 4096, n: int = 4096, k: int = 7168) -> Case:
    a, b, c = Tensor((m, k), "fp8e4nv"), Tensor((n, k), "fp8e4nv"), Tensor((m, n), "bf16", "zeros")
    a_scales = Tensor((m, triton.cdiv(k, 128)), "fp32", "positive")
    b_scales = Tensor((triton.cdiv(n, 128), triton.cdiv(k, 128)), "fp32", "positive")
    tensors = a, b, c, a_scales, b_scales
    return Case(
        "fp8_matmul",
        fp8_matmul_kernel,
        (triton.cdiv(m, 64) * triton.cdiv(n, 128),),
        (*tensors, m, n, k, *(stride for tensor in tensors for stride in tensor.strides)),
        {"GROUP": 128, "BLOCK_M": 64, "BLOCK_N": 128, "num_warps": 4, "num_stages": 3},
    )


@triton.jit
def int4_matmul_kernel(
    a_ptr: tl.tensor, packed_ptr: tl.tensor, scales_ptr: tl.tensor, c_ptr: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_stride: tl.tensor, packed_stride: tl.tensor, scales_stride: tl.tensor, c_stride: tl.tensor,
    GROUP: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """A word holds eight weights of a column. Blocks along z share the depth, and add up."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    shifts = (tl.arange(0, BLOCK_K) % 8 * 4)[:, None]
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for first in range(tl.program_id(2) * BLOCK_K, k, tl.num_programs(2) * BLOCK_K):
        depths = first + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + rows * a_stride + depths[None, :], rows < m, 0.0)
        words = tl.load(packed_ptr + depths[:, None] // 8 * packed_stride + columns, columns < n, 0)
        scales = tl.load(scales_ptr + first // GROUP * scales_stride + columns, columns < n, 0.0)
        total = tl.dot(a, (((words >> shifts) & 15) - 8).to(a.dtype) * scales, total)
    tl.atomic_add(c_ptr + rows * c_stride + columns, total, (rows < m) & (columns < n), "relaxed")


def int4_matmul(m: int = 32, n: int = 14336, k: int = 4096) -> Case:
    """128 divides `k`."""
    a, c = Tensor((m, k), "fp16"), Tensor((m, n), "fp32", "zeros")
    packed, scales = Tensor((k // 8, n), "i32"), Tensor((k // 128, n), "fp16", "positive")
    return Case(
        "int4_matmul",
        int4_matmul_kernel,
        (triton.cdiv(m, 32), triton.cdiv(n, 64), 8),
        (a, packed, scales, c, m, n, k, k, n, n, n),
        {"GROUP": 128, "BLOCK_M": 32, "BLOCK_N": 64, "BLOCK_K": 64, "num_warps": 4},
        is_held_back=True,
        is_exact=False,
    )


CASES = matmul(), fp8_matmul(), int4_matmul()
