"""What is a fault in a Triton kernel, and how it is worded. Each fault has a twin that is right."""

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.sim import RuleError

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from clc_passes.triton import compile, join_pieces, split_range  # noqa: E402


@triton.jit
def increment(counts, olds, KEEPS_OLD: tl.constexpr, WAITS: tl.constexpr):
    old = tl.load(counts + tl.program_id(0))
    if WAITS:
        tl.debug_barrier()
    tl.store(counts + tl.program_id(0), old + 1)
    if KEEPS_OLD:
        tl.store(olds + tl.program_id(0) * 128 + tl.arange(0, 128), old)


@pytest.mark.parametrize(("keeps_old", "waits"), [(False, False), (True, True)])
def test_a_racing_load_that_reaches_nothing_is_no_fault(keeps_old, waits):
    counts, olds = np.array([4, 7], np.int32), np.zeros(256, np.int32)
    assert not clc.check(increment, counts, olds, keeps_old, waits, grid=2).warnings
    assert counts.tolist() == [5, 8]


def test_a_racing_load_that_reaches_an_output_is_one():
    arrays = np.array([4, 7], np.int32), np.zeros(256, np.int32)
    with pytest.raises(RuleError, match=r"test_verdicts.py:\d+.*tl.debug_barrier.*global-race"):
        clc.check(increment, *arrays, True, False, grid=2, schedules=1)
    clc.check(increment, *arrays, True, False, grid=2, schedules=1, waive=["global-race"])


@triton.jit
def triple(place):
    is_done = False
    while not is_done:
        old = tl.load(place)
        is_done = tl.atomic_cas(place, old, 3 * old) == old


def test_a_loop_of_compare_and_swap_may_start_from_a_plain_load():
    place = np.ones(1, np.int32)
    found = clc.check(triple, place, grid=4, num_warps=1, schedules=2)
    assert place[0] == 81 and {it.rule for it in found.warnings} == {"benign-race"}


@triton.jit
def gather(table, indices, out, stride, WIDE: tl.constexpr):
    index = tl.load(indices + tl.program_id(0))
    if WIDE:
        index = index.to(tl.int64)
    tl.store(out + tl.program_id(0), tl.load(table + index * stride))


def test_a_pointer_belongs_to_its_argument():
    out, table = np.zeros((2, 8), np.float32)
    with pytest.raises(RuleError, match=r"argument 'table'.*check the index.*out-of-bounds"):
        clc.check(gather, table, np.array([3, -1], np.int32), out, 2, True, grid=2)


def test_an_offset_that_wraps_is_called_that():
    table, indices = np.zeros(2**31 + 1, np.int8), np.array([2], np.int32)
    table[-1], out = 9, np.zeros(1, np.int8)
    with pytest.raises(RuleError, match=r"argument 'table'.*wrap.*tl.int64"):
        clc.check(gather, table, indices, out, 2**30, False, grid=1)
    clc.check(gather, table, indices, out, 2**30, True, grid=1)
    assert out[0] == 9


@triton.jit
def total(parts, out, count, MASKS_LOAD: tl.constexpr):
    places = tl.arange(0, 8)
    if MASKS_LOAD:
        values = tl.load(parts + places, places < count, 0)
    else:
        values = tl.where(places < count, tl.load(parts + places), 0)
    tl.store(out, tl.sum(values))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
@pytest.mark.parametrize("masks_load", [False, True])
def test_unwritten_memory_must_reach_no_output(dtype, masks_load):
    parts, out = clc.mark_unwritten(np.empty(8, dtype)), clc.mark_unwritten(np.empty(1, dtype))
    parts[:5] = 2
    clc.check(total, parts, out, 5, masks_load, grid=1)
    assert out[0] == 10
    with pytest.raises(RuleError, match=r"argument 'parts', which nothing has written.*'out'"):
        clc.check(total, parts, out, 6, masks_load, grid=1)


