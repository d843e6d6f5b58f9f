"""The code that comes out."""

import os
import re
import subprocess
import sys

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton_conformance import SIGNATURE as BYTES
from triton_conformance import dot

from benchmarks.workloads.triton.compiles import compilers
from clc_passes.conversion.schedulers.spread import COLUMNS
from clc_passes.triton import compile, persistent, tiles
from clc_passes.triton.version import triton_release
from kernels.triton import column_sums


@pytest.mark.parametrize(("sm", "mma"), [(90, "wgmma.mma_async"), (100, "tcgen05.mma")])
@pytest.mark.parametrize("name", ["matmul", "grouped GEMM", "attention"])
def test_the_examples_inner_loops_stay_pipelined(name, sm, mma):
    plain, ours = (build() for build in compilers(name, sm))
    for instruction in (mma, "cp.async.bulk.tensor"):
        assert ours.asm["ptx"].count(instruction) == plain.asm["ptx"].count(instruction) > 1
    assert ours.asm["ptx"].count("tcgen05.alloc") == (sm == 100)
    assert 16 <= ours.metadata.shared - plain.metadata.shared < 112


def test_libdevice_and_the_scheduler_are_both_linked():
    @triton.jit
    def kernel(x, out):
        for _ in range(tiles()):
            tl.store(out + tl.program_id(0), libdevice.erf(tl.load(x)))

    ptx = compile(kernel, SIGNATURE, {}, "sm_90").asm["ptx"]
    assert "atom." in ptx and ".extern .func" not in ptx


def test_loads_through_pointers_stay_pipelined():
    plain, ours = (
        compile(dot, BYTES, {"DTYPE": tl.float16}, "sm_80", strategy=it, num_stages=4)
        for it in ("grid", "atomic")
    )
    assert "memdesc<3x64x32xf16" in ours.asm["ttgir"]
    assert ours.asm["ptx"].count("cp.async.cg") == plain.asm["ptx"].count("cp.async.cg") > 0


@pytest.mark.parametrize(
    ("target", "strategy", "mark"),
    [
        ("sm_80", "atomic", "%clock"),
        ("sm_90a", "static", "%nctaid.x"),
        ("sm_90a", "clc-standin", "mbarrier.complete_tx"),
        ("sm_100a", "clc", "clusterlaunchcontrol.query_cancel"),
        ("sm_120", "clc", "clusterlaunchcontrol.query_cancel"),
        ("gfx942", "atomic", "global_atomic_add v"),
        ("gfx1100", "atomic", "global_atomic_add_u32"),
    ],
)
def test_carried_values(target, strategy, mark):
    signature = {"x": "*fp16:16", "sums": "*fp32:16", "count": "i32"}
    constexprs = {"WIDTH": 256, "ROWS": 8}
    asm = compile(
        column_sums.column_sums_kernel, signature, constexprs, target, strategy=strategy
    ).asm
    assert mark in asm.get("ptx", asm.get("amdgcn"))
    assert re.search(r"scf\.while .* -> \(.*tensor<8x256xf32>", asm["ttir"])


@triton.jit
def total(x, out):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.arange(0, 1024))))


SIGNATURE = {"x": "*fp32", "out": "*fp32"}


@pytest.mark.parametrize("strategy", ["atomic", "clc"])
def test_the_state_follows_tritons_shared_memory(strategy):
    own_bytes = compile(total, SIGNATURE, strategy="grid").metadata.shared
    compiled = compile(total, SIGNATURE, strategy=strategy)
    assert re.findall(r"^\S* ?\.shared .*", compiled.asm["ptx"], re.M) == [
        ".extern .shared .align 16 .b8 global_smem[];"
    ]
    assert f"global_smem+{own_bytes}" in compiled.asm["ptx"]
    assert compiled.metadata.shared == own_bytes + {"atomic": 88, "clc": 32}[strategy]


