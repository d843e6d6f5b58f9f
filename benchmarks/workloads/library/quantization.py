"""Quantising activations to eight bits."""

import triton
import triton.language as tl

from .case import Case, Tensor

FP8_LIMIT = 448.0
GROUP = 128


@triton.jit
def quantize_groups_kernel(
    x_ptr: tl.tensor, q_ptr: tl.tensor, scales_ptr: tl.tensor,
    x_stride: tl.tensor, groups_in_row: tl.tensor, group_size: tl.tensor, limit: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    group = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < group_size
    x_ptr += group // groups_in_row * x_stride + group % groups_in_row * group_size
    x = tl.load(x_ptr + columns, mask, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x)), 1e-10) / limit
    q = tl.clamp(x / scale, -limit, limit).to(q_ptr.dtype.element_ty)
    tl.store(q_ptr + group * group_size + columns, q, mask)
    tl.store(scales_ptr + group, scale)


def quantize_groups(rows: int = 4096, width: int = 7168) -> Case:
    groups = width // GROUP
    x, q = Tensor((rows, width), "bf16"), Tensor((rows, width), "fp8e4nv", "zeros")
    return Case(
        "quantize_groups",
        quantize_groups_kernel,
        (rows * groups,),
        (x, q, Tensor((rows, groups), "fp32", "zeros"), width, groups, GROUP, FP8_LIMIT),
        {"BLOCK": GROUP, "num_warps": 1, "num_stages": 1},
        is_launch_bound=True,
    )


@triton.jit
def quantize_rows_kernel(
    x_ptr: tl.tensor, q_ptr: tl.tensor, scales_ptr: tl.tensor,
    x_stride: tl.tensor, q_stride: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * x_stride + columns, columns < width, 0.0).to(tl.float32)
    largest = tl.maximum(tl.max(tl.abs(x)), 1e-10)
    q = tl.floor(x * (127.0 / largest) + 0.5).to(tl.int8)
    tl.store(q_ptr + row * q_stride + columns, q, columns < width)
    tl.store(scales_ptr + row, largest / 127.0)


def quantize_rows(rows: int = 2048, width: int = 5120) -> Case:
    x, q = Tensor((rows, width), "fp16"), Tensor((rows, width), "i8", "zeros")
    arguments = x, q, Tensor((rows,), "fp32", "zeros"), width, width, width
    meta = {"BLOCK": triton.next_power_of_2(width), "num_warps": 8}
    return Case("quantize_rows", quantize_rows_kernel, (rows,), arguments, meta)


@triton.jit
def swiglu_quantize_kernel(
    x_ptr: tl.tensor, q_ptr: tl.tensor, scales_ptr: tl.tensor,
    x_stride: tl.tensor, q_stride: tl.tensor,
    scales_row_stride: tl.tensor, scales_group_stride: tl.tensor, width: tl.tensor,
    LIMIT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Scales are powers of two."""
    group, row = tl.program_id(0), tl.program_id(1)
    columns = group * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x_ptr + row * x_stride + columns).to(tl.float32)
    y = gate * tl.sigmoid(gate) * tl.load(x_ptr + row * x_stride + width + columns)
    scale = tl.exp2(tl.ceil(tl.log2(tl.maximum(tl.max(tl.abs(y)), 1e-10) / LIMIT)))
    q = tl.clamp(y / scale, -LIMIT, LIMIT).to(q_ptr.dtype.element_ty)
    tl.store(q_ptr + row * q_stride + columns, q)
    tl.store(scales_ptr + row * scales_row_stride + group * scales_group_stride, scale)


def swiglu_quantize(rows: int = 8192, width: int = 2048) -> Case:
    groups = width // GROUP
    x, q = Tensor((rows, 2 * width), "bf16"), Tensor((rows, width), "fp8e4nv", "zeros")
    return Case(
        "swiglu_quantize",
        swiglu_quantize_kernel,
        (groups, rows),
        (x, q, Tensor((groups, rows), "fp32", "zeros"), 2 * width, width, 1, rows, width),
        {"LIMIT": FP8_LIMIT, "BLOCK": GROUP, "num_warps": 1},
        is_held_back=True,
        is_launch_bound=True,
    )


CASES = quantize_groups(), quantize_rows(), swiglu_quantize()
