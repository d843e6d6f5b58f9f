"""The PTX of the CuTe DSL examples, launched by their own host code."""

import ml_dtypes
import numpy as np
import pytest

import clc_passes as clc
from clc_passes.sim.cute.driver_maps import encode_tiled

cute = pytest.importorskip("cutlass.cute")

from cutlass.cute.runtime import from_dlpack  # noqa: E402

from kernels.cute.library import compile_example  # noqa: E402


@pytest.fixture
def example(tmp_path):
    return lambda name, target="sm_100a", **options: compile_example(
        f"kernels.cute.{name}", target, tmp_path, **options
    )


@pytest.mark.parametrize(
    ("name", "target", "rows"), [("blackwell_gemm", "sm_100a", 600), ("hopper_gemm", "sm_90a", 300)]
)
def test_gemm(example, name, target, rows):
    random, shapes = np.random.default_rng(0), ((rows, 128), (72, 128), (rows, 72))
    a, b, c = (random.integers(-2, 3, it).astype(ml_dtypes.bfloat16) for it in shapes)
    reports = []
    options = {"workers": 1, "schedules": 1, "early_failure_rate": 0, "after_each": reports.append}
    found = clc.check(example(name, target), a, b, c, rows, 72, 128, **options)
    assert {it.rule for it in found.warnings} <= {"mbarrier-scope"}
    np.testing.assert_array_equal(c.astype("f4"), a.astype("f4") @ b.astype("f4").T)
    assert (reports[0].workers, reports[0].grants) == (1, 2 * (target == "sm_100a"))


def test_warp_roles_agree_on_the_chunks_of_a_batch_invariant_gemm(example):
    kernel = example("hopper_gemm", "sm_90a", tile_n=64, cluster=1, batch_invariant=True)
    depth, random, found = 64 * 27, np.random.default_rng(0), set()
    a, b = (random.normal(size=(it, depth)).astype(ml_dtypes.bfloat16) for it in (130, 64))
    for rows, workers in ((8, 1), (8, 2), (8, 5), (130, 3)):
        c = np.zeros((rows, 64), ml_dtypes.bfloat16)
        clc.check(kernel, a[:rows], b, c, rows, 64, depth, workers=workers, schedules=1)
        expected = a[:rows].astype("f4") @ b.astype("f4").T
        np.testing.assert_allclose(c.astype("f4"), expected, rtol=0.01, atol=0.01)
        found.add(c[:8].tobytes())
    assert len(found) == 1


@pytest.mark.parametrize(
    ("options", "threads"),
    [({}, 96), ({"cluster": (2, 1, 1), "roles": True}, 64), ({"strategy": "atomic"}, 96)],
)
def test_each_tile_runs_once(example, options, threads):
    hits, totals = np.zeros(16, np.int32), np.zeros(5, np.int32)
    clc.check(example("census", **options), hits, totals, 4, 2, 2, 16, schedules=2)
    assert (hits == threads).all() and totals[:2].tolist() == [16 * threads, 0]


@pytest.mark.parametrize("bulk", [False, True])
def test_scatter_add(example, bulk):
    random = np.random.default_rng(0)
    index, rows = random.integers(0, 5, 60, np.int32), random.integers(0, 9, (60, 8)).astype("f4")
    out, expected = np.zeros((2, 5, 8), np.float32)
    np.add.at(expected, index, rows)
    clc.check(example("scatter_add", bulk=bulk), out, index, rows, 5, 60, 8, schedules=2)
    np.testing.assert_array_equal(out, expected)


@cute.kernel
def _double(x: cute.Tensor, y: cute.Tensor):
    place = cute.arch.block_idx()[0], cute.arch.thread_idx()[0]
    y[place] = 2 * x[place]


@cute.jit
def _launch(x: cute.Tensor, y: cute.Tensor):
    _double(x, y).launch(grid=(x.shape[0], 1, 1), block=(8, 1, 1))


def test_tensors_and_source_lines(tmp_path):
    x, y = np.arange(48, dtype=np.float32).reshape(3, 16)[:, :8], np.zeros((3, 8), np.float32)
    tensors = from_dlpack(x).mark_layout_dynamic(1), from_dlpack(y)
    flags = f"--gpu-arch sm_90a --generate-line-info --keep-ptx --dump-dir {tmp_path}"
    compiled = cute.compile(_launch, *tensors, options=flags)
    for arguments in (tensors, (x, y)):
        y[:] = 0
        clc.check(compiled, *arguments, schedules=1)
        assert (y == 2 * x).all()
    with pytest.raises(clc.sim.RuleError, match=r"test_launches.py:\d+.*out-of-bounds"):
        clc.check(compiled, x, y[:2])
    with pytest.raises(clc.LaunchError, match="--keep-ptx"):
        clc.check(cute.compile(_launch, *tensors, options="--gpu-arch sm_90a"), x, y)


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16])
def test_a_map_of_the_driver_is_one_of_ours(dtype):
    x, made = np.zeros((8, 64), dtype)[:, :16], np.zeros(128, np.uint8)
    lists = [np.array(*it) for it in (([16, 8], "u8"), (x.strides, "u8"), ([8, 4], "u4"))]
    lists.append(np.ones(2, "u4"))

    def encode(address):
        code = {8: 8, 2: 9}[x.itemsize]
        encode_tiled(
            made.ctypes.data, code, 2, address, *(it.ctypes.data for it in lists), 0, 3, 0, 1
        )

    encode(x.ctypes.data)
    assert bytes(made) == bytes(clc.TensorMap(x, (4, 8), swizzle=128, fill="nan"))
    with pytest.raises(clc.LaunchError, match="give it multiples of 16"):
        encode(x.ctypes.data + 8)


@pytest.mark.parametrize("strategy", ["auto", "atomic"])
def test_a_plan_is_made_and_followed(example, strategy):
    offsets = np.array([0, 3, 3, 90, 100], np.int32)
    rows = np.random.default_rng(0).integers(0, 9, (100, 128)).astype(np.float32)
    expected = [it.sum(0) for it in np.split(rows, offsets[1:-1])]
    kernel = example("segment_sum", strategy=strategy)
    for force_cuts in (False, True):
        sums = np.full((4, 128), -1, np.float32)
        clc.check(kernel, offsets, rows, sums, 4, schedules=1, force_cuts=force_cuts)
        np.testing.assert_array_equal(sums, expected)