@triton.jit
def keep_largest(x, out):
    tl.atomic_max(out, tl.max(tl.load(x + tl.arange(0, 32))))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_an_atomic_maximum_must_not_start_from_unwritten_memory(dtype):
    x, out = np.arange(32).astype(dtype), clc.mark_unwritten(np.empty(1, dtype))
    with pytest.raises(RuleError, match="unwritten-read"):
        clc.check(keep_largest, x, out, grid=1)
    out[0] = 0
    clc.check(keep_largest, x, out, grid=1)
    assert out[0] == 31


@triton.jit
def permute(x, indices, out):
    places = tl.arange(0, 64)
    tl.store(out + tl.load(indices + places), tl.load(x + places))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_unwritten_memory_may_be_copied(dtype):
    x, out = clc.mark_unwritten(np.empty(64, dtype)), np.zeros(64, dtype)
    x[:41] = 3
    assert not clc.check(permute, x, np.arange(64), out, grid=1).warnings
    assert (out[:41] == 3).all()


def test_a_store_that_races_with_itself_needs_other_addresses():
    with pytest.raises(RuleError, match=r"an address of its own.*global-race"):
        clc.check(permute, np.arange(64.0), np.arange(64) // 2, np.zeros(32), grid=1)


@triton.jit
def column_sums(x, out, rows):
    start, stop = split_range(0, rows, 1)
    sums = tl.zeros([32], tl.float32)
    for row in range(start, stop):
        sums += tl.load(x + row * 32 + tl.arange(0, 32))
    tl.store(out + tl.arange(0, 32), join_pieces(sums))


def test_a_join_may_round_as_the_kernel_does_and_not_as_its_output():
    x, out = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32), np.zeros(32)
    kernel = compile(column_sums, {"x": "*fp32", "out": "*fp64", "rows": "i32"}, target="sm_90")
    assert not clc.check(kernel, x, out, 50, grid=1, schedules=2).warnings
    np.testing.assert_allclose(out, x.sum(0), atol=1e-5)


@triton.jit
def dot_products(x, y, out):
    places = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + places) * tl.load(y + places)))


def test_copies_of_a_sum_that_each_lane_rounds_differently_do_not_race():
    x, y = np.random.default_rng(0).normal(size=(2, 8, 64)).astype(np.float32)
    out = np.zeros(8, np.float32)
    assert not clc.check(dot_products, x, y, out, grid=8, schedules=3).warnings
    np.testing.assert_allclose(out, (x * y).sum(1), atol=1e-5)


@triton.jit
def row_sums(x, out):
    tl.store(
        out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 256)))
    )


def compiled_row_sums():
    return compile(row_sums, {"x": "*fp32", "out": "*fp32"}, target="sm_90", strategy="grid")


@pytest.mark.parametrize("rows", [1, 300])
def test_a_missing_barrier_is_the_compilers_fault(rows):
    kernel = compiled_row_sums()
    kernel.asm["ptx"] = kernel.asm["ptx"].replace("bar.sync \t0;", "").replace("bar.sync 0;", "")
    with pytest.raises(RuleError, match=r"only the compiler can mend it.*shared-race"):
        clc.check(kernel, np.ones((rows, 256), np.float32), np.zeros(rows, np.float32), grid=rows)


def test_a_report_says_where_it_looked_at_only_some_blocks():
    x, out = np.ones((300, 256), np.float32), np.zeros(300, np.float32)
    found = clc.check(compiled_row_sums(), x, out, grid=300, schedules=1)
    assert "a part of the 300 blocks" in str(found) and (out == 256).all()
    assert not clc.check(compiled_row_sums(), x, out, grid=300, schedules=1, thorough=True).gaps


def test_a_race_between_far_blocks_of_a_large_grid_is_found():
    @triton.jit
    def scatter(places, out):
        tl.store(out + tl.load(places + tl.program_id(0)), tl.program_id(0))

    places = np.arange(3000, dtype=np.int32)
    places[2500] = 700
    with pytest.raises(RuleError, match="global-race"):
        clc.check(scatter, places, np.zeros(3000, np.int32), grid=3000, schedules=1)
