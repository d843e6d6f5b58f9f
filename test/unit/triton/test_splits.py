"""`split=True` on unedited kernels of Triton and Gluon. The compiled code runs on the simulator."""

import inspect
import re
import warnings

import numpy as np
import pytest

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
import triton_plans as plans  # noqa: E402
from triton.experimental import gluon  # noqa: E402
from triton.experimental.gluon import language as gl  # noqa: E402

import clc_passes as clc  # noqa: E402
from clc_passes.triton import compile, persistent  # noqa: E402
from clc_passes.triton.internals import forms  # noqa: E402

TYPES = {"x": "*fp32:16", "offsets": "*i32", "out": "*fp32:16"}
OFFSETS = np.array([0, 37, 37, 40], np.int32)
X = np.random.default_rng(0).normal(size=(41, 32)).astype(np.float32) * 4
INF = tl.constexpr(float("inf"))


@triton.jit
def bounds(offsets):
    return tl.load(offsets + tl.program_id(0)), tl.load(offsets + tl.program_id(0) + 1)


@triton.jit
def rescaled(peak, weight, score):
    top = tl.maximum(peak, score)
    return top, weight * tl.exp(peak - top) + tl.exp(score - top)


@triton.jit
def folds(x, offsets, out, HOW: tl.constexpr):
    lo, hi = bounds(offsets)
    lanes = tl.arange(0, 32)
    first, second = tl.load(x + 40 * 32 + lanes), tl.full([32], 1, tl.float32)
    if HOW == "a sink":
        for row in range(lo, hi):
            first, second = rescaled(first, second, tl.load(x + row * 32 + lanes))
    elif HOW == "masked pieces":
        first = tl.full([32], -INF, tl.float32)
        for row in range(lo, hi):
            score = tl.where(row <= lo + lanes, tl.load(x + row * 32 + lanes), -INF)
            first, second = rescaled(first, second, score)
    elif HOW == "padding at the lowest float":
        first, second = tl.full([32], -INF, tl.float32), tl.zeros([32], tl.float32)
        for row in range(lo, hi):
            score = tl.load(x + row * 32 + lanes) - 3.4028234e38
            top = tl.maximum(first, score)
            first, second = top, second * tl.exp((first - top) * 0.5) + tl.exp((score - top) * 0.5)
    elif HOW == "a score loaded twice":
        for row in range(lo, hi):
            top = tl.maximum(first, tl.load(x + row * 32 + lanes))
            second = second * tl.exp(first - top) + tl.exp(tl.load(x + row * 32 + lanes) - top)
            first = top
    elif HOW == "argmax with ties":
        first = tl.full([32], -INF, tl.float32)
        for row in range(hi - 1, lo - 1, -1):
            score = tl.floor(tl.load(x + row * 32 + lanes) / 4)
            first, second = tl.maximum(first, score), tl.where(score > first, row * 1.0, second)
    elif HOW == "scaled under its guard":
        if hi > lo + 1:
            factor = tl.load(x + lanes)
            for row in range(lo, hi):
                first += tl.load(x + row * 32 + lanes) * factor
            first *= factor
    elif HOW == "a descriptor":
        rows, at = tl.make_tensor_descriptor(x, [41, 32], [32, 1], [1, 32]), lo
        for _ in range(hi - lo):
            first += rows.load([at, 0]).reshape(32)
            at += 1
    else:
        place = tl.make_block_ptr(x, [41 * 32], [1], [lo * 32], [32], [0])
        for _ in range(lo, hi):
            first += tl.load(place)
            place = tl.advance(place, [32])
    tl.store(out + tl.program_id(0) * 32 + lanes, tl.maximum(first, -99) + 100 * second)


@gluon.jit
def gluon_sums(x, offsets, out):
    lanes, tile = gl.arange(0, 32, gl.BlockedLayout([1], [32], [1], [0])), gl.program_id(0)
    total = gl.load(x + lanes)
    for row in range(gl.load(offsets + tile), gl.load(offsets + tile + 1)):
        total += gl.load(x + row * 32 + lanes)
    gl.store(out + tile * 32 + lanes, total)


def outputs(kernel, constants, **options):
    compiled = compile(kernel, TYPES, constants, "sm_90", num_warps=1, **options)
    assert bool(compiled.metadata.clc_plan) == options["split"]
    assert not compiled.metadata.clc_whole_reason
    out = np.zeros((3, 32), np.float32)
    clc.check(compiled, X, OFFSETS, out, grid=3, schedules=1, force_cuts=True)
    return out


