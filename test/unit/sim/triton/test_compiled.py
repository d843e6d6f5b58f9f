"""The sm_100a PTX of Triton kernels, with workers that take several tiles."""

import numpy as np
import pytest

import clc_passes as clc

triton = pytest.importorskip("triton")

import triton_conformance as conformance  # noqa: E402

from benchmarks.workloads.triton import clc_matmuls  # noqa: E402
from clc_passes.triton import compile  # noqa: E402
from kernels.triton import attention, column_sums, decode, grouped_gemm, matmul  # noqa: E402

SMALL = {"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 64}
OPERANDS = ("tensordesc<fp16[128, 64]>", "tensordesc<fp16[64, 64]>", "*fp16:16")


def halves(*shape):
    """Small integers, whose products and sums are exact."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float16)


def attended(q, k, v, is_causal=False):
    scores = q.astype(float) @ k.T / q.shape[1] ** 0.5
    weights = np.exp(scores) * (np.tri(*scores.shape) if is_causal else 1)
    return weights @ v / weights.sum(1, keepdims=True)


def check(kernel, *arguments, grid, takes_tiles=True):
    """A tile that ran twice would race with itself or count twice. One that is lost shows."""
    reports = []
    clc.check(kernel, *arguments, grid=grid, schedules=1, seed=1, after_each=reports.append)
    [report] = reports
    if takes_tiles:
        assert report.grants > 1 and report.workers + report.grants == np.prod(grid)


def compile_example(kernel, types, constants):
    signature = dict(zip(kernel.arg_names, types, strict=False))
    return compile(kernel, signature, constants, "sm_100", strategy="clc")


def test_matmul():
    kernel = compile_example(matmul.matmul_kernel, (*OPERANDS, *["i32:16"] * 3), SMALL)
    a, b, c = halves(272, 128), halves(128, 128), halves(272, 128)
    check(kernel, a, b, c, 272, 128, 128, grid=(2, 3))
    np.testing.assert_array_equal(c, a @ b)


def test_grouped_gemm():
    types = (*OPERANDS, "*i32", "i32:16", "i32:16")
    kernel = compile_example(grouped_gemm.grouped_gemm_kernel, types, SMALL | {"GROUPS": 3})
    x, w, offsets = halves(200, 64), halves(3 * 64, 64), np.array([0, 150, 150, 190], np.int32)
    y = np.zeros_like(x)
    check(kernel, x, w, y, offsets, 64, 64, grid=(1, 5))
    np.testing.assert_array_equal(y, [*x[:150] @ w[:64], *x[150:190] @ w[128:], *0 * x[190:]])


def test_attention():
    types = (*["tensordesc<fp16[64, 32]>"] * 3, "*fp16:16", "*i32")
    constants = {"HEADS": 1, "DIM": 32, "BLOCK_Q": 64, "BLOCK_KV": 64}
    kernel = compile_example(attention.attention_kernel, types, constants)
    (q, k, v), offsets = halves(3, 160, 32), np.array([0, 100, 120, 150], np.int32)
    out = np.zeros_like(q)
    check(kernel, q, k, v, out, offsets, grid=(2, 1, 3))
    for rows in map(slice, offsets, offsets[1:]):
        expected = attended(q[rows], k[rows], v[rows], is_causal=True)
        np.testing.assert_allclose(out[rows], expected, atol=3e-3)
    assert not out[150:].any()


def test_decode():
    constants = {"KEY_HEADS": 1, "GROUP": 4, "ROWS": 16, "DIM": 32, "BLOCK_KV": 32}
    kernel = compile_example(decode.decode_kernel, (*["*fp16:16"] * 4, "*i32"), constants)
    out, offsets = np.ones((4, 4, 32), np.float16), np.array([0, 100, 100, 110, 120], np.int32)
    q, (k, v), reports = halves(4, 4, 32), halves(2, 120, 32), []
    options = {"schedules": 1, "force_cuts": True, "after_each": reports.append}
    clc.check(kernel, q, k, v, out, offsets, grid=(1, 4), **options)
    for request in (0, 2, 3):
        rows = slice(*offsets[request : request + 2])
        np.testing.assert_allclose(out[request], attended(q[request], k[rows], v[rows]), atol=3e-3)
    assert not out[1].any() and reports[0].grants > 1


@pytest.mark.parametrize(("target", "strategy"), [("sm_100", "clc"), ("sm_90", "atomic")])
def test_column_sums(target, strategy):
    types, constants = {"x": "*fp32:16", "sums": "*fp32", "count": "i32"}, {"WIDTH": 64, "ROWS": 8}
    kernel = compile(column_sums.column_sums_kernel, types, constants, target, strategy=strategy)
    x = np.random.default_rng(0).integers(0, 9, (75, 64)).astype(np.float32)
    sums = np.zeros(64, np.float32)
    clc.check(kernel, x, sums, 75, grid=10, schedules=3)
    np.testing.assert_array_equal(sums, x.sum(0))
    with pytest.raises(clc.sim.RuleError, match=r"column_sums.py:\d+.*argument 'x'.*out-of-bounds"):
        clc.check(kernel, x, sums, 76, grid=10)
    with pytest.raises(clc.LaunchError, match=r"takes 3 arguments \(x, sums, count\)"):
        clc.check(kernel, x, sums, 75, 64, 8, grid=10)
    with pytest.raises(clc.LaunchError, match="compiled for an address that 16 divides"):
        clc.check(kernel, x.ravel()[1:], sums, 1, grid=1)


@pytest.mark.parametrize("case", ["callees-int32", "early_returns-int32"])
def test_a_loop_gives_what_a_plain_grid_does(case):
    kernel, dtype = conformance.CASES[case]
    values = np.random.default_rng(0).integers(1, 8, (2, 6 * conformance.SIZE.value), np.int32)
    outputs = np.zeros((2, 6, conformance.TILE_BYTES.value), np.uint8)
    for out, strategy in zip(outputs, ("grid", "clc"), strict=True):
        constants = {"DTYPE": dtype}
        compiled = compile(kernel, conformance.SIGNATURE, constants, "sm_100", strategy=strategy)
        check(compiled, *values.view(np.uint8), out, grid=(3, 2), takes_tiles=strategy == "clc")
    assert outputs.any() and (outputs[0] == outputs[1]).all()


@pytest.mark.skipif(triton.__version__ < "3.9", reason="needs Triton's clc=True")
@pytest.mark.parametrize("kind", ["pointers", "descriptors", "specialised"])
def test_tritons_own_clc(kind):
    a, b, c = halves(640, 64), halves(128, 64), halves(640, 128)
    check(clc_matmuls.compiled(kind), a, b, c, 64, grid=(5, 1))
    np.testing.assert_array_equal(c, a @ b.T)
