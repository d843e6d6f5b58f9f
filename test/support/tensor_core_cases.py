"""Tensor core instructions as inline assembly, each with inputs that stress its rounding."""

import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np
import triton
import triton.language as tl

BLOCKS, THREADS = 8, 128
_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
_BITS = {"s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1, "s32": 32}
_BITS |= {name: 8 * np.dtype(it).itemsize for name, it in _FLOATS.items()}
_PAIRS = (0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110)


class Case(NamedTuple):
    """Each thread loads its words of each input into `w0`, `w1` and so on, and stores `d0`..."""

    code: str
    inputs: list[tuple[str, int]]
    outputs: int

    def assembly(self):
        count = sum(words for _, words in self.inputs)
        lines = [f".reg .b32 w<{count}>, d<{self.outputs}>;"]
        lines += [f"ld.global.b32 w{it}, [$1+{4 * it}];" for it in range(count)]
        lines.append(self.code)
        lines += [f"st.global.b32 [$2+{4 * it}], d{it};" for it in range(self.outputs)]
        return "{\n" + "\n".join(lines) + "\n}\nmov.b32 $0, 0;"

    def arrays(self):
        random = np.random.default_rng(0)
        words = [
            np.concatenate([_words(random, *it, block) for it in self.inputs], 1)
            for block in range(BLOCKS)
        ]
        return np.stack(words), np.zeros((BLOCKS, THREADS, self.outputs), np.int32)

    def constants(self):
        inputs = sum(words for _, words in self.inputs)
        return {"ASSEMBLY": self.assembly(), "INPUTS": inputs, "OUTPUTS": self.outputs}


@triton.jit
def run_case(words, out, ASSEMBLY: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr):
    threads = tl.program_id(0) * 128 + tl.arange(0, 128)
    addresses = [(words + INPUTS * threads).to(tl.int64), (out + OUTPUTS * threads).to(tl.int64)]
    tl.inline_asm_elementwise(ASSEMBLY, "=r,l,l", addresses, tl.int32, is_pure=False, pack=1)


def digest(name, out):
    """`tensor_core_bits.json` has this for a GPU's outputs. A NaN's payload is not modelled."""
    if ".f64" in name:
        out = np.where(np.isnan(out.view(np.float64)), 0, out.view(np.int64))
    return f"{zlib.crc32(out):08x}"


def _words(random, type_, count, block):
    """By block: ordinary values, ever wider ranges, zeroes, tiny and huge values, and any bits."""
    if type_.startswith("metadata"):
        choices = (0b0100, 0b1110) if type_.endswith("tf32") else _PAIRS
        nibbles = random.choice(choices, (THREADS, count, 8))
        return (nibbles << 4 * np.arange(8)).sum(2).astype(np.uint32).view(np.int32)
    if type_ not in _FLOATS or block == BLOCKS - 1:
        words = random.integers(-(2**31), 2**31, (THREADS, count), np.int32)
        return words | 0x7FFF0000 if type_ == "s32" and block == 1 else words
    info, shape = ml_dtypes.finfo(_FLOATS[type_]), (THREADS, count * 32 // _BITS[type_])
    spread = (0, 2, 6, 3, 3, 6, 2)[block]
    values = random.normal(size=shape) * 2.0 ** random.integers(-spread, spread + 1, shape)
    if block in (3, 4):
        values *= random.random(shape) < 0.2
    values *= {4: float(info.tiny), 5: float(info.tiny) ** 0.5, 6: float(info.max) ** 0.5 / 4}.get(
        block, 1
    )
    return values.clip(float(info.min), float(info.max)).astype(_FLOATS[type_]).view(np.int32)


def _listed(prefix, first, count):
    return "{" + ", ".join(f"{prefix}{first + it}" for it in range(count)) + "}"


def _mma(m, k, d, a, b, more="", selector=None):
    is_sparse = selector is not None
    sizes = (m * k // (1 + is_sparse), a), (8 * k, b), (m * 8, d)
    inputs = [(type_, size * _BITS[type_] // 1024) for size, type_ in sizes]
    counts, code, after = [it for _, it in inputs], "", ""
    groups = [("d", 0, counts[2]), *(("w", sum(counts[:it]), counts[it]) for it in range(3))]
    if d == "f64":
        code = ".reg .f64 dd<8>, ww<32>;" + "".join(
            f"mov.b64 ww{it}, {_listed('w', 2 * it, 2)};" for it in range(sum(counts) // 2)
        )
        after = "".join(f"mov.b64 {_listed('d', 2 * it, 2)}, dd{it};" for it in range(m // 4))
        groups = [(2 * name, first // 2, count // 2) for name, first, count in groups]
    operands = ", ".join(_listed(*it) for it in groups)
    if is_sparse:
        inputs.append((f"metadata {a}", 1))
        operands += f", w{sum(counts)}, {selector}"
    opcode = f"mma{'.sp::ordered_metadata' * is_sparse}.sync.aligned.m{m}n8k{k}.row.col"
    opcode += f"{more}.{d}.{a}.{b}.{d}" + ".and.popc" * (a == "b1")
    name = opcode + f" {selector}" * is_sparse
    return name, Case(f"{code} {opcode} {operands}; {after}", inputs, counts[2])


def _wgmma(d, a, b, *, swizzle=128, flags="1, 1, 1", transposes=None, more="", **form):
    """A lies in the first 8 KiB of shared memory, and B in the next."""
    in_registers, selector = form.get("in_registers"), form.get("selector")
    is_sparse, count = selector is not None, 24 * _BITS[d] // 64
    inputs = [(a, 16), (b, 16), (d, count)] + [(f"metadata {a}", 1)] * is_sparse
    lines = [
        ".shared .align 1024 .b8 room[16384]; .reg .b32 at, t; .reg .b64 a, b; mov.u32 at, room;",
        "mov.u32 t, %tid.x; mad.lo.u32 t, t, 64, at; shr.u32 at, at, 4;",
        *(
            f"st.shared.v4.b32 [t+{it // 4 * 8192 + it % 4 * 16}], {_listed('w', 4 * it, 4)};"
            for it in range(8)
        ),
        *(f"mov.b32 d{it}, w{32 + it};" for it in range(count)),
    ]
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    for index, name in enumerate("ab"):
        is_transposed = transposes is not None and transposes[index]
        leading, stride = (16 * swizzle, 8 * swizzle) if swizzle else (128, 512)
        start = 8192 * index + 32 * (swizzle == 128 and not is_transposed and not is_sparse)
        lines.append(f"add.u32 t, at, {start // 16 + (leading // 16 << 16)};")
        lines.append(f"mov.b64 {name}, {{t, {stride // 16 + (mode << 30)}}};")
    opcode = f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned"
    opcode += f".m64n24k{256 * (1 + is_sparse) // _BITS[a]}{more}.{d}.{a}.{b}"
    flags = flags if a in _FLOATS else flags[0]
    if _BITS[a] == 16:
        flags += "".join(f", {it}" for it in (transposes or (0, 0))[bool(in_registers) :])
    operands = f"{_listed('w', 0, 4) if in_registers else 'a'}, b"
    operands += f", w{32 + count}, {selector}" * is_sparse + f", {flags}"
    lines += [
        "fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;",
        f"{opcode} {_listed('d', 0, count)}, {operands};",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
    ]
    return f"{opcode} {operands} swizzle {swizzle}", Case("\n".join(lines), inputs, count)


_HALVES = [("f32", "f16", "f16"), ("f16", "f16", "f16"), ("f32", "bf16", "bf16")]
_TF32 = ("f32", "tf32", "tf32")
_FP8 = [(d, *it) for d in ("f32", "f16") for it in (("e4m3", "e4m3"), ("e5m2", "e4m3"))]
_INT8 = [("s32", "s8", "s8"), ("s32", "u8", "s8")]

CASES = dict(
    [
        *(_mma(16, k, *it) for k in (8, 16) for it in _HALVES),
        *(_mma(16, k, *_TF32) for k in (4, 8)),
        *(_mma(16, 32, *it) for it in _FP8),
        *(_mma(m, k, *it) for m, k in ((8, 16), (16, 16), (16, 32)) for it in _INT8),
        _mma(16, 32, *_INT8[0], ".satfinite"),
        _mma(16, 64, "s32", "s4", "u4"),
        *(_mma(m, k, "f64", "f64", "f64") for m, k in ((8, 4), (16, 4), (16, 16))),
        *(_wgmma(*it) for it in (*_HALVES, _TF32, *_FP8, *_INT8)),
        *(_wgmma(*it, in_registers=True) for it in (_HALVES[0], _TF32, _FP8[0], _INT8[0])),
        *(
            _wgmma(*_HALVES[0], swizzle=swizzle, transposes=transposes)
            for swizzle in (0, 32, 64, 128)
            for transposes in ((0, 1), (1, 0))
        ),
        *(_wgmma(*_HALVES[0], flags=it) for it in ("0, 1, 1", "1, -1, 1", "1, -1, -1")),
        _wgmma(*_INT8[0], more=".satfinite"),
    ]
)
SPARSE = dict([_mma(16, 16, *_HALVES[0], selector=0), _wgmma(*_HALVES[0], selector=1)])
