"""Plans of MLIR kernels: right for any lengths, and safe across streams, threads and graphs."""

import functools

import numpy as np
import pytest
import ragged_sums
from overlapping import overlap_executables

from clc_passes.runtime import DeviceArray
from kernels import EXAMPLES
from tools import planned_kernels

STRATEGIES = ["grid", "clc", "atomic", "static", "clc-standin"]
FORMS = [
    {"threads": 64},
    {"threads": 64, "cluster": 2, "options": "swizzle = 2 : i32"},
    {"threads": 64, "options": "warps = array<i32: 0, 2>"},
]


@pytest.fixture
def sums_with(torch, target_for):
    def build(strategy):
        kernel = EXAMPLES["segment_sum_split"].compile(target_for(strategy), strategy)

        def start(offsets, values, sums, segments, stream):
            kernel.launch(offsets, values, sums, grid=segments, stream=stream)

        return functools.partial(ragged_sums.Sums, torch, start, 1)

    return build


@pytest.fixture
def make(sums_with):
    return sums_with("auto")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_ragged_lengths(sums_with, strategy):
    ragged_sums.check_lengths(sums_with(strategy))


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("is_ragged", [True, False])
@pytest.mark.parametrize("strategy", ["auto", "grid"])
def test_pieces_are_joined_in_order(target_for, strategy, is_ragged, form):
    target = target_for(strategy, needs_clusters=True)
    kernel = planned_kernels.build(target, strategy, is_ragged=is_ragged, **form)
    many = np.random.default_rng(0).lognormal(3, 2, 5000).astype(int).clip(max=50_000)
    for lengths in ([0, 90_001, 3, -5, 41, 26_000], many) if is_ragged else ([50_001] * 6,):
        arguments, expected = planned_kernels.problem(lengths, form["threads"])
        *arrays, length = arguments
        arrays = list(map(DeviceArray, arrays))
        for _ in range(3):
            kernel.launch(*arrays, length, grid=(2, len(lengths) // 2))
        np.testing.assert_array_equal(arrays[2].numpy(), 3 * expected)


def test_1000_runs_beside_a_rival_give_the_same_bits(make):
    ragged_sums.check_same_bits_beside_a_rival(make)


def test_a_graph_plans_from_the_lengths_that_it_finds(make):
    ragged_sums.check_graph_follows_the_lengths(make)


def test_graphs_of_one_stream_at_once(make):
    ragged_sums.check_graphs_at_once(make)


def test_executables_of_one_graph_at_once(make):
    sums = make(kind="one long")
    overlap_executables(sums.launch, executables=3, rounds=300)
    sums.check()
    sums.reshape("log-normal")
    overlap_executables(sums.launch, executables=2, rounds=1)
    sums.check()


@pytest.mark.parametrize("streams", ["own", "shared", "per-thread"])
def test_threads(make, streams):
    ragged_sums.check_threads(make, streams)
