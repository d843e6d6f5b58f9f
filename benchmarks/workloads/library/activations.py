"""Gated activations."""

import triton
import triton.language as tl

from .case import Case, Tensor


@triton.jit
def swiglu_kernel(
    gate_ptr: tl.tensor, up_ptr: tl.tensor, out_ptr: tl.tensor,
    stride: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    at = tl.program_id(0).to(tl.int64) * stride + columns
    gate = tl.load(gate_ptr + at, mask, 0.0).to(tl.float32)
    up = tl.load(up_ptr + at, mask, 0.0)
    tl.store(out_ptr + at, gate * tl.sigmoid(gate) * up, mask)


def swiglu(rows: int = 8192, width: int = 14336) -> Case:
    x = Tensor((rows, width), "bf16")
    meta = {"BLOCK": triton.next_power_of_2(width), "num_warps": 16}
    return Case("swiglu", swiglu_kernel, (rows,), (x, x, x.zeros(), width, width), meta)


@triton.jit
def geglu_backward_kernel(
    dout_ptr: tl.tensor, x_ptr: tl.tensor, dx_ptr: tl.tensor,
    dout_stride: tl.tensor, x_stride: tl.tensor, dx_stride: tl.tensor, width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A row of `x` holds the gates, then the values that they scale."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = columns < width
    x_ptrs, dx_ptrs = x_ptr + row * x_stride + columns, dx_ptr + row * dx_stride + columns
    dout = tl.load(dout_ptr + row * dout_stride + columns, mask, 0.0).to(tl.float32)
    gate = tl.load(x_ptrs, mask, 0.0).to(tl.float32)
    up = tl.load(x_ptrs + width, mask, 0.0).to(tl.float32)
    cumulative = 0.5 + 0.5 * tl.erf(gate * 0.7071067812)
    density = 0.3989422804 * tl.exp(-0.5 * gate * gate)
    tl.store(dx_ptrs, dout * up * (cumulative + gate * density), mask)
    tl.store(dx_ptrs + width, dout * gate * cumulative, mask)


def geglu_backward(rows: int = 4096, width: int = 11008) -> Case:
    x = Tensor((rows, 2 * width), "bf16")
    return Case(
        "geglu_backward",
        geglu_backward_kernel,
        (rows, triton.cdiv(width, 1024)),
        (Tensor((rows, width), "bf16"), x, x.zeros(), width, 2 * width, 2 * width, width),
        {"BLOCK": 1024, "num_warps": 4},
        is_held_back=True,
    )


CASES = swiglu(), geglu_backward()
