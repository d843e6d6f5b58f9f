"""`tile_count`, `worker_id`, and the advice for a kernel that has a stride loop of its own."""

import sys
import warnings

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl

import clc_passes as clc
from clc_passes.triton import compare, compile, tile_count, tiles, worker_id

SIGNATURE = {"out": "*i32", "live": "*i32"}


@triton.jit
def counted(out, live):
    tile_count(tl.cdiv(tl.sum(tl.load(live + tl.arange(0, 4))), 2))
    tl.store(out + tl.program_id(0), 1)


@triton.jit
def counted_loop(out, live):
    tile_count(tl.load(live))
    for _ in range(tiles()):
        tl.store(out + tl.program_id(0), 1)


@pytest.mark.parametrize("kernel", [counted, counted_loop])
@pytest.mark.parametrize("strategy", ["atomic", "static", "clc", "grid"])
def test_the_count_is_read_once_ahead_of_the_tiles(kernel, strategy):
    ttir = compile(kernel, SIGNATURE, strategy=strategy).asm["ttir"]
    assert ttir.count("tt.load") == 1
    assert ttir.index("tt.load") < ttir.index("scf.") < ttir.index("tt.store")


@triton.jit
def misuse(out, live, HOW: tl.constexpr):
    if HOW == "by tile":
        tile_count(tl.load(live + tl.program_id(1)))
    elif HOW == "late":
        tl.store(live, 1)
        tile_count(tl.load(live))
    elif HOW == "branch":
        if tl.load(out) > 0:
            tile_count(3)
    elif HOW == "twice":
        tile_count(3)
        tile_count(4)
    elif HOW == "in loop":
        for _ in range(tiles()):
            tile_count(3)
    else:
        tl.store(out + worker_id(), 1)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("by tile", "depends on tl.program_id"),
        ("late", "after a branch or a write"),
        ("branch", "after a branch or a write"),
        ("twice", "state the count once"),
        ("in loop", "must come before the loop"),
        ("unbounded", "give max_workers"),
    ],
)
def test_misuse_names_its_line(how, message):
    with pytest.raises(clc.CompileError, match=rf"test_builtins.py:\d+.*{message}"):
        compile(misuse, SIGNATURE, {"HOW": how})


@pytest.mark.parametrize("target", ["sm_100a", "gfx942"])
def test_worker_id_is_the_launched_block(target):
    compiled = compile(misuse, SIGNATURE, {"HOW": "right"}, target, max_workers=8)
    assert compiled.metadata.clc_strategy == "atomic"
    assert "worker_id" not in compiled.asm["llir"]
    assert "tt.get_program_id x" in compiled.asm["ttir"]


@triton.jit
def strides(out, live, HOW: tl.constexpr):
    count, first = tl.load(live), tl.program_id(0)
    if HOW == "programs":
        for row in range(first * 4, count, tl.num_programs(0) * 4):
            tl.store(out + row, 1)
    else:
        for row in range(first, count, HOW):
            tl.store(out + row, 1)


@pytest.mark.parametrize(("how", "is_stride"), [("programs", True), (132, True), (1, False)])
def test_a_stride_loop_gets_advice(how, is_stride):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compile(strides, SIGNATURE, {"HOW": how})
    assert any("range(tiles())" in str(it.message) for it in caught) == is_stride


def test_compare_says_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(clc.LaunchError, match="needs a GPU"):
        compare(counted, grid=(1,))
