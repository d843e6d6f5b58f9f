"""The manual's Mosaic GPU example, through JAX's own back end and then the checker."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import manual
import numpy as np
import pytest
from cuda import pathfinder

import clc_passes as clc
from clc_passes.frontend import Form

pytest.importorskip("jax.experimental.mosaic.gpu", reason="needs jax")
import mosaic_kernels

TILES, WORKERS = 7, 2
COMPILE = """
import ctypes, sys
module = sys.stdin.buffer.read()
ctypes.CDLL(sys.argv[1]).MosaicGpuCompile(module, len(module))
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return manual.load("mosaic.md", tmp_path_factory.mktemp("manual"))


@pytest.fixture
def assembled(tmp_path):
    """Gives a module's PTX, once JAX has made a cubin of it. It then fails to load that."""
    if (plugin := importlib.util.find_spec("jax_plugins")) is None:
        pytest.skip("needs jax-cuda13-pjrt")
    library = next(Path(plugin.submodule_search_locations[0]).glob("*/xla_cuda_plugin.so"))
    toolkit = Path(pathfinder.find_nvidia_binary_utility("ptxas")).parents[1]

    def assemble(module, major):
        driver = ["-o", tmp_path / "libcuda.so.1", Path(__file__).with_name("no_gpu.c")]
        subprocess.run(["cc", "-shared", "-fPIC", f"-DMAJOR={major}", *driver], check=True)
        variables = {
            "LD_LIBRARY_PATH": tmp_path, "CUDA_ROOT": toolkit, "MOSAIC_GPU_DUMP_TO": tmp_path,
            "PATH": f"{toolkit}/bin:{os.environ['PATH']}",
        }  # fmt: skip
        command = [sys.executable, "-c", COMPILE, library]
        done = subprocess.run(
            command, input=module, env=os.environ | variables, capture_output=True
        )
        reports = [it.read_text() for it in tmp_path.glob("*.ptxas")]
        assert reports and "registers" in reports[0], done.stderr.decode()[-3000:]
        return next(tmp_path.glob("*.ptx")).read_text()

    return assemble


def test_the_examples_clc_form_is_assembled(example, assembled):
    ptx = assembled(example.on_blackwell.module, major=10)
    assert ".target sm_100a" in ptx and "clusterlaunchcontrol.try_cancel" in ptx
    assert "cp.async.bulk.tensor" in ptx and "mbarrier.inval" in ptx


@pytest.mark.parametrize(("target", "major"), [("sm_90a", 9), ("sm_100a", 10)])
@pytest.mark.parametrize("name", ["copy", "ragged_pipeline", "two_warpgroups", "multicast"])
def test_a_kernel_with_tma_passes_the_checker(example, assembled, name, target, major):
    case = mosaic_kernels.CASES[name](TILES)
    persistent = example.Persistent(case.kernel, *case.shapes, form=Form(target), workers=WORKERS)
    assert persistent.lowered.strategy == {9: "atomic", 10: "clc"}[major]

    x, out = case.inputs[0], np.zeros_like(case.expected)
    box = mosaic_kernels.TILE, mosaic_kernels.TILE
    maps = [clc.TensorMap(x, (box[0] // case.cluster, box[1])), clc.TensorMap(out, box)]
    if name == "two_warpgroups":
        maps.reverse()  # They are in the order of their first use.
    steps = persistent.lowered.steps(case.grid, WORKERS)
    counter = np.zeros(2, np.int32)
    added = [*steps.arguments[:3], counter] if steps.buffers else []
    clc.check(
        assembled(persistent.module, major), b"".join(map(bytes, maps)), *added,
        grid=steps.grid, block=case.threads, cluster=persistent.lowered.cluster, workers=WORKERS,
        dynamic_shared_memory=2**16, memory={"x": x, "out": out}, schedules=2,
    )  # fmt: skip
    np.testing.assert_array_equal(out, case.expected)
    assert not counter.any()


@pytest.mark.parametrize(
    "options",
    [{"strategy": "clc-standin"}, {"order": "longest-first"}, {"dependent_launch": True}],
    ids=str,
)
def test_other_forms_are_assembled(example, assembled, options):
    """JAX's back end drops the attributes of some nvvm ops that Mosaic GPU does not use."""
    case, form = mosaic_kernels.ragged_pipeline(TILES), Form("sm_90a", **options)
    persistent = example.Persistent(case.kernel, *case.shapes, form=form, workers=WORKERS)
    assert persistent.lowered.convention.sorts == ("order" in options)
    assert "mbarrier.inval" in assembled(persistent.module, major=9)


def test_swizzled_operands_keep_their_alignment(example, assembled):
    case = mosaic_kernels.matmul(TILES)
    persistent = example.Persistent(case.kernel, *case.shapes, form=Form("sm_90a"), workers=WORKERS)
    ptx = assembled(persistent.module, major=9)
    assert persistent.lowered.strategy == "atomic" and "wgmma" in ptx
    assert re.findall(r"(?m)^\s*\.shared .*\[(\d+)\];", ptx) == ["1024"]


def test_a_function_that_is_more_than_a_kernel_is_refused(example):
    with pytest.raises(ValueError, match="expected one kernel"):
        example.Persistent(
            lambda x: example.plain(x) + 1, example.SHAPE, form=Form("sm_90a"), workers=1
        )
