"""Rotary position embeddings."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from .case import Case, Tensor
from .tables import offsets, ragged_lengths


@triton.jit
def rotate_heads(
    token_ptr: tl.tensor, head_stride: tl.tensor, cos: tl.tensor, sin: tl.tensor,
    heads: tl.tensor, BLOCK_H: tl.constexpr, HALF: tl.constexpr,
) -> None:  # fmt: skip
    head = tl.arange(0, BLOCK_H)[:, None]
    ptrs = token_ptr + head * head_stride + tl.arange(0, HALF)[None, :]
    real = tl.load(ptrs, head < heads, 0.0).to(tl.float32)
    imaginary = tl.load(ptrs + HALF, head < heads, 0.0).to(tl.float32)
    tl.store(ptrs, real * cos - imaginary * sin, head < heads)
    tl.store(ptrs + HALF, real * sin + imaginary * cos, head < heads)


@triton.jit
def rotary_kernel(
    q_ptr: tl.tensor, k_ptr: tl.tensor, table_ptr: tl.tensor, positions_ptr: tl.tensor,
    q_token_stride: tl.tensor, q_head_stride: tl.tensor,
    k_token_stride: tl.tensor, k_head_stride: tl.tensor, table_stride: tl.tensor,
    q_heads: tl.tensor, k_heads: tl.tensor,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr, HALF: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    table_ptrs = table_ptr + tl.load(positions_ptr + token) * table_stride + tl.arange(0, HALF)
    cos, sin = tl.load(table_ptrs)[None, :], tl.load(table_ptrs + HALF)[None, :]
    rotate_heads(q_ptr + token * q_token_stride, q_head_stride, cos, sin, q_heads, BLOCK_Q, HALF)
    rotate_heads(k_ptr + token * k_token_stride, k_head_stride, cos, sin, k_heads, BLOCK_K, HALF)


def _table(positions: int, head: int) -> Tensor:
    """For each position, the cosines and then the sines."""

    def fill(_: np.random.Generator) -> Any:
        angles = np.outer(np.arange(positions), 1e4 ** -np.linspace(0, 1, head // 2))
        return np.hstack([np.cos(angles), np.sin(angles)])

    return Tensor((positions, head), "fp32", fill)


def rotary(tokens: int = 2048, q_heads: int = 32, k_heads: int = 8, head: int = 128) -> Case:
    context = 8192
    q, k = Tensor((tokens, q_heads, head), "bf16"), Tensor((tokens, k_heads, head), "bf16")
    positions = Tensor((tokens,), "i64", lambda rng: rng.integers(context, size=tokens))
    strides = *q.strides[:2], *k.strides[:2], head
    arguments = q, k, _table(context, head), positions, *strides, q_heads, k_heads
    meta = {
        "BLOCK_Q": triton.next_power_of_2(q_heads),
        "BLOCK_K": triton.next_power_of_2(k_heads),
        "HALF": head // 2,
        "num_warps": 4,
    }
    return Case("rotary", rotary_kernel, (tokens,), arguments, meta)


@triton.jit
def varlen_rotary_kernel(
    x_ptr: tl.tensor, table_ptr: tl.tensor, starts_ptr: tl.tensor, out_ptr: tl.tensor,
    x_token_stride: tl.tensor, x_head_stride: tl.tensor, x_column_stride: tl.tensor,
    out_token_stride: tl.tensor, out_head_stride: tl.tensor, out_column_stride: tl.tensor,
    HEAD: tl.constexpr, BLOCK_T: tl.constexpr,
) -> None:  # fmt: skip
    """Rotates neighbouring pairs."""
    first, head, sequence = tl.program_id(0) * BLOCK_T, tl.program_id(1), tl.program_id(2)
    start = tl.load(starts_ptr + sequence)
    length = tl.load(starts_ptr + sequence + 1) - start
    if first >= length:
        return
    positions = first + tl.arange(0, BLOCK_T)[:, None]
    mask = positions < length
    table_ptrs = table_ptr + positions * HEAD + tl.arange(0, HEAD // 2)[None, :]
    cos, sin = tl.load(table_ptrs, mask, 1.0), tl.load(table_ptrs + HEAD // 2, mask, 0.0)
    tokens, columns = start + positions, tl.arange(0, HEAD)[None, :]
    x_ptr += head * x_head_stride
    x = tl.load(x_ptr + tokens * x_token_stride + columns * x_column_stride, mask, 0.0)
    real, imaginary = tl.split(tl.reshape(x.to(tl.float32), [BLOCK_T, HEAD // 2, 2]))
    out = tl.interleave(real * cos - imaginary * sin, real * sin + imaginary * cos)
    out_ptr += head * out_head_stride
    tl.store(out_ptr + tokens * out_token_stride + columns * out_column_stride, out, mask)


def varlen_rotary(sequences: int = 16, median: int = 1024, heads: int = 32) -> Case:
    lengths = ragged_lengths(sequences, median, 4 * median)
    longest, head = int(lengths.max()), 128
    x = Tensor((int(lengths.sum()), heads, head), "bf16")
    return Case(
        "varlen_rotary",
        varlen_rotary_kernel,
        (triton.cdiv(longest, 32), heads, sequences),
        (x, _table(longest, head), Tensor.of(offsets(lengths)), x.zeros(), *x.strides, *x.strides),
        {"HEAD": head, "BLOCK_T": 32, "num_warps": 4},
        is_held_back=True,
    )


CASES = rotary(), varlen_rotary()
