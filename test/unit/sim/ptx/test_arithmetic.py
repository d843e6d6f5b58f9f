"""Instructions give exact results. test/gpu/test_check.py compares many more with a GPU's."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import ptx_cases
import pytest
from ptx_kernels import kernel, run


def results(cases, words):
    """A column for each case, and a row for each three words."""
    words = np.resize(np.asarray(words, np.uint64), (len(words) + -len(words) % 32, 3))
    out = np.zeros((len(words), len(cases)), np.uint64)
    start = f"""ld.param.u64 %rd1, [words]; mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 32, t;
    mad.wide.u32 %rd1, %r1, 24, %rd1; mad.wide.u32 %rd2, %r1, {8 * len(cases)}, out;"""
    text = kernel(start + ptx_cases.assembly(cases, "%rd1", "%rd2"), ", .param .u64 words")
    run(text, out, words, grid=len(words) // 32)
    return out


# An instruction, its a, b and c, and its result, worked out from the manual.
KNOWN = [
    ("mul.hi.s32 d32, a32, b32", -3, 2**30, 0, 0xFFFFFFFF),
    ("mul.hi.u64 d64, a64, b64", -1, -1, 0, 2**64 - 2),
    ("mad.wide.s16 d32, a16, b16, c32", -2, 3, 10, 4),
    ("add.sat.s32 d32, a32, b32", 2**31 - 1, 5, 0, 2**31 - 1),
    ("add.cc.u32 d32, a32, b32; addc.u32 d32, c32, 0", -1, 1, 7, 8),
    ("sub.cc.u32 d32, a32, b32; subc.u32 d32, c32, 0", 0, 1, 7, 6),
    ("div.s32 d32, a32, -1", 2**31, 0, 0, 2**31),
    ("rem.s32 d32, a32, 4", -7, 0, 0, 2**32 - 3),
    ("shr.s32 d32, a32, b32", -8, 99, 0, 0xFFFFFFFF),
    ("shl.b32 d32, a32, b32", 1, 32, 0, 0),
    ("shf.r.wrap.b32 d32, a32, b32, c32", 0x10, 0xF, 36, 0xF0000001),
    ("bfe.s32 d32, a32, b32, c32", 0xA0, 4, 4, 0xFFFFFFFA),
    ("bfi.b32 d32, a32, b32, 8, 4", 0xFF, 0x1001, 0, 0x1F01),
    ("bfind.s32 d32, a32", -5, 0, 0, 2),
    ("fns.b32 d32, a32, b32, c32", 0xAAAAAAAA, 3, 2, 5),
    ("fns.b32 d32, a32, b32, c32", 0xAAAAAAAA, 2, -1, 1),
    ("lop3.b32 d32, a32, b32, c32, 0x6a", 0xF0, 0xCC, 0xAA, 0x6A),
    ("prmt.b32 d32, a32, b32, c32", 0x33221180, 0x77665544, 0x8741, 0xFF774411),
    ("dp4a.s32.u32 d32, a32, b32, c32", 0xFF02, 0xFF03, 1, 2**32 - 248),
    ("vabsdiff4.u32.u32.u32.add d32, a32, b32, c32", 0x0109, 0xFF02, 1, 262),
    ("min.f32 d32, a32, b32", 0, 0x80000000, 0, 0x80000000),
    ("max.f32 d32, a32, b32", 0x7FC00000, 0x3F800000, 0, 0x3F800000),
    ("max.NaN.f32 d32, a32, b32", 0x7FC00000, 0x3F800000, 0, 0x7FFFFFFF),
    ("add.ftz.f32 d32, a32, b32", 1, 1, 0, 0),
    ("add.f32x2 d64, a64, b64", 0x3F800000_40000000, 0x3F800000_3F800000, 0, 0x40000000_40400000),
    ("fma.rn.bf16 d16, a16, b16, c16", 0x3FC0, 0x3F83, 0x0080, 0x3FC5),
    ("ex2.approx.ftz.f32 d32, 0f40400000", 0, 0, 0, 0x41000000),
    ("cvt.rni.s32.f32 d32, a32", 0x40200000, 0, 0, 2),
    ("cvt.rzi.u32.f32 d32, a32", 0xBF800000, 0, 0, 0),
    ("cvt.rzi.s32.f32 d32, a32", 0x7F800000, 0, 0, 2**31 - 1),
    ("cvt.rp.f32.u64 d32, a64", 2**24 + 1, 0, 0, 0x4B800001),
    ("cvt.rz.f16.f32 d16, a32", 0x7F000000, 0, 0, 0x7BFF),
    ("cvt.rna.tf32.f32 d32, a32", 0x3F801000, 0, 0, 0x3F802000),
    ("cvt.rn.f16x2.f32 d32, a32, b32", 0x3F800000, 0x40000000, 0, 0x3C004000),
    ("cvt.rp.satfinite.ue8m0x2.f32 d16, a32, b32", 0x40400000, 0x3F800000, 0, 0x817F),
    ("cvt.sat.u8.s32 d32, a32", 300, 0, 0, 255),
    ("cvt.s32.s8 d32, a32", 0x180, 0, 0, 0xFFFFFF80),
    ("set.gtu.f32.f32 d32, a32, b32", 0x7FC00000, 0, 0, 0x3F800000),
    ("mov.b32 d32, {b16, a16}", 1, 2, 0, 0x10002),
    ("mov.b32 d32, (1 << 4) + 010 * -1", 0, 0, 0, 8),
]


def test_known_results():
    cases = [it[0] for it in KNOWN]
    out = results(cases, [[it % 2**64 for it in row[1:4]] for row in KNOWN])
    found = [(case, hex(out[index, index])) for index, case in enumerate(cases)]
    assert found == [(row[0], hex(row[4])) for row in KNOWN]


def test_every_case_for_the_gpu_is_modelled():
    columns = results(ptx_cases.CASES, ptx_cases.inputs(640)).T
    assert [case for case, it in zip(ptx_cases.CASES, columns, strict=True) if not it.any()] == []


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("f16", np.float16),
        ("bf16", ml_dtypes.bfloat16),
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
        ("e3m2", ml_dtypes.float6_e3m2fn),
    ],
)
def test_narrow_floats_match_numpy(name, dtype):
    random = np.random.default_rng(0)
    # Few digits, so that many are ties.
    x = (random.integers(-4096, 4096, 1024) * 2.0 ** random.integers(-36, 8, 1024)).astype("f4")
    largest = float(ml_dtypes.finfo(dtype).max)
    expected = x.clip(-largest, largest).astype(dtype)
    narrow = f"cvt.rn.satfinite.{name}x2.f32"
    if expected.itemsize == 2:
        cases = [f"{narrow} d32, 0f00000000, a32", f"cvt.f32.{name} d32, b16"]
    else:
        widen = f"cvt.rn.f16x2.{name}x2 d32, b16; cvt.f32.f16 d32, d32"
        cases = [f"{narrow} d16, 0f00000000, a32", widen]
    bits = expected.view(f"u{expected.itemsize}")
    out = results(cases, np.stack([x.view("u4"), bits, bits], 1))[: len(x)]
    np.testing.assert_array_equal(out[:, 0], bits)
    np.testing.assert_array_equal(out[:, 1].astype("u4").view("f4"), expected.astype("f4"))


def test_directed_roundings_bracket_the_exact_result():
    x = np.random.default_rng(0).normal(size=(64, 3)).astype("f4")
    cases = [f"fma.{mode}.f32 d32, a32, b32, c32" for mode in ("rm", "rp", "rz")]
    out = results(cases, x.view("u4")).astype("u4").view("f4")
    for (a, b, c), (down, up, inwards) in zip(x.tolist(), out, strict=True):
        assert float(down) < Fraction(a) * Fraction(b) + Fraction(c) < float(up)
        assert np.nextafter(down, up) == up and inwards == min(down, up, key=abs)
