"""The Gluon examples, whose partitions take their tiles from one ring."""

import numpy as np
import pytest

import clc_passes as clc

triton = pytest.importorskip("triton", "3.9")

from kernels.gluon import blackwell_gemm, hopper_gemm  # noqa: E402


@pytest.mark.parametrize(
    ("example", "target"), [(blackwell_gemm, "sm_100a"), (hopper_gemm, "sm_90a")]
)
def test_gemm(example, target):
    tiling, reports = example.TILING, []
    rows = 2 * tiling.m + 8
    random, shapes = np.random.default_rng(0), ((rows, 128), (72, 128), (rows, 72))
    a, b, c = (random.integers(-2, 3, it).astype(np.float16) for it in shapes)
    options = {"workers": 1, "schedules": 1, "early_failure_rate": 0, "after_each": reports.append}
    clc.check(tiling.compile(example.gemm_kernel, target), a, b, c, grid=tiling.grid(c), **options)
    np.testing.assert_array_equal(c, a @ b.T)
    assert (reports[0].workers, reports[0].grants) == (1, 2 * (target == "sm_100a"))
