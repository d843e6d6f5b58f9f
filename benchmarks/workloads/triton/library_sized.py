"""A softmax and a matmul as a library's tests would launch them, for timing the checker."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from clc_passes.triton import compile


@triton.jit
def softmax_kernel(x: tl.tensor, y: tl.tensor, WIDTH: tl.constexpr) -> None:
    places = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + places)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + places, weights / tl.sum(weights))


@triton.jit
def matmul_kernel(a: tl.tensor, b: tl.tensor, c: tl.tensor, SIZE: tl.constexpr) -> None:
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros([64, 64], tl.float32)
    for first in range(0, SIZE, 32):
        depths = first + tl.arange(0, 32)
        left = tl.load(a + rows * SIZE + depths[None, :])
        total = tl.dot(left, tl.load(b + depths[:, None] * SIZE + columns), total)
    tl.store(c + rows * SIZE + columns, total)


Launch = tuple[Any, list[np.ndarray], tuple[int, ...], np.ndarray]
"""A compiled kernel, its arguments, its grid, and what the last argument must then hold."""


def softmax(rows: int, width: int) -> Launch:
    types = dict.fromkeys("xy", "*fp32:16")
    kernel = compile(softmax_kernel, types, {"WIDTH": width}, "sm_90", strategy="grid")
    x = np.random.default_rng(0).random((rows, width), np.float32)
    return kernel, [x, np.zeros_like(x)], (rows,), np.exp(x) / np.exp(x).sum(1, keepdims=True)


def matmul(size: int, target: str) -> Launch:
    types = {"a": "*fp16:16", "b": "*fp16:16", "c": "*fp32:16"}
    kernel = compile(matmul_kernel, types, {"SIZE": size}, target, strategy="grid")
    a, b = np.random.default_rng(0).integers(-2, 3, (2, size, size)).astype(np.float32)
    arguments = [a.astype(np.float16), b.astype(np.float16), np.zeros_like(a)]
    return kernel, arguments, (size // 64, size // 64), a @ b
