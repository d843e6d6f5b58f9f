"""A loop around a kernel's finished PTX changes nothing in it, and costs it no blocks."""

import re

import numpy as np
import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import clc_passes as clc
from benchmarks.workloads.library import CASES
from clc_passes.hardware.occupancy import blocks_per_sm, register_limit
from clc_passes.hardware.targets import find_target
from clc_passes.triton import compile
from clc_passes.triton.internals.registers import usage_of

SIGNATURE = {"x": "*fp32:16", "count": "i32"}


@triton.jit
def scale(x, count):
    if tl.program_id(1) >= count:
        return
    places = x + tl.program_id(0) * tl.num_programs(2) * 1024 + tl.arange(0, 1024)
    tl.store(places, tl.load(places) * 3)


def blocks(kernel, target):
    registers = usage_of(kernel.asm["cubin"]).registers
    return blocks_per_sm(target, kernel.metadata.num_warps, kernel.metadata.shared, registers)


def test_grid_is_exactly_the_plain_kernel():
    source = triton.compiler.ASTSource(scale, {"x": "*fp32", "count": "i32"})
    plain = triton.compile(source, GPUTarget("cuda", 90, 32))
    ours = compile(scale, {"x": "*fp32", "count": "i32"}, {}, "sm_90", strategy="grid")
    assert ours.asm["ptx"] == plain.asm["ptx"]


@pytest.mark.parametrize("strategy", ["atomic", "static", "clc", "clc-standin"])
def test_the_tile_reads_no_register_of_the_launch_and_never_returns(strategy):
    plain, ours = (compile(scale, SIGNATURE, strategy=it) for it in ("grid", strategy))
    assert ours.asm["ttgir"] == plain.asm["ttgir"]
    (tile,) = re.findall(r"xor.b32 %clc_tid_x(.*)\$L__clc_tile_end:", ours.asm["ptx"], re.S)
    assert "st.global" in tile
    assert not re.search(r"%n?ctaid|%tid|\bret;", tile)


def test_shared_memory_in_assembly_gets_a_barrier_between_tiles():
    @triton.jit
    def kernel(x, count, TEXT: tl.constexpr):
        word = tl.inline_asm_elementwise(TEXT, "=r,r", [count], tl.int32, False, 1)
        tl.store(x + tl.program_id(0), word)

    for text, barriers in (
        ("mov.u32 $0, $1;", 0),
        ("{ .shared .b32 w; st.shared.b32 [w], $1; ld.shared.b32 $0, [w]; }", 1),
    ):
        ptx = compile(kernel, SIGNATURE, {"TEXT": text}, strategy="static").asm["ptx"]
        assert len(re.findall(r"bar(rier)?\.", ptx)) == barriers


@triton.jit
def doubles_after_assembly(x, count, TEXT: tl.constexpr):
    tl.inline_asm_elementwise(TEXT, "=r", [], tl.int32, False, 1)
    places = x + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(places, tl.load(places) * 2)


@pytest.mark.parametrize(
    ("text", "has_ir_loop"), [("mov.u32 $0, 0;", False), ("cp.async.bulk.commit_group;", True)]
)
def test_ptx_that_cannot_be_repeated_is_not_spliced(text, has_ir_loop):
    kernel = compile(doubles_after_assembly, SIGNATURE, {"TEXT": text}, "sm_90", strategy="atomic")
    assert ("scf.while" in kernel.asm["ttir"]) == has_ir_loop
    assert ("$L__clc_tile_end" in kernel.asm["ptx"]) != has_ir_loop
    x = np.ones(5 * 1024, np.float32)
    clc.check(kernel, x, 0, grid=5, schedules=1)
    assert (x == 2).all()


@pytest.mark.parametrize(("target", "strategy"), [("sm_90a", "atomic"), ("sm_100a", "clc")])
@pytest.mark.parametrize("name", ["rms_norm", "embedding"])
def test_the_blocks_for_each_sm_are_kept(name, target, strategy):
    (case,) = (it for it in CASES if it.name == name)
    signature, constexprs, options = case.specialization()
    plain, ours = (
        blocks(
            compile(case.kernel, signature, constexprs, target, strategy=it, **options),
            find_target(target),
        )
        for it in ("grid", strategy)
    )
    assert ours >= plain


@pytest.mark.parametrize(
    ("warps", "shared_bytes", "registers", "expected"),
    [(8, 0, 38, 6), (4, 0, 72, 7), (1, 0, 20, 32), (4, 73728, 32, 3), (16, 0, 41, 2)],
)
def test_occupancy(warps, shared_bytes, registers, expected):
    hopper = find_target("sm_90")
    assert blocks_per_sm(hopper, warps, shared_bytes, registers) == expected
    limit = register_limit(hopper, warps, expected)
    assert blocks_per_sm(hopper, warps, 0, limit) >= expected
    assert blocks_per_sm(hopper, warps, 0, limit + 1) < expected
