"""Gluon, its partitions as roles, and programs of several blocks."""

import re
import runpy

import pytest

pytest.importorskip("triton")

import gluon_forms as forms
import triton

import clc_passes as clc
from clc_passes.runtime import occupancy
from clc_passes.triton import compile, persistent
from clc_passes.triton.version import triton_release
from kernels.gluon import hopper_gemm

POINTER = "*i32:16"
OUT = triton.MockTensor(triton.language.int32)

_PREAMBLE = """\
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier
from clc_passes.triton import tiles

@gluon.jit
def write(out):
    for _ in range(tiles()):
        gl.store(out, gl.program_id(0))

@gluon.jit
def read(out):
    for _ in range(tiles()):
        gl.store(out, gl.load(out + gl.program_id(0)))

@gluon.jit
def claim(out):
    for _ in range(tiles(issuer=True)):  # in claim
        gl.store(out, 1)

@gluon.jit
def peek(out):
    gl.store(out, gl.program_id(0))  # in peek

@gluon.jit
def kernel(out):
"""


@pytest.fixture
def written(tmp_path):
    """Gives a Gluon kernel with these lines, and the number of the line that has a comment."""

    def load(*lines, comment="here"):
        text = _PREAMBLE + "".join(f"    {it}\n" for it in lines)
        (path := tmp_path / "kernel.py").write_text(text)
        before = text.partition(f"# {comment}")[0]
        return runpy.run_path(str(path))["kernel"], before.count("\n") + 1

    return load


def specialize(*names):
    workers = len(names) - 1
    partitions = ", ".join(f"({it}, (out,))" for it in names)
    return f"gl.warp_specialize([{partitions}], {[1] * workers}, {[40] * workers})"


def pointers(kernel):
    return {name: POINTER for name in kernel.arg_names if name.islower()}


def count(pattern, compiled):
    return len(re.findall(pattern, compiled.asm["ptx"]))


def test_parked_warps_join_the_clusters_first_barrier():
    kernel = forms.specialized_tile
    compiled = compile(kernel, pointers(kernel), target="sm_90", strategy="atomic", num_ctas=2)
    assert count(r"barrier\.cluster\.arrive\.relaxed;", compiled) == 2


@pytest.mark.parametrize(
    ("partitions", "issuer"),
    [(("write", "write"), 0), (("write", "read"), 1), (("read", "write", "claim"), 2)],
)
def test_the_issuer_is_the_named_partition_or_the_one_that_loads(written, partitions, issuer):
    kernel, _ = written(specialize(*partitions))
    text = compile(kernel, {"out": POINTER}).asm["ttgir"]
    asks = ["__clc_before_tiles" in it for it in re.split(r"\bpartition\d\(", text)]
    assert asks == [place == issuer for place in range(len(partitions))]


@pytest.mark.parametrize(
    ("lines", "comment", "message"),
    [
        ([specialize("claim", "claim")], "in claim", "only one partition may claim"),
        ([specialize("write", "peek")], "in peek", "outside the loop over tiles"),
        (["write(out)", specialize("claim", "write")], "in claim", "a second loop"),
        ([specialize("write", "read"), specialize("claim", "read")], "in claim", "a second loop"),
        (
            ["if gl.load(out):", f"    {specialize('claim', 'read')}"],
            "in claim",
            "exactly once",
        ),
    ],
)
def test_misplaced_loops(written, lines, comment, message):
    kernel, line = written(*lines, comment=comment)
    with pytest.raises(clc.CompileError, match=rf"kernel.py:{line}:\d+: error: .*{message}"):
        compile(kernel, {"out": POINTER})


def test_an_mbarrier_that_may_outlive_its_tile_keeps_the_kernel_plain(written):
    kernel, line = written(
        "barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())",
        "if gl.program_id(0) > 0:",
        "    mbarrier.init(barrier, count=1)  # here",
    )
    metadata = compile(kernel, {"out": POINTER}).metadata
    assert metadata.clc_strategy == "grid"
    assert f"kernel.py:{line}: 'ttng.init_barrier' must run once" in metadata.clc_plain_reason


def test_a_tensor_carried_on_pairs():
    metadata = compile(forms.column_sums, pointers(forms.column_sums), num_ctas=2).metadata
    if triton_release() >= (3, 9):
        assert metadata.clc_strategy == "clc"
    else:
        assert metadata.clc_strategy == "grid" and "Triton before 3.9" in metadata.clc_plain_reason


def test_a_launch_starts_as_many_clusters_as_fit(gpu, monkeypatch):
    monkeypatch.setattr(occupancy, "resident_workers", lambda *given: 120 // given[-1][0])
    configs = [triton.Config({}, num_ctas=2), triton.Config({})]

    def time(launch, quantiles):
        launch()
        return [1] * len(quantiles)

    kernel = persistent(forms.whole, strategy="static")
    triton.autotune(configs, [], do_bench=time)(kernel)[30, 7](OUT)
    assert [it.grid for it in gpu.launches[:2]] == [(60, 1, 1), (120, 1, 1)]
    assert {it.arguments[1:] for it in gpu.launches} == {(30, 7, 1)}


def test_hopper_gemm():
    kernel = hopper_gemm.TILING.compile(hopper_gemm.gemm_kernel, "sm_90a")
    assert kernel.metadata.clc_strategy == "atomic" and kernel.metadata.shared <= 227 * 1024
    assert count(r"mbarrier\.init", kernel) == 2 * hopper_gemm.TILING.stages + 4
