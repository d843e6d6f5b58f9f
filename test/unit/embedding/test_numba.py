"""The manual's Numba example, on other kernels too, through Numba's back end and the checker."""

import warnings

import manual
import numpy as np
import pytest

import clc_passes as clc
from clc_passes.frontend import Form

pytest.importorskip("numba_cuda_mlir", reason="needs numba-cuda-mlir")
from numba_cuda_mlir import cuda, types

STARTS = np.cumsum([0, 3, 0, 300, 17, 1], dtype=np.int32)
SEGMENTS, COLUMNS = len(STARTS) - 1, 32
X = np.random.default_rng(0).integers(-9, 10, (STARTS[-1], COLUMNS)).astype(np.float32)
PARTS = np.split(X, STARTS[1:-1])


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The page itself splits a ragged sum for Hopper and for Blackwell, and checks both."""
    return manual.load("numba.md", tmp_path_factory.mktemp("manual"))


def run(example, function, target="sm_90a", strategy="auto", **options):
    form = Form(target, strategy, block=COLUMNS, **options)
    kernel = example.Persistent(function, example.TYPES, form)
    out = np.zeros((SEGMENTS, COLUMNS), np.float32)
    example.check(kernel, X, STARTS, out, grid=[SEGMENTS], force_cuts=True)
    return kernel.lowered, out


def positive_sum_with_a_return(x, starts, out):
    segment, column = cuda.blockIdx.x, cuda.threadIdx.x
    if segment == 3:
        return
    total = types.float32(1)
    for row in range(starts[segment], starts[segment + 1]):
        if x[row, column] > 0:
            total += x[row, column]
    out[segment, column] = total


def nested_loops(x, starts, out):
    segment, column = cuda.blockIdx.x, cuda.threadIdx.x
    total = types.float32(0)
    for row in range(starts[segment], starts[segment + 1]):
        inner = types.float32(0)
        for other in range(2):
            inner += x[row, other]
        total += inner * x[row, column]
    out[segment, column] = total


def sum_until_a_nine(x, starts, out):
    segment, column = cuda.blockIdx.x, cuda.threadIdx.x
    total = types.float32(0)
    for row in range(starts[segment], starts[segment + 1]):
        if x[row, column] == 9:
            break
        total += x[row, column]
    out[segment, column] = total


def alternating_sum(x, starts, out):
    segment, column = cuda.blockIdx.x, cuda.threadIdx.x
    total = types.float32(0)
    for row in range(starts[segment], starts[segment + 1]):
        total = x[row, column] - total
    out[segment, column] = total


def reversed_through_shared_memory(x, starts, out):
    row = cuda.shared.array(COLUMNS, types.float32)
    row[cuda.threadIdx.x] = x[cuda.blockIdx.x, cuda.threadIdx.x]
    cuda.syncthreads()
    out[cuda.blockIdx.x, cuda.threadIdx.x] = row[COLUMNS - 1 - cuda.threadIdx.x]


def barrier_after_a_return(x, starts, out):
    if cuda.threadIdx.x >= starts[1]:
        return
    cuda.syncthreads()
    out[cuda.blockIdx.x, cuda.threadIdx.x] = 1


CUT = {
    positive_sum_with_a_return: [
        (it.clip(0).sum(0) + 1) * (index != 3) for index, it in enumerate(PARTS)
    ],
    nested_loops: [(it[:, :2].sum(1, keepdims=True) * it).sum(0) for it in PARTS],
}
WHOLE = {
    sum_until_a_nine: [(it * (np.cumsum(it == 9, 0) == 0)).sum(0) for it in PARTS],
    alternating_sum: [it[::-2].sum(0) - it[-2::-2].sum(0) * (len(it) > 1) for it in PARTS],
}


@pytest.mark.parametrize("function", CUT)
def test_a_ragged_kernel_is_split(example, function):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "split=True")
        lowered, out = run(example, function, split=True)
    assert lowered.convention.splits
    np.testing.assert_array_equal(out, CUT[function])


@pytest.mark.parametrize("function", WHOLE)
def test_a_loop_that_cannot_be_cut_stays_whole_with_a_warning(example, function):
    with pytest.warns(RuntimeWarning, match="leaves the tiles whole"):
        lowered, out = run(example, function, split=True)
    assert "test_numba.py:" in lowered.whole_reason and lowered.strategy == "atomic"
    np.testing.assert_array_equal(out, WHOLE[function])


@pytest.mark.parametrize(
    ("target", "strategy"),
    [("sm_80", "atomic"), ("sm_90a", "static"), ("sm_90a", "clc-standin"), ("sm_120", "clc")],
)
def test_each_strategy_gets_through_numbas_back_end(example, target, strategy):
    lowered, out = run(example, reversed_through_shared_memory, target, strategy)
    assert lowered.strategy == strategy
    np.testing.assert_array_equal(out, X[:SEGMENTS, ::-1])


def test_an_error_has_the_users_line_and_words(example):
    form = Form("sm_90a", "atomic", block=COLUMNS)
    with pytest.raises(clc.CompileError, match=r"test_numba\.py:\d+: error: cuda\.syncthreads\(\)"):
        example.Persistent(barrier_after_a_return, example.TYPES, form)
