"""Matmuls that use Triton's own `clc=True`, with tiles of 128 x 128 x 64."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def by_descriptors(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    k: tl.tensor,
    SPECIALISED: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros([128, 128], tl.float32)
    for depth in tl.range(0, k, 64, warp_specialize=SPECIALISED):
        total = tl.dot(a.load([row, depth]), b.load([column, depth]).T, total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def by_pointers(a: tl.tensor, b: tl.tensor, c: tl.tensor, k: tl.tensor) -> None:
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros([128, 128], tl.float32)
    for depth in range(0, k, 64):
        depths = depth + tl.arange(0, 64)[None, :]
        left, right = tl.load(a + rows * k + depths), tl.load(b + columns[:, None] * k + depths)
        total = tl.dot(left, right.T, total)
    tl.store(c + rows * (tl.num_programs(1) * 128) + columns[None, :], total.to(tl.float16))


def compiled(kind: str) -> Any:
    """`kind` is "pointers", "descriptors" or "specialised". Each takes a, b, c and k."""
    if kind == "pointers":
        divisors = {(index,): [["tt.divisibility", 16]] for index in range(4)}
        source = ASTSource(by_pointers, {**dict.fromkeys("abc", "*fp16"), "k": "i32"}, {}, divisors)
    else:
        types = dict.fromkeys("ab", "tensordesc<fp16[128, 64]>")
        types |= {"c": "tensordesc<fp16[128, 128]>", "k": "i32", "SPECIALISED": "constexpr"}
        source = ASTSource(by_descriptors, types, {"SPECIALISED": kind == "specialised"})
    return triton.compile(source, target=GPUTarget("cuda", 100, 32), options={"clc": True})