def check_cuts(kernel, constants, **options):
    cut, whole = (
        outputs(kernel, constants, split=True, **options),
        outputs(kernel, constants, split=False),
    )
    np.testing.assert_allclose(cut, whole, rtol=1e-5, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize(
    "how",
    [
        "a sink",
        "masked pieces",
        "padding at the lowest float",
        "a score loaded twice",
        "argmax with ties",
        "a descriptor",
        "scaled under its guard",
    ],
)
def test_cut_tiles_give_what_whole_tiles_give(how):
    check_cuts(folds, {"HOW": how})


@triton.jit
def branches(x, offsets, out, HOW: tl.constexpr):
    lo, hi = bounds(offsets)
    tile, lanes = tl.program_id(0), tl.arange(0, 32)
    first = tl.load(x + lanes)
    second = first
    if HOW == "one sum for two results":
        if tile == 0:
            for row in range(lo, hi):
                second += tl.load(x + row * 32 + lanes)
        else:
            for row in range(lo, hi):
                first -= tl.load(x + row * 32 + lanes)
            second = first
    elif HOW == "one start in both arms":
        if tile == 2:
            first *= 3
        else:
            first *= 3
            for row in range(lo, hi):
                first += tl.load(x + row * 32 + lanes)
    elif hi > lo:
        stop = hi
        if tile < 2:
            if HOW == "a nested division":
                stop = lo + 999 // (hi - lo)
            else:
                tl.assume(hi > lo)
        for row in range(lo, stop):
            first += tl.load(x + row * 32 + lanes)
    tl.store(out + tile * 32 + lanes, first + 100 * second + (hi == lo))


@pytest.mark.parametrize(
    "how",
    ["one sum for two results", "one start in both arms", "a nested division", "an assumption"],
)
def test_a_branch_around_a_loop_keeps_its_meaning(how):
    check_cuts(branches, {"HOW": how})


@pytest.mark.filterwarnings("ignore:.*block_ptr")
def test_a_block_pointer_is_started_at_the_piece():
    try:
        compile(folds, TYPES, {"HOW": "a block pointer"}, "sm_90", strategy="grid")
    except triton.CompilationError:
        pytest.skip("this Triton has no block pointers")
    check_cuts(folds, {"HOW": "a block pointer"})


@triton.jit
def weighted_rows(x, offsets, out):
    lo, hi = bounds(offsets)
    peak, weight, total = -INF, 0.0, tl.zeros([32], tl.float32)
    for first in range(lo, hi, 64):
        rows = first + tl.arange(0, 64)[:, None]
        values = tl.load(x + rows * 32 + tl.arange(0, 32), rows < hi, 0.0)
        scores = tl.where(rows < hi, tl.sum(values, 1)[:, None] / 32, -INF)
        top = tl.maximum(peak, tl.max(scores))
        odds, decay = tl.exp(scores - top), tl.exp(peak - top)
        peak, weight = top, weight * decay + tl.sum(odds)
        total = total * decay + tl.sum(odds * values, 0)
    tl.store(out + tl.arange(0, 32), total / weight)


def test_the_checker_allows_for_rounding_in_values_that_warps_share():
    kernel, x = compile(weighted_rows, TYPES, target="sm_90", split=True), np.tile(X, (12, 1))
    out, odds = np.zeros(32, np.float32), np.exp(x.mean(1))
    clc.check(kernel, x, np.array([0, len(x)], np.int32), out, grid=1, schedules=2)
    np.testing.assert_allclose(out, odds @ x / odds.sum(), atol=1e-5)


def test_gluon():
    check_cuts(gluon_sums, {})


def test_a_derived_split_may_be_batch_invariant():
    check_cuts(folds, {"HOW": "a sink"}, batch_invariant=True)


def test_split_false_keeps_a_written_split_whole():
    types = {"values": "*i32:16", "offsets": "*i32", "out": "*i32:16"}
    compiled = compile(plans.ragged_hash, types, target="sm_90", split=False, num_warps=1)
    values, out = X.astype(np.int32), np.zeros((3, 32), np.int32)
    clc.check(compiled, values, OFFSETS, out, grid=3, schedules=1)
    assert not compiled.metadata.clc_plan and (out == plans.hashes(values, OFFSETS)).all()


@triton.jit
def stays_whole(x, offsets, out, HOW: tl.constexpr):
    lo, hi = bounds(offsets)
    lanes = tl.arange(0, 32)
    total = tl.zeros([32], tl.float32)
    if HOW == "few rounds":
        for row in range(4):
            total += tl.load(x + row * 32 + lanes)
    elif HOW == "stride loop":
        for row in range(tl.program_id(0), hi, tl.num_programs(0)):
            tl.store(out + row * 32 + lanes, 1)
    elif HOW == "differences in place":
        previous = total
        for row in range(lo, hi):
            current = tl.load(x + row * 32 + lanes)
            tl.store(x + row * 32 + lanes, current - previous)
            previous = current
    elif HOW == "truncated index":
        for row in range(lo, hi):
            tl.store(x + row.to(tl.uint8).to(tl.int32), row)
    elif HOW == "wrapping counter":
        slot = tl.zeros([], tl.int8)
        for row in range(lo, hi):
            tl.store(x + 128 + slot, row)
            slot += 1
    elif HOW != "no loop":
        if HOW == "reduced bound":
            hi = tl.sum(tl.load(offsets + lanes))
        for row in range(lo, hi):
            if HOW == "decay":
                total = total * 0.9 + tl.load(x + row * 32 + lanes)
            else:
                total += tl.load(x + row * 32 + lanes)
            if HOW == "scan":
                tl.store(out + row * 32 + lanes, total)
    tl.store(out + tl.program_id(0) * 32 + lanes, total)


@pytest.mark.parametrize(
    ("how", "line", "cause"),
    [
        ("decay", "total * 0.9", "`total` is not a sum"),
        ("scan", "lanes, total)", "stores the running value of `total`"),
        ("differences in place", "current - previous", "running value of `(previous|current)`"),
        ("truncated index", "tl.uint8", "not proved to be apart"),
        ("wrapping counter", "128 + slot", "not proved to be apart"),
        ("reduced bound", "tl.sum", "depends on `hi`"),
        ("few rounds", "range(4)", "only 4 iterations"),
        ("stride loop", "tl.num_programs", "fixed stride"),
        ("no loop", "def stays_whole", "no .*loop"),
    ],
)
def test_a_kernel_that_stays_whole_says_why_and_is_unchanged(how, line, cause):
    with pytest.warns(RuntimeWarning, match=f"leaves the tiles whole: .*{cause}") as found:
        compiled = compile(stays_whole, TYPES, {"HOW": how}, "sm_90", split=True)
    (warning,), (lines, first) = found, inspect.getsourcelines(stays_whole.fn)
    assert warning.filename == __file__ and line in lines[warning.lineno - first]
    assert re.match(
        rf".*test_splits.py:{warning.lineno}: .*{cause}", compiled.metadata.clc_whole_reason
    )
    assert compiled.asm["ptx"] == compile(stays_whole, TYPES, {"HOW": how}, "sm_90").asm["ptx"]


def test_compare_tries_the_derived_split(gpu, monkeypatch):
    torch = pytest.importorskip("torch")
    from clc_passes.triton.comparing import measuring

    monkeypatch.setattr(measuring, "ColdCache", lambda: lambda: None)
    arguments = torch.from_numpy(X), torch.from_numpy(OFFSETS), torch.zeros(3, 32)
    forms, refused = measuring.Bench(folds, arguments, (3,), {"HOW": "a sink"}).forms()
    assert forms["forced cuts"]["split"] and forms["split=True"]["split"] and not refused
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        forms, refused = measuring.Bench(stays_whole, arguments, (3,), {"HOW": "decay"}).forms()
    assert "forced cuts" not in forms and "`total` is not a sum" in refused["split=True"]


@triton.jit
def carries_forward(x, offsets, out):
    lo, hi = bounds(offsets)
    for at in range(lo, hi):
        tl.store(out + at + 1, tl.load(x + at) + 1)


def test_tiles_stay_whole_where_an_output_is_the_input(gpu):
    kernel, x = (
        compile(carries_forward, TYPES, target="sm_90", split=True),
        np.zeros(64, np.float32),
    )
    clc.check(kernel, x, OFFSETS, x, grid=1, schedules=2, force_cuts=True)
    assert kernel.metadata.clc_plan and (x[:38] == np.arange(38)).all()
    torch = pytest.importorskip("torch")
    memory, offsets = torch.zeros(128), torch.from_numpy(OFFSETS)
    for out in (memory[64:], memory[4:]):
        persistent(carries_forward, split=True)[(3,)](memory[:64], offsets, out)
    assert [bool(it.arguments[6]) for it in gpu.launches] == [True, False]


@triton.jit
def carries_rows_forward(x, offsets, out):
    lo, hi = bounds(offsets)
    for at in range(lo, hi):
        out.store([at + 1, 0], x.load([at, 0]) + 1)


def test_tiles_stay_whole_where_descriptors_overlap(gpu):
    torch = pytest.importorskip("torch")
    from triton.tools.tensor_descriptor import TensorDescriptor

    memory, offsets = torch.zeros(128, 32), torch.from_numpy(OFFSETS)
    for rows in (memory[64:], memory[4:]):
        x, out = (TensorDescriptor.from_tensor(it, [1, 32]) for it in (memory[:64], rows))
        persistent(carries_rows_forward, split=True)[(3,)](x, offsets, out)
    assert [bool(it.arguments[6]) for it in gpu.launches] == [True, False]


@triton.jit
def through_addresses(x, offsets, out, addresses, WHICH: tl.constexpr):
    if WHICH == "lengths":
        offsets = tl.load(addresses).to(tl.pointer_type(tl.int32))
    lo, hi = bounds(offsets)
    total = 0
    for row in range(lo, hi):
        total += tl.load(x + row)
    if WHICH == "output":
        out = tl.load(addresses).to(tl.pointer_type(tl.int32))
    tl.store((offsets if WHICH == "same" else out) + tl.program_id(0), total)


@pytest.mark.filterwarnings("ignore:.*whole")
@pytest.mark.parametrize("which", ["neither", "lengths", "output", "same"])
def test_a_kernel_that_may_write_its_lengths_gets_no_plan_unasked(gpu, which):
    ints, is_safe = triton.MockTensor(tl.int32), which == "neither"
    arguments = ints, ints, ints, triton.MockTensor(tl.int64), which
    cut = persistent(through_addresses, split=True)[(3,)](*arguments)
    assert bool(cut.metadata.clc_plan) == is_safe
    assert bool(cut.metadata.clc_whole_reason) != is_safe
    assert forms.can_order(persistent(through_addresses)[(3,)](*arguments)) == is_safe


def test_a_launch_has_a_plan(gpu):
    x, offsets = triton.MockTensor(tl.float32), triton.MockTensor(tl.int32)
    persistent(folds, split=True)[(3,)](x, offsets, x, "a sink")
    persistent(folds, split=True)[(3,)](x, offsets, x, "a sink", split=False)
    assert [bool(it.metadata.clc_plan) for it in gpu.launches] == [True, False]


@triton.jit
def paged(x, offsets, out, SHIFT: tl.constexpr, SCALE: tl.constexpr):
    lanes, total = tl.arange(0, 32), tl.zeros([32], tl.float32)
    for step in range(tl.cdiv(tl.load(offsets + 1), 32)):
        total += tl.load(x + 16 + (step * SCALE + lanes + SHIFT) % 16)
    tl.store(out + lanes, total)


@pytest.mark.parametrize(
    ("shift", "scale", "is_unsigned"), [(0, 32, True), (-5, 32, False), (0, 2**30, False)]
)
def test_a_division_loses_its_sign_only_where_no_round_is_negative(shift, scale, is_unsigned):
    constants = {"SHIFT": shift, "SCALE": scale}
    kernel = compile(paged, TYPES, constants, "sm_90", strategy="grid", split=True, num_warps=1)
    assert bool(re.search(r"arith.remui .*tensor", kernel.asm["ttir"])) == is_unsigned
    out = np.zeros(32, np.float32)
    clc.check(kernel, X, np.array([0, 200], np.int32), out, grid=1, schedules=2)
    places = (np.arange(7)[:, None] * scale + np.arange(32) + shift).astype(np.int32)
    np.testing.assert_allclose(out, X.ravel()[16 + np.fmod(places, 16)].sum(0), atol=1e-4)


@triton.jit
def appends(x, offsets, out, same_x, counts, IS_GUARDED: tl.constexpr):
    """It writes a row before the loop, and may read it back through another argument."""
    lanes = tl.arange(0, 32)
    ticket = tl.atomic_add(counts + tl.program_id(0), 1)
    tl.store(same_x + (tl.program_id(0) * 37 + ticket) * 32 + lanes, 100.0, tl.program_id(0) < 2)
    lo, hi = bounds(offsets)
    if IS_GUARDED and lo == hi:
        return
    total = tl.zeros([32], tl.float32)
    for row in range(lo, hi):
        total += tl.load(x + row * 32 + lanes)
    tl.store(out + tl.program_id(0) * 32 + lanes, total + ticket)


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("is_aliased", [False, True])
@pytest.mark.parametrize("is_invariant", [False, True])
def test_a_write_before_the_loop_happens_once_and_in_its_order(
    is_guarded, is_aliased, is_invariant
):
    types, offsets = TYPES | {"same_x": "*fp32:16", "counts": "*i32"}, np.int32([0, 37, 40, 40])
    options = {"split": True, "batch_invariant": is_invariant, "num_warps": 1, "strategy": "grid"}
    kernel = compile(appends, types, {"IS_GUARDED": is_guarded}, "sm_90", **options)
    assert not kernel.metadata.clc_whole_reason
    x, out, counts = X.copy(), np.zeros((3, 32), np.float32), np.ones(3, np.int32)
    same_x = x if is_aliased else X.copy()
    clc.check(kernel, x, offsets, out, same_x, counts, grid=3, schedules=1, force_cuts=True)
    assert (counts == 2).all() and (same_x[[1, 38]] == 100).all()
    np.testing.assert_allclose(out[:2], np.add.reduceat(x[:40], [0, 37]) + 1, atol=1e-3)
