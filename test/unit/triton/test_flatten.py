"""Which kernels `flatten=True` lets Triton fuse and pipeline."""

import re
import runpy
import warnings

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
import triton_hazards as hazards

from benchmarks.workloads.library import CASES
from benchmarks.workloads.triton.compiles import compilers
from clc_passes.triton import compile


def _loop_depth(text):
    indents = re.findall(r"^( *)(?:%\S+ = )?scf\.for ", text, re.M)
    return len(set(indents))


@pytest.mark.parametrize("strategy", ["atomic", "static"])
@pytest.mark.parametrize("sm", [90, 100])
def test_flatten_fuses_the_tile_loop_with_the_inner_one(sm, strategy):
    asm = compilers("matmul", sm)[1](strategy=strategy, flatten=True, num_stages=3).asm
    assert (_loop_depth(asm["ttir"]), _loop_depth(asm["ttgir"])) == (2, 1)
    # Two operands in each of the two stages that run ahead, and in the loop.
    assert asm["ptx"].count("cp.async.bulk.tensor") >= 6


_KERNEL = """\
import triton
import triton.language as tl

@triton.jit(noinline=True)
def far(flags):
    return tl.load(flags)

@triton.jit
def kernel(x, flags, n):
    tile = x + tl.program_id(0) * 1024 + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    {}
    values = tl.load(tile + n)
    {}
    tl.store(tile, tl.dot(values, values).to(tl.float16))
"""
_ASM = "n += tl.inline_asm_elementwise('', '=r', [], tl.int32, {}, 1)"


def _compile(tmp_path, before, after, **options):
    path = tmp_path / "kernel.py"
    path.write_text(_KERNEL.format(before, after))
    signature = {"x": "*fp16:16", "flags": "*i32", "n": "i32:16"}
    kernel = runpy.run_path(str(path))["kernel"]
    target = "sm_120" if "warp_specialize" in after else "sm_80"
    return compile(kernel, signature, {}, target, flatten=True, **options)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("tl.store(tile, 1)  # here", "", "this write before a load"),
        ("tl.atomic_add(flags, 1, sem='acquire')  # here", "", "this write before a load"),
        ("", "for i in range(n): tl.store(flags + i, tl.load(flags))  # here", "write before"),
        ("while tl.atomic_cas(flags, 0, 1) > 0: pass  # here", "tl.store(flags, 0)", "atomic_cas"),
        ("n += tl.load(flags, volatile=True)  # here", "", "volatile load"),
        (_ASM.format(False) + "  # here", "", "inline_asm"),
        ("n += far(flags)  # here", "", "'tt.call'"),
        ("", "tl.device_print('n', n)  # here", "'tt.print'"),
        ("", "for i in tl.range(n, warp_specialize=True): tl.store(flags, i)  # here", "warp_spec"),
        ("", "tl.debug_barrier()  # here", "barrier"),
        ("t = n\n    for i in range(8): t += i * n  # here", "tile += t", "same for every tile"),
        ("n += tl.load(flags + tl.extra.cuda.smid())  # here", "", "previous tile stored"),
    ],
)
def test_a_tile_that_cannot_be_overlapped_runs_alone(tmp_path, before, after, cause):
    with pytest.warns(RuntimeWarning, match=f"flatten=True is ignored.*{cause}") as caught:
        compiled = _compile(tmp_path, before, after)
    (warning,) = caught
    lines = _KERNEL.format(before, after).split("\n")
    assert warning.filename == str(tmp_path / "kernel.py")
    assert lines[warning.lineno - 1].endswith("# here")
    assert "tt.flatten" not in compiled.asm["ttir"]
    assert "async_copy" not in compiled.asm["ttgir"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "tl.atomic_add(flags, 1)"),
        (_ASM.format(True) + " * 16", "for i in range(2): tl.store(flags + i, n)"),
        ("if tl.load(flags) == tl.max(tl.arange(0, 4)): return", ""),
    ],
)
def test_a_tile_that_loads_and_then_writes_is_flattened(tmp_path, before, after):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert "tt.flatten" in _compile(tmp_path, before, after).asm["ttir"]


def test_a_load_of_the_worker_s_own_place_stays_after_its_store():
    signature = {"counts": "*fp16:16", "identity": "*fp16:16", "tickets": "*i32", "depth": "i32"}
    with pytest.warns(RuntimeWarning, match="may read what the worker's previous tile stored"):
        compiled = compile(hazards.count_in_memory, signature, target="sm_90", flatten=True)
    assert "tt.flatten" not in compiled.asm["ttir"]


def test_a_lone_worker_s_loads_stay_after_its_stores(tmp_path):
    with pytest.warns(RuntimeWarning, match="previous tile stored"):
        _compile(tmp_path, "", "", max_workers=1)


def test_an_inner_loop_never_ends_below_its_start():
    @triton.jit
    def kernel(out, start, end):
        for index in range(start, end):
            tl.store(out + index, 1)

    signature = {"out": "*i32", "start": "i32", "end": "i32"}
    text = compile(kernel, signature, target="sm_90", flatten=True).asm["ttir"]
    bound = re.search(r"(%\w+) = arith\.maxsi %start, %end", text)[1]
    assert f" = %start to {bound} step" in text


def test_a_fused_loop_that_would_spill_is_declined():
    (case,) = (it for it in CASES if it.name == "matmul")
    signature, constexprs, options = case.specialization()
    with pytest.warns(RuntimeWarning, match="flatten=True is ignored.*would spill"):
        compiled = compile(case.kernel, signature, constexprs, "sm_90a", flatten=True, **options)
    assert "tt.flatten" not in compiled.asm["ttir"]
