"""The helper ops, scatter-add and the timeline, on the GPU."""

from pathlib import Path

import helper_cases
import ml_dtypes
import numpy as np
import pytest

import clc_passes as clc
from clc_passes.runtime import DeviceArray
from clc_passes.runtime.device import current_device
from clc_passes.timeline import record
from kernels import EXAMPLES
from kernels.scatter_add import FORMS, scatter_add


def launch(kernel, *arrays, **options):
    copies = [DeviceArray(it) for it in arrays]
    kernel.launch(*copies, **options)
    for array, copy in zip(arrays, copies, strict=True):
        array[...] = copy.numpy()


def test_bulk_reduce(target_for):
    helper_cases.check_bulk_reduce(launch, target_for("grid", needs_clusters=True))


@pytest.mark.parametrize("vector", helper_cases.PACKED_FORMS)
def test_packed_atomic_add(target, vector):
    helper_cases.check_packed_atomic_add(launch, target, vector)


def test_queries(target):
    sms = current_device().multiprocessors
    helper_cases.check_queries(launch, target, blocks=100 * sms, sms=sms)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("form", "width", "rows"),
    [(form, *shape) for form in FORMS for shape in ((264, 40_000), (8, 2000), (2056, 2000))]
    + [("vector", 1, 2000), ("vector", 38, 2000), ("vector", 301, 2000)],
)
def test_scatter_add_is_exact(target_for, form, width, rows, dtype):
    """Few elements are not zero, so that even the hot row's sums are exact in bf16."""
    rng, count = np.random.default_rng(width), 2 * rows + 3
    index = np.where(rng.random(count) < 0.3, 7, rng.integers(0, rows, count))
    source = rng.integers(-1, 2, (count, width), np.int8)
    source[np.flatnonzero(index == 7)[250:]] = 0
    source[rng.permutation(np.flatnonzero(index == 7))] = source[index == 7]
    expected = np.ones((rows, width))
    np.add.at(expected, index, source.astype(np.float64))
    arrays = [np.ones((rows, width), dtype), index, source.astype(dtype)]
    out, *inputs = map(DeviceArray, arrays)
    scatter_add(out, *inputs, form=form, target=target_for("atomic", form == "bulk"))
    np.testing.assert_array_equal(out.numpy().astype(np.float64), expected)


@pytest.mark.parametrize("form", FORMS)
def test_scatter_add_stays_in_bounds(torch, target_for, form):
    whole, source = torch.zeros(12, 64, device="cuda"), torch.ones(4, 64, device="cuda")
    index = torch.tensor([-1, 3, 10, 3], device="cuda", dtype=torch.int32)
    chip = target_for("atomic", form == "bulk")
    with pytest.raises(IndexError, match=r"index\[2\] is out of range for 10 rows"):
        scatter_add(whole[1:11], index, source, form=form, target=chip)
    assert whole.sum(dim=1).tolist() == [0] * 4 + [128] + [0] * 7


@pytest.mark.parametrize("strategy", ["auto", "static", "grid"])
@pytest.mark.parametrize("name", ["segment_sum", "cluster_norm", "embedding_bag"])
def test_timeline(target_for, name, strategy):
    example, tiles = EXAMPLES[name], 3001
    text = (Path(__file__).parents[2] / "kernels" / f"{name}.mlir").read_text("utf-8")
    kernel = clc.compile(
        text, target_for(strategy, example.needs_clusters), strategy, instrument=True
    )
    problem = example.problem((tiles, 1, 1))
    arguments = [DeviceArray(it) for it in problem.arguments]
    blocks = tiles * kernel.signature.cluster[0]
    timeline = record(kernel, *arguments, grid=blocks)
    problem.check([it.numpy() for it in arguments])
    assert timeline.tile[:, 0].tolist() == list(range(blocks))
    assert 1 < len(set(timeline.sm)) <= current_device().multiprocessors
    assert (timeline.start <= timeline.end).all()
    assert 0 <= timeline.idle_share < 1
