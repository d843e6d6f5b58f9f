"""PTX instructions with exact results, and assembly that runs each of them on the same inputs."""

import itertools

import numpy as np


def _each(pattern, *choices):
    return [pattern.format(*it) for it in itertools.product(*map(str.split, choices))]


_MODES, _INTEGERS = "rn rz rm rp", "s16 u16 s32 u32 s64 u64"

# The operands are named by their width and their place: a, b and c are read, and d is written.
CASES = [
    *(
        f"{op}.{kind}{bits} d{bits}, a{bits}, b{bits}"
        for op in ("add", "sub", "mul.lo", "mul.hi", "min", "max")
        for kind in "su"
        for bits in (16, 32, 64)
    ),
    *(f"shr.{it} d{it[1:]}, a{it[1:]}, small" for it in _INTEGERS.split()),
    *_each("shl.b{0} d{0}, a{0}, small", "16 32 64"),
    *_each("{}.{}32 d32, a32, odd", "div rem", "s u"),
    *_each("mad.wide.{}32 d64, a32, b32, c64", "s u"),
    *_each("{} d32, a32, b32", "add.sat.s32 mul24.lo.s32 mul24.hi.u32 max.relu.s16x2 add.u16x2"),
    *_each("{} d32, a32, b32, c32", "mad.hi.sat.s32 sad.s32 dp4a.s32.u32 dp2a.hi.u32.s32"),
    *_each("add.cc.u32 d32, a32, b32; {}.u32 d32, c32, b32", "addc"),
    "sub.cc.u32 d32, a32, b32; subc.u32 d32, c32, b32",
    *_each("{}{} d32, a{}", "popc.b clz.b bfind.s bfind.shiftamt.u", "32", "32"),
    *_each("bfe.{}32 d32, a32, small, other", "s u"),
    "bfi.b32 d32, a32, b32, small, other",
    *_each("vabsdiff4.{} d32, a32, b32, c32", "u32.u32.u32 s32.s32.s32.sat u32.s32.s32.add"),
    "brev.b64 d64, a64",
    "lop3.b32 d32, a32, b32, c32, 0x6a",
    *_each("shf.{}.{}.b32 d32, a32, b32, small", "l r", "clamp wrap"),
    *_each("szext.{}.{}32 d32, a32, small", "clamp wrap", "s u"),
    *_each("bmsk.{}.b32 d32, small, other", "clamp wrap"),
    *_each("prmt.{} d32, a32, b32, c32", "b32 b32.f4e b32.b4e b32.rc8 b32.ecl b32.ecr b32.rc16"),
    *_each("{0}.{1}.f{2} d{2}, a{2}, b{2}", "add mul div", _MODES, "32 64"),
    *_each("fma.{0}.f{1} d{1}, a{1}, b{1}, c{1}", _MODES, "32 64"),
    *_each("{0}.{1}.f{2} d{2}, a{2}", "sqrt rcp", "rn rz", "32 64"),
    *_each("{}.f32 d32, a32, b32", "add.ftz mul.sat min max.NaN min.xorsign.abs copysign"),
    *_each("{}.{}x2 d32, a32, b32", "add.rn mul.rn min max.NaN", "f16 bf16"),
    *_each("fma.{}.{}x2 d32, a32, b32, c32", "rn rn.relu", "f16 bf16"),
    *_each("set.{}.u32.f32 d32, a32, b32", "lt geu ne nan"),
    *_each("cvt.{}.{} d16, a32", "rn rz", "f16.f32 bf16.f32 f16.s32"),
    *_each("cvt.{}.f32.{} d32, a64", _MODES, "f64 s64 u64"),
    *_each("cvt.{}i.{}.f32 d32, a32", _MODES, "s32 u32 f32"),
    *_each("cvt.rzi.{} d64, a{}", "s64.f32 u64.f32", "32"),
    *_each("cvt.f32.{} d32, a16", "f16 bf16"),
    *_each("cvt.{}.f32 d32, a32, b32", "rn.f16x2 rn.relu.bf16x2 rn.satfinite.f16x2"),
    *_each("cvt.rn.satfinite.{}x2.f32 d16, a32, b32", "e4m3 e5m2"),
    *_each("cvt.rn.f16x2.{}x2 d32, a16", "e4m3 e5m2"),
    *_each("cvt.{} d32, a32", "s32.s8 sat.u8.s32 sat.s16.u32"),
    "cvt.pack.sat.u8.s32.b32 d32, a32, b32, c32",
    *_each("shfl.sync.{}.b32 d32, a32, small, 0x181f, -1", "down bfly idx"),
    *_each("redux.sync.{} d32, a32, -1", "add.s32 min.s32 max.u32 xor.b32"),
    "match.any.sync.b32 d32, small, -1",
    "movmatrix.sync.aligned.m8n8.trans.b16 d32, a32",
]


def inputs(count):
    """Three words for each thread: random bits, ordinary floats, and edge cases."""
    random = np.random.default_rng(0)
    words = random.integers(0, 2**64, (count, 3), np.uint64)
    for start, dtype in enumerate(("f2", "f4", "f8")):
        part = words[start::5]
        values = random.normal(0, 50, (len(part), 24 // np.dtype(dtype).itemsize))
        part[:] = values.astype(dtype).view(np.uint64)
    edges = np.array([0.0, -0.0, 1, -1, 0.5, 2.5, 1e-40, 65520, 2**31, np.inf, -np.inf], "f4")
    words[3::5] = random.choice(edges, (len(words[3::5]), 6)).view(np.uint64)
    return words


def assembly(cases, source, target):
    """Reads a thread's words at address `source`, and stores a word for each case at `target`."""
    lines = [".reg .b32 small, other, odd;"]
    for bits in (16, 32, 64):
        lines.append(f".reg .b{bits} a{bits}, b{bits}, c{bits}, d{bits};")
        lines += [
            f"ld.global.b{bits} {it}{bits}, [{source}+{8 * n}];" for n, it in enumerate("abc")
        ]
    lines.append("and.b32 small, b32, 63; and.b32 other, c32, 63; or.b32 odd, small, 1;")
    for index, case in enumerate(cases):
        result = case.rpartition(";")[2].split()[1].rstrip(",")
        lines.append(f"{case}; st.global.b{result[1:]} [{target}+{8 * index}], {result};")
    return "{\n" + "\n".join(lines) + "\n}"


def differing(case, first, second):
    """Where two columns of results differ. Any NaN equals any other."""
    opcode = case.split()[0].split(".")
    types = [it for it in opcode if it[0] in "subf" and it[-1].isdigit()]
    formats = {"f16": (16, 0x7C00), "bf16": (16, 0x7F80), "f32": (32, 0x7F800000)}
    bits, infinity = (formats | {"f64": (64, 0x7FF << 52)}).get(types[0].removesuffix("x2"), (0, 0))
    if not bits:
        return first != second
    lanes = [np.ascontiguousarray(it).view(f"u{bits // 8}") for it in (first, second)]
    a, b = (np.where(it & (1 << bits - 1) - 1 > infinity, infinity + 1, it) for it in lanes)
    return (a != b).reshape(len(first), -1).any(1)
