"""Under `batch_invariant`, a tile's bits follow from its own range and data."""

from pathlib import Path

import numpy as np
import pytest

import clc_passes as clc

VALUES = np.random.default_rng(0).normal(size=60_000).astype(np.float32)
OWN = 128 * 70


def bits_of_first(kernel, others, **options):
    offsets = np.cumsum([0, OWN, *others]).astype(np.int32)
    sums = np.zeros(len(others) + 1, np.float32)
    kernel.simulator.run(offsets, VALUES, sums, grid=len(sums), **options)
    np.testing.assert_allclose(
        sums, np.add.reduceat(VALUES[: offsets[-1]], offsets[:-1]), atol=0.01
    )
    return sums[0].tobytes()


def build(options, strategy="grid"):
    text = (Path(__file__).parents[3] / "kernels/segment_sum_split.mlir").read_text()
    return clc.compile(
        text.replace("}) : () -> ()", f"}}) {{{options}}} : () -> ()"), "sm_90", strategy
    )


def variety(kernel):
    return {
        bits_of_first(kernel, [], workers=1),
        bits_of_first(kernel, [], workers=3),
        bits_of_first(kernel, [], workers=12),
        bits_of_first(kernel, [], force_cuts=True),
        bits_of_first(kernel, [OWN] * 2, workers=2),
        bits_of_first(kernel, [40_000, 1], workers=8),
        bits_of_first(kernel, [100] * 40, workers=6),
    }


@pytest.mark.parametrize("strategy", ["grid", "atomic"])
def test_neither_the_batch_nor_the_workers_change_the_bits(strategy):
    assert len(variety(build("batch_invariant", strategy))) == 1


def test_they_do_without_the_option():
    assert len(variety(build(""))) > 1
