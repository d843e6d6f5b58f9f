"""What a Triton user writes without `persistent`: plain grids, and loops with a fixed stride.

They share their tiles' code with kernels/triton, so only the schedule differs.
"""

import triton
import triton.language as tl

from kernels.triton.attention import attend_tile, attention_kernel
from kernels.triton.column_sums import load_rows
from kernels.triton.grouped_gemm import find_group
from kernels.triton.matmul import SWIZZLE, multiply_tile

_GROUP_ROWS = tl.constexpr(SWIZZLE)

attention_plain = triton.jit(attention_kernel.fn)

# fmt: off


@triton.jit
def _add_tile(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, size: tl.tensor, tile: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    places = tile * BLOCK + tl.arange(0, BLOCK)
    mask = places < size
    tl.store(out + places, tl.load(x + places, mask) + tl.load(y + places, mask), mask)


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    _add_tile(x, y, out, size, tl.program_id(0), BLOCK)


@triton.jit
def add_static(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> None:
    for tile in range(tl.program_id(0), tl.cdiv(size, BLOCK), tl.num_programs(0)):
        _add_tile(x, y, out, size, tile, BLOCK)


@triton.jit
def _swizzled_block() -> tuple[tl.tensor, tl.tensor]:
    return tl.swizzle2d(
        tl.program_id(1), tl.program_id(0), tl.num_programs(1), tl.num_programs(0), _GROUP_ROWS
    )


@triton.jit
def matmul_plain(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:
    row, column = _swizzled_block()
    multiply_tile(a, b, c, m, n, k, row * BLOCK_M, column * BLOCK_N, 0, BLOCK_M, BLOCK_N, BLOCK_K)


@triton.jit
def matmul_static(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, FLATTEN: tl.constexpr,
) -> None:
    height, width = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    for tile in tl.range(tl.program_id(0), height * width, tl.num_programs(0), flatten=FLATTEN):
        row, column = tl.swizzle2d(tile // width, tile % width, height, width, _GROUP_ROWS)
        row, column = row * BLOCK_M, column * BLOCK_N
        multiply_tile(a, b, c, m, n, k, row, column, 0, BLOCK_M, BLOCK_N, BLOCK_K)


@triton.jit
def _grouped_tile(
    row: tl.tensor, column: tl.tensor,
    x: tl.tensor_descriptor, weights: tl.tensor_descriptor, y: tl.tensor,
    offsets: tl.tensor, n: tl.tensor, k: tl.tensor,
    GROUPS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:
    group, first, end = find_group(offsets, row, GROUPS, BLOCK_M)
    if first < end:
        column *= BLOCK_N
        multiply_tile(x, weights, y, end, n, k, first, column, group * k, BLOCK_M, BLOCK_N, BLOCK_K)


@triton.jit
def grouped_plain(
    x: tl.tensor_descriptor, weights: tl.tensor_descriptor, y: tl.tensor,
    offsets: tl.tensor, n: tl.tensor, k: tl.tensor,
    GROUPS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:
    row, column = _swizzled_block()
    _grouped_tile(row, column, x, weights, y, offsets, n, k, GROUPS, BLOCK_M, BLOCK_N, BLOCK_K)


@triton.jit
def grouped_static(
    width: tl.tensor, height: tl.tensor,
    x: tl.tensor_descriptor, weights: tl.tensor_descriptor, y: tl.tensor,
    offsets: tl.tensor, n: tl.tensor, k: tl.tensor,
    GROUPS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:
    for tile in range(tl.program_id(0), height * width, tl.num_programs(0)):
        row, column = tl.swizzle2d(tile // width, tile % width, height, width, _GROUP_ROWS)
        _grouped_tile(row, column, x, weights, y, offsets, n, k, GROUPS, BLOCK_M, BLOCK_N, BLOCK_K)


@triton.jit
def attention_static(
    blocks: tl.tensor, sequences: tl.tensor,
    q: tl.tensor_descriptor, k: tl.tensor_descriptor, v: tl.tensor_descriptor, out: tl.tensor,
    offsets: tl.tensor,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> None:
    for tile in range(tl.program_id(0), blocks * HEADS * sequences, tl.num_programs(0)):
        sequence, head = tile // blocks // HEADS, tile // blocks % HEADS
        token = tl.load(offsets + sequence)
        length = tl.load(offsets + sequence + 1) - token
        row = (blocks - 1 - tile % blocks) * BLOCK_Q
        if row < length:
            attend_tile(q, k, v, out, token, length, head, row, HEADS, DIM, BLOCK_Q, BLOCK_KV)


@triton.jit
def column_sums_plain(
    x: tl.tensor, sums: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> None:
    total = tl.sum(load_rows(x, count, tl.program_id(0), WIDTH, ROWS), 0)
    tl.atomic_add(sums + tl.arange(0, WIDTH), total, sem="relaxed")


@triton.jit
def column_sums_static(
    x: tl.tensor, sums: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> None:
    total = tl.zeros([ROWS, WIDTH], tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(count, ROWS), tl.num_programs(0)):
        total += load_rows(x, count, tile, WIDTH, ROWS)
    tl.atomic_add(sums + tl.arange(0, WIDTH), tl.sum(total, 0), sem="relaxed")
