"""An intrinsic, a line of assembly or a function of libdevice acts as the op does, through PTX."""

import functools
import math

import numpy as np
import pytest

LANES = np.arange(64)
STORE = "memref.store %r, %out[%t] : memref<?xi32>"
HANDS_OVER = """
    scf.if %first {{ llvm.store %i3, %data : i32, !llvm.ptr<3> }}
    {}
    %r = llvm.load %data : !llvm.ptr<3> -> i32
"""


@pytest.fixture
def kernel(kernel):
    return functools.partial(kernel, compiles=True)


def intrinsic(name, *operands, types=None, result="()"):
    types = types or ", ".join(["i32"] * len(operands))
    return f'llvm.call_intrinsic "llvm.nvvm.{name}"({", ".join(operands)}) : ({types}) -> {result}'


def asm(text):
    return f'llvm.inline_asm has_side_effects "{text}", "" : () -> ()'


@pytest.mark.parametrize(
    "barrier",
    [
        intrinsic("barrier.cta.sync.aligned.all", "%i0"),
        intrinsic("barrier.cta.sync.count", "%i1", "%i64"),
        intrinsic("barrier.cluster.arrive.aligned") + "\n" + intrinsic("barrier.cluster.wait"),
        asm("bar.sync 0;"),
        asm("barrier.sync.aligned 1, 64;"),
        'nvvm.inline_ptx "bar.sync {$r0}, 0x40;" ro(%i2 : i32)',
    ],
    ids=range(6),
)
def test_barrier(kernel, barrier):
    assert (kernel(HANDS_OVER.format(barrier) + STORE, block=64).run() == 3).all()


def test_fence_is_no_barrier(kernel):
    fences = "\n".join(
        [intrinsic("membar.gl"), asm("fence.acq_rel.gpu;"), asm("fence.proxy.async;")]
    )
    kernel(HANDS_OVER.format(fences) + STORE).breaks("shared-race")


def test_integer_results(kernel):
    def library(name, *operands):
        types = ", ".join(["i32"] * len(operands))
        return f"llvm.call @__nv_{name}({', '.join(operands)}) : ({types}) -> i32"

    ops = {
        intrinsic("read.ptx.sreg.tid.x", result="i32"): LANES,
        'llvm.inline_asm "mov.u32 $0, %laneid;", "=r" : () -> i32': LANES % 32,
        intrinsic("shfl.sync.bfly.i32", "%all", "%tid", "%i1", "%clamp", result="i32"): LANES ^ 1,
        intrinsic("vote.ballot.sync", "%all", "%first", types="i32, i1", result="i32"): LANES < 32,
        intrinsic("redux.sync.umax", "%tid", "%all", result="i32"): LANES | 31,
        intrinsic(
            "barrier.cta.red.popc.aligned.all", "%i0", "%first", types="i32, i1", result="i32"
        ): 1,
        intrinsic("prmt", "%tid", "%all", "%choice", result="i32"): 0xFF | LANES << 8,
        "nvvm.dot.accumulate.4way %bytes <signed>, %bytes <unsigned>, %tid "
        ": vector<4xi8>, vector<4xi8>": LANES - 255 + 14,
        library("popc", "%tid"): [int(it).bit_count() for it in LANES],
        library("ffs", "%tid"): [int(it & -it).bit_length() for it in LANES],
        library("umulhi", "%all", "%tid"): np.maximum(LANES - 1, 0),
        library("mulhi", "%all", "%tid"): -np.minimum(LANES, 1),
    }
    body = """%clamp = arith.constant 31 : i32
        %choice = arith.constant 0x1104 : i32
        %bytes = arith.constant dense<[-1, 1, 2, 3]> : vector<4xi8>
    """ + "".join(
        f"%k{n} = arith.constant {n} : index\n%r{n} = {op}\n"
        f"memref.store %r{n}, %m[%k{n}, %t] : memref<?x64xi32>\n"
        for n, op in enumerate(ops)
    )
    declarations = "".join(
        f"llvm.func @__nv_{it} -> i32\n"
        for it in ("popc(i32)", "ffs(i32)", "umulhi(i32, i32)", "mulhi(i32, i32)")
    )
    found = kernel(body, "%m: memref<?x64xi32>", block=64, declarations=declarations).run(
        np.zeros((len(ops), 64), np.int32)
    )
    for row, (op, expected) in zip(found, ops.items(), strict=True):
        assert (row == expected).all(), op


def test_the_active_mask(kernel):
    body = f"""%r = {intrinsic("activemask", result="i32")}\n{STORE}"""
    for compiles in (False, True):
        assert (kernel(body, block=3, compiles=compiles).run()[:3] == 0b111).all()


def test_float_results(kernel):
    library = {
        "fast_expf": math.exp(0.75),
        "exp10f": 10**0.75,
        "frcp_rn": 4 / 3,
        "fsqrt_rn": 0.75**0.5,
        "saturatef": 0.75,
        "sinpif": 0.5**0.5,
    }
    ops = {
        "nvvm.rcp.approx.ftz.f %x : f32": 4 / 3,
        intrinsic("lg2.approx.f", "%x", types="f32", result="f32"): math.log2(0.75),
        intrinsic("rsqrt.approx.ftz.f", "%x", types="f32", result="f32"): 0.75**-0.5,
        intrinsic("div.approx.f", "%x", "%x", types="f32, f32", result="f32"): 1,
        'llvm.inline_asm "ex2.approx.ftz.f32 $0, $1;", "=f,f" %x : (f32) -> f32': 2**0.75,
        'llvm.inline_asm "tanh.approx.f32 $0, $1;", "=f,f" %x : (f32) -> f32': math.tanh(0.75),
        **{f"llvm.call @__nv_{name}(%x) : (f32) -> f32": it for name, it in library.items()},
    }
    body = "".join(
        f"%k{n} = arith.constant {n} : index\n%y{n} = {op}\n"
        f"memref.store %y{n}, %ys[%k{n}] : memref<?xf32>\n"
        for n, op in enumerate(ops)
    )
    declarations = "".join(f"llvm.func @__nv_{name}(f32) -> f32\n" for name in library)
    computes = kernel(body, "%ys: memref<?xf32>, %x: f32", block=1, declarations=declarations)
    found = computes.run(np.zeros(len(ops), np.float32), 0.75)
    np.testing.assert_allclose(found, list(ops.values()), 1e-6)
