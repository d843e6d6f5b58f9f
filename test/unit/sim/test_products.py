"""The values that tensor cores give."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import clc_passes as clc

triton = pytest.importorskip("triton")

import tensor_core_cases as cases  # noqa: E402
import triton.language as tl  # noqa: E402

ON_A_GPU = json.loads(Path(cases.__file__).with_name("tensor_core_bits.json").read_text())
FP8 = ml_dtypes.float8_e4m3fn


def run(case):
    words, out = case.arrays()
    found = clc.check(
        cases.run_case, words, out, grid=cases.BLOCKS, schedules=1, **case.constants()
    )
    return out, [it.rule for it in found.warnings]


@pytest.mark.parametrize("name", cases.CASES)
def test_the_bits_are_those_that_a_gpu_gave(name):
    out, warnings = run(cases.CASES[name])
    assert (cases.digest(name, out), warnings) == (ON_A_GPU[name], [])


@pytest.mark.parametrize("name", cases.SPARSE)
def test_a_form_that_is_left_out_says_so(name):
    out, warnings = run(cases.SPARSE[name])
    assert np.isnan(out.view(np.float32)).all() and warnings == ["not-computed"]


@triton.jit
def product(a, b, c, depth, a_strides, b_strides, M: tl.constexpr, N: tl.constexpr):
    rows, columns, steps = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 64)
    total = tl.zeros([M, N], c.dtype.element_ty)
    for first in range(0, depth, 64):
        left = tl.load(a + rows * a_strides[0] + (first + steps)[None, :] * a_strides[1])
        right = tl.load(b + (first + steps)[:, None] * b_strides[0] + columns * b_strides[1])
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * N + columns, total)


@pytest.mark.parametrize("target", ["sm_89", "sm_90", "sm_100"])
@pytest.mark.parametrize(
    ("element", "result", "orders"),
    [
        (np.float16, np.float32, "FC"),
        (np.float16, np.float16, "CF"),
        (ml_dtypes.bfloat16, np.float32, "CC"),
        (np.float32, np.float32, "CF"),
        (FP8, np.float32, "CF"),
        (np.int8, np.int32, "CF"),
    ],
)
def test_dot(target, element, result, orders):
    a, b = (np.random.default_rng(it).integers(-3, 4, it) for it in ((64, 128), (128, 32)))
    left, right = (it.astype(element, order) for it, order in zip((a, b), orders, strict=True))
    strides = [tuple(step // it.itemsize for step in it.strides) for it in (left, right)]
    c = np.zeros((64, 32), result)
    clc.check(product, left, right, c, 128, *strides, 64, 32, grid=1, target=target, schedules=1)
    np.testing.assert_array_equal(c, a @ b)


@triton.jit
def scaled(a, a_scales, b, b_scales, c, A: tl.constexpr, B: tl.constexpr):
    lines, groups = tl.arange(0, 128), tl.arange(0, 4)
    a_width: tl.constexpr = 64 if A == "e2m1" else 128
    b_width: tl.constexpr = 64 if B == "e2m1" else 128
    left = tl.load(a + lines[:, None] * a_width + tl.arange(0, a_width)[None, :])
    right = tl.load(b + lines[None, :] * b_width + tl.arange(0, b_width)[:, None])
    places = lines[:, None] * 4 + groups[None, :]
    total = tl.dot_scaled(left, tl.load(a_scales + places), A, right, tl.load(b_scales + places), B)
    tl.store(c + lines[:, None] * 128 + lines[None, :], total)


@pytest.mark.parametrize("target", ["sm_100", "sm_120"])
@pytest.mark.parametrize("formats", [("e4m3", "e4m3"), ("e2m1", "e2m1"), ("e4m3", "e2m1")], ids=str)
def test_block_scales(target, formats):
    random, operands, values = np.random.default_rng(0), [], []
    for name in formats:
        elements, scales = random.integers(-3, 4, (128, 128)), random.integers(126, 130, (128, 4))
        stored = elements.astype(FP8)
        if name == "e2m1":
            nibbles = elements.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
            stored = nibbles[:, ::2] | nibbles[:, 1::2] << 4
        operands += [stored, scales.astype(np.uint8)]
        values.append(elements * 2.0 ** (scales - 127).repeat(32, 1))
    c = np.zeros((128, 128), np.float32)
    clc.check(scaled, *operands, c, *formats, grid=1, target=target, schedules=1)
    np.testing.assert_array_equal(c, values[0] @ values[1].T)


@pytest.mark.parametrize("layout", ["row", "col"])
def test_wmma(layout):
    def listed(name):
        return "{" + ", ".join(f"{name}{it}" for it in range(8)) + "}"

    a, b, c = map(listed, "abc")
    ptx = f""".version 8.0
    .target sm_80
    .address_size 64
    .visible .entry k(.param .u64 x, .param .u64 y, .param .u64 z) {{
    .reg .b32 a<8>, b<8>; .reg .f32 c<8>; .reg .b64 p<3>;
    ld.param.u64 p0, [x]; ld.param.u64 p1, [y]; ld.param.u64 p2, [z];
    wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {a}, [p0], 16;
    wmma.load.b.sync.aligned.{layout}.m16n16k16.global.f16 {b}, [p1], 16;
    wmma.load.c.sync.aligned.row.m16n16k16.global.f32 {c}, [p2], 16;
    wmma.mma.sync.aligned.row.{layout}.m16n16k16.f32.f32 {c}, {a}, {b}, {c};
    wmma.store.d.sync.aligned.row.m16n16k16.global.f32 [p2], {c}, 16;
    }}"""
    x, y = aligned(np.random.default_rng(0).integers(-3, 4, (2, 16, 16)).astype(np.float16))
    z = aligned(np.ones((16, 16), np.float32))
    clc.check(ptx, x, y, z, grid=1, block=32, schedules=1)
    np.testing.assert_array_equal(z, 1 + x @ (y if layout == "row" else y.T))


def aligned(array):
    room = np.zeros(array.nbytes + 32, np.uint8)
    copy = room[-room.ctypes.data % 32 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