@pytest.mark.skipif(triton_release() < (3, 9), reason="needs Triton's min_shared_mem")
def test_the_state_lies_within_the_least_shared_memory():
    most = 227 * 1024
    for kernel in (total, persistent(total, flatten=True)):
        assert compile(kernel, SIGNATURE, {}, "sm_90", min_shared_mem=most).metadata.shared == most


def test_batches_are_spread_where_tiles_may_differ():
    @triton.jit
    def ragged(x, out, IS_RAGGED: tl.constexpr):
        count = tl.load(out + tl.program_id(0) * IS_RAGGED).to(tl.int32)
        for index in range(count):
            tl.store(x + tl.program_id(0) * 64 + index, 0.0)

    for is_ragged in (0, 1):
        ptx = compile(ragged, SIGNATURE, {"IS_RAGGED": is_ragged}, "sm_90").asm["ptx"]
        assert (f", {COLUMNS};" in ptx) == is_ragged


@triton.jit
def place(count):
    if count > 3:
        return tl.program_id(0) + tl.program_id(0)
    return tl.program_id(1) * tl.num_programs(0)


@triton.jit(noinline=True)
def store_at_place(out, count):
    if count > 1:
        tl.store(out + place(count), 1)


@pytest.mark.parametrize("target", ["sm_90", "sm_100a", "gfx942"])
def test_functions_that_are_not_inlined_are_given_the_tile(target):
    @triton.jit
    def kernel(out, count):
        tl.store(out + tl.program_id(0), tl.program_id(1))
        store_at_place(out, count)

    text = compile(kernel, {"out": "*i32", "count": "i32"}, target=target).asm["ttir"]
    main, *helpers = re.sub(r" loc\(.*?\)+(?=[,)\s])", "", text).split("tt.func ")[1:]
    assert len(helpers) == 2 and not re.search("get_program_id|get_num_programs", "".join(helpers))
    x, y = re.search(r"tt\.addptr %out, (\S+) .*\n *tt\.store \S+, (\S+) ", main).groups()
    assert re.search(rf"tt\.call @\S*store_at_place\S*\(%out, %count, {x}, {y}, %\w+\)", main)


def test_a_worker_cap_makes_auto_choose_atomic():
    assert compile(persistent(total, max_workers=9), SIGNATURE).metadata.clc_strategy == "atomic"


def test_a_dependent_launch_waits_before_it_touches_the_counter():
    ptx = compile(total, SIGNATURE, target="sm_90", launch_pdl=True).asm["ptx"]
    assert ptx.index("griddepcontrol.wait") < re.search(r"atom\S*\.add", ptx).start()


def test_line_numbers_survive():
    line = total.fn.__code__.co_firstlineno + 2
    assert re.search(rf"\.loc\s+\d+ {line} ", compile(total, SIGNATURE).asm["ptx"])


def test_set_up_stays_outside_a_loop_that_triton_drops():
    @triton.jit
    def kernel(x, out):
        tl.store(out, 1.0)
        for _ in range(tiles()):
            pass

    text = compile(kernel, SIGNATURE).asm["ttir"]
    assert text.index("tt.store") < text.index("scf.while")


def test_mlir_is_loaded_only_to_compile():
    code = "import sys, clc_passes.triton; sys.exit('mlir.ir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_interpreter(tmp_path):
    script = tmp_path / "interpreted.py"
    script.write_text("""
import numpy as np, triton, triton.language as tl
from clc_passes.triton import persistent, tiles

@triton.autotune([triton.Config({"strategy": "static"})], key=[])
@persistent(swizzle=2)
@triton.jit
def kernel(address):
    total = 0
    for _ in range(tiles()):
        total += 10 * tl.program_id(0) + tl.program_id(1)
    tl.atomic_add(address.to(tl.int64).to(tl.pointer_type(tl.int32)), total)

out = np.zeros(1, np.int32)
kernel[4, 3](out.ctypes.data)
print(out[0])
""")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert int(printed) == sum(10 * x + y for x in range(4) for y in range(3))
