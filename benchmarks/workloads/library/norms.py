"""RMS and layer norms, and their backward passes."""

import triton
import triton.language as tl

from .case import Case, Tensor

EPSILON = 1e-6


@triton.jit
def rms_norm_kernel(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, y_ptr: tl.tensor, rstd_ptr: tl.tensor,
    x_stride: tl.tensor, y_stride: tl.tensor, width: tl.tensor, epsilon: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    x = tl.load(x_ptr + row * x_stride + columns, mask, 0.0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, mask, 0.0)
    rstd = tl.rsqrt(tl.sum(x * x) / width + epsilon)
    tl.store(rstd_ptr + row, rstd)
    tl.store(y_ptr + row * y_stride + columns, x * rstd * weight, mask)


def rms_norm(rows: int = 16384, width: int = 4096) -> Case:
    x, weight = Tensor((rows, width), "bf16"), Tensor((width,), "bf16")
    rstd = Tensor((rows,), "fp32", "zeros")
    arguments = x, weight, x.zeros(), rstd, width, width, width, EPSILON
    meta = {"BLOCK": triton.next_power_of_2(width), "num_warps": 8}
    return Case("rms_norm", rms_norm_kernel, (rows,), arguments, meta)


@triton.jit
def rms_norm_backward_kernel(
    dy_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, rstd_ptr: tl.tensor,
    dx_ptr: tl.tensor, partial_ptr: tl.tensor,
    dy_stride: tl.tensor, x_stride: tl.tensor, dx_stride: tl.tensor, partial_stride: tl.tensor,
    rows: tl.tensor, width: tl.tensor, band_rows: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    band = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    weight = tl.load(weight_ptr + columns, mask, 0.0).to(tl.float32)
    dweight = tl.zeros([BLOCK], tl.float32)
    for row in range(band * band_rows, tl.minimum((band + 1) * band_rows, rows)):
        rstd = tl.load(rstd_ptr + row)
        dy = tl.load(dy_ptr + row * dy_stride + columns, mask, 0.0).to(tl.float32)
        unit = tl.load(x_ptr + row * x_stride + columns, mask, 0.0).to(tl.float32) * rstd
        dunit = dy * weight
        along = tl.sum(dunit * unit) / width
        tl.store(dx_ptr + row * dx_stride + columns, (dunit - unit * along) * rstd, mask)
        dweight += dy * unit
    tl.store(partial_ptr + band * partial_stride + columns, dweight, mask)


def rms_norm_backward(rows: int = 16384, width: int = 4096, band_rows: int = 16) -> Case:
    bands = triton.cdiv(rows, band_rows)
    x, weight = Tensor((rows, width), "bf16"), Tensor((width,), "bf16")
    rstd, partial = Tensor((rows,), "fp32", "positive"), Tensor((bands, width), "fp32", "zeros")
    arguments = x, x, weight, rstd, x.zeros(), partial, *[width] * 4, rows, width, band_rows
    meta = {"BLOCK": triton.next_power_of_2(width), "num_warps": 8}
    return Case("rms_norm_backward", rms_norm_backward_kernel, (bands,), arguments, meta)


@triton.jit
def layer_norm_kernel(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, bias_ptr: tl.tensor, y_ptr: tl.tensor,
    mean_ptr: tl.tensor, rstd_ptr: tl.tensor, x_stride: tl.tensor, y_stride: tl.tensor,
    width: tl.tensor, epsilon: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    x_ptr += row * x_stride
    y_ptr += row * y_stride
    sums = tl.zeros([BLOCK], tl.float32)
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, width, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns, columns < width, 0.0).to(tl.float32)
        sums += x
        squares += x * x
    mean = tl.sum(sums) / width
    rstd = tl.rsqrt(tl.maximum(tl.sum(squares) / width - mean * mean, 0.0) + epsilon)
    tl.store(mean_ptr + row, mean)
    tl.store(rstd_ptr + row, rstd)
    for first in range(0, width, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        mask = columns < width
        unit = (tl.load(x_ptr + columns, mask, 0.0).to(tl.float32) - mean) * rstd
        weight, bias = tl.load(weight_ptr + columns, mask), tl.load(bias_ptr + columns, mask)
        tl.store(y_ptr + columns, unit * weight + bias, mask)


def layer_norm(rows: int = 4096, width: int = 5120) -> Case:
    x, weight = Tensor((rows, width), "fp16"), Tensor((width,), "fp16")
    statistic = Tensor((rows,), "fp32", "zeros")
    arguments = x, weight, weight, x.zeros(), statistic, statistic, width, width, width, EPSILON
    meta = {"BLOCK": 2048, "num_warps": 8}
    return Case("layer_norm", layer_norm_kernel, (rows,), arguments, meta, is_held_back=True)


@triton.jit
def layer_norm_backward_kernel(
    dy_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, mean_ptr: tl.tensor,
    rstd_ptr: tl.tensor, dx_ptr: tl.tensor, dweight_ptr: tl.tensor, dbias_ptr: tl.tensor,
    dy_stride: tl.tensor, x_stride: tl.tensor, dx_stride: tl.tensor,
    height: tl.tensor, width: tl.tensor,
    COPIES: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    band = tl.program_id(0)
    rows = band * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.arange(0, BLOCK_N)
    in_width = columns < width
    mask = (rows < height) & in_width[None, :]
    mean = tl.load(mean_ptr + rows, rows < height, 0.0)
    rstd = tl.load(rstd_ptr + rows, rows < height, 0.0)
    dy = tl.load(dy_ptr + rows * dy_stride + columns[None, :], mask, 0.0).to(tl.float32)
    x = tl.load(x_ptr + rows * x_stride + columns[None, :], mask, 0.0).to(tl.float32)
    unit = tl.where(mask, (x - mean) * rstd, 0.0)
    dunit = dy * tl.load(weight_ptr + columns, in_width, 0.0)[None, :]
    drift = tl.sum(dunit, 1)[:, None] + unit * tl.sum(dunit * unit, 1)[:, None]
    tl.store(dx_ptr + rows * dx_stride + columns[None, :], (dunit - drift / width) * rstd, mask)
    # Several copies of the sums spread the atomics.
    copy = band % COPIES * width + columns
    tl.atomic_add(dweight_ptr + copy, tl.sum(dy * unit, 0), in_width, sem="relaxed")
    tl.atomic_add(dbias_ptr + copy, tl.sum(dy, 0), in_width, sem="relaxed")


def layer_norm_backward(rows: int = 32768, width: int = 768) -> Case:
    x, weight = Tensor((rows, width), "fp16"), Tensor((width,), "fp16")
    statistic, sums = Tensor((rows,), "fp32", "positive"), Tensor((64, width), "fp32", "zeros")
    return Case(
        "layer_norm_backward",
        layer_norm_backward_kernel,
        (triton.cdiv(rows, 8),),
        (x, x, weight, statistic, statistic, x.zeros(), sums, sums, *[width] * 3, rows, width),
        {"COPIES": 64, "BLOCK_M": 8, "BLOCK_N": triton.next_power_of_2(width), "num_warps": 8},
        is_exact=False,
    )


@triton.jit
def add_rms_norm_kernel(
    x_ptr: tl.tensor, residual_ptr: tl.tensor, weight_ptr: tl.tensor, y_ptr: tl.tensor,
    x_stride: tl.tensor, residual_stride: tl.tensor, y_stride: tl.tensor, epsilon: tl.tensor,
    WIDTH: tl.constexpr, WEIGHT_OFFSET: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < WIDTH
    residual_ptrs = residual_ptr + row * residual_stride + columns
    x = tl.load(x_ptr + row * x_stride + columns, mask, 0.0).to(tl.float32)
    x += tl.load(residual_ptrs, mask, 0.0).to(tl.float32)
    tl.store(residual_ptrs, x, mask)
    weight = tl.load(weight_ptr + columns, mask, 0.0).to(tl.float32) + WEIGHT_OFFSET
    y = x * tl.rsqrt(tl.sum(x * x) / WIDTH + epsilon) * weight
    tl.store(y_ptr + row * y_stride + columns, y, mask)


def add_rms_norm(rows: int = 2048, width: int = 7168) -> Case:
    x = Tensor((rows, width), "bf16")
    arguments = x, x, Tensor((width,), "bf16"), x.zeros(), width, width, width, EPSILON
    block = triton.next_power_of_2(width)
    meta = {"WIDTH": width, "WEIGHT_OFFSET": 1.0, "BLOCK": block, "num_warps": 16}
    return Case("add_rms_norm", add_rms_norm_kernel, (rows,), arguments, meta, is_held_back=True)


@triton.jit
def head_norm_kernel(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, y_ptr: tl.tensor,
    x_stride: tl.tensor, y_stride: tl.tensor, epsilon: tl.tensor, HEAD: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    columns = tl.arange(0, HEAD)
    x = tl.load(x_ptr + row * x_stride + columns).to(tl.float32)
    unit = x / tl.sqrt(tl.sum(x * x) / HEAD + epsilon)
    tl.store(y_ptr + row * y_stride + columns, unit * tl.load(weight_ptr + columns))


def head_norm(rows: int = 524288, head: int = 128) -> Case:
    x = Tensor((rows, head), "bf16")
    arguments = x, Tensor((head,), "bf16"), x.zeros(), head, head, EPSILON
    meta = {"HEAD": head, "num_warps": 1}
    return Case("head_norm", head_norm_kernel, (rows,), arguments, meta, is_launch_bound=True)


CASES = (
    rms_norm(),
    rms_norm_backward(),
    layer_norm(),
    layer_norm_backward(),
    add_rms_norm(),
    head_norm(),
)
