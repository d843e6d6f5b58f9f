"""Scatter-add, in the simulator."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

from clc_passes.contract.signature import ArrayView
from kernels.scatter_add import FORMS, ScatterAdd, choose, scatter_add

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


def problem(dtype, width, rows=13, count=70, hot=0.5, index_dtype=np.int64):
    """Small integers, whose sums every type holds exactly and in any order."""
    rng = np.random.default_rng(width)
    index = np.where(rng.random(count) < hot, 5, rng.integers(0, rows, count)).astype(index_dtype)
    out, source = (rng.integers(-3, 4, (size, width)).astype(dtype) for size in (rows, count))
    return out, index, source


def reference(out, index, source):
    expected = out.astype(np.float64)
    np.add.at(expected, index, source.astype(np.float64))
    return expected


def check(out, index, source, **choices):
    expected = reference(out, index, source)
    scatter_add(out, index, source, **choices)
    np.testing.assert_array_equal(out.astype(np.float64), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_and_type(form, dtype):
    check(*problem(dtype, 24), form=form)


@pytest.mark.parametrize(
    ("dtype", "width"), [(np.float32, 1), (np.float32, 6), (ml_dtypes.bfloat16, 7), (np.float16, 6)]
)
def test_any_width(dtype, width):
    check(*problem(dtype, width, index_dtype=np.int32))


@pytest.mark.parametrize("hot", [0, 0.5, 1])
@pytest.mark.parametrize("form", FORMS)
def test_passes_and_slabs(form, hot):
    """With more indices than the sample takes, so that some go by their range."""
    out, index, source = problem(np.float32, 20, rows=3000, count=900, hot=hot)
    expected = reference(out, index, source)
    operation = ScatterAdd(out, index, source, form=form, strategy="clc")
    operation.plan = dataclasses.replace(
        operation.plan, slab=3, batch=29 if form == "bulk" else 250, passes=3
    )
    operation.run(workers=2, early_failure_rate=0.2)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("form", FORMS)
def test_rows_wider_than_a_slab(form):
    check(*problem(np.float32, 1032, count=20), form=form)


@pytest.mark.parametrize("target", ["sm_75", "gfx942", "gfx1100"])
def test_chips_without_vector_atomics(target):
    check(*problem(ml_dtypes.bfloat16, 16), target=target)


def test_slices():
    out, index, source = problem(np.float32, 12)
    untouched = out[:, [0, 1, 10, 11]]
    check(out[:, 2:10], index, source[:, 4:])
    np.testing.assert_array_equal(out[:, [0, 1, 10, 11]], untouched)


@pytest.mark.parametrize(("width", "count"), [(4, 0), (0, 3), (4, 1)])
def test_empty_and_single(width, count):
    check(*problem(np.float32, width, count=count))


@pytest.mark.parametrize("bad", [13, -1, 2**32 + 5])
@pytest.mark.parametrize("form", FORMS)
def test_an_index_out_of_range_is_reported_and_skipped(form, bad):
    out, index, source = problem(np.float32, 8)
    index[10:60] = bad  # So many that it would be the hot row.
    kept = index != bad
    expected = reference(out, index[kept], source[kept])
    with pytest.raises(IndexError, match=r"index\[59\] is out of range for 13 rows"):
        scatter_add(out, index, source, form=form)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("form", FORMS)
def test_no_rows_to_add_to(form):
    out, index, source = problem(np.float32, 8, count=3)
    with pytest.raises(IndexError, match="for 0 rows"):
        scatter_add(out[:0], index, source, form=form)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda o, i, s: (o, i, s.astype(np.float16)), "found float32, float16 and int64"),
        (lambda o, i, s: (o, i.astype(np.uint8), s), "index int32 or int64"),
        (lambda o, i, s: (o, i[1:], s), "must have shapes"),
        (lambda o, i, s: (o[0], i, s), "must have shapes"),
        (lambda o, i, s: (o[:, ::2], i, s[:, :4]), "out has strides .*contiguous copy"),
        (lambda o, i, s: (o, i, s[::-1]), "source has strides"),
        (lambda o, i, s: (o, i, np.zeros(70, [("a", "8f4"), ("b", "i2")])["a"]), "not aligned"),
    ],
)
def test_bad_arguments(spoil, message):
    with pytest.raises(ValueError, match=message):
        scatter_add(*spoil(*problem(np.float32, 8)))


def plan(width=128, address=0, rows=100_000, count=500_000, target="sm_90a", form=None):
    out = ArrayView(address, "float32", (rows, width), (width, 1))
    source = ArrayView(0, "float32", (count, width), (width, 1))
    return choose(out, ArrayView(0, "int64", (count,), (1,)), source, target, form)


def test_the_pack_follows_width_and_alignment():
    assert [it.pack for it in (plan(), plan(126), plan(127), plan(address=8))] == [4, 2, 1, 2]


def test_passes_only_where_rows_are_met_again():
    assert 1 == plan(rows=1000).passes < plan().passes < plan(512).passes
    assert plan(count=1000).passes == 1


def test_bulk_is_for_wide_rows_beyond_the_cache():
    plans = plan(), plan(rows=2_000_000), plan(32, rows=2_000_000)
    assert [it.form for it in plans] == ["vector", "bulk", "vector"]


@pytest.mark.parametrize("unfit", [{"width": 126}, {"address": 8}, {"target": "sm_80"}])
def test_bulk_needs_hopper_and_alignment(unfit):
    assert plan(**unfit, rows=2_000_000).form == "vector"
    with pytest.raises(ValueError, match="multiples of 16 bytes"):
        plan(**unfit, form="bulk")
