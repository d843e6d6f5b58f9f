"""What `auto` launches, on a mock GPU whose forms take the times that a test gives them."""

import re

import numpy as np
import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton_choices import OUT, TILES, causal, even, form_of, ragged

import clc_passes as clc
from clc_passes.triton import persistent
from clc_passes.triton.internals import backend, chooser, splice, streams


def test_a_small_grid_is_plain_and_never_timed(clock):
    assert set(clock.launch(persistent(even), 128, tiles=8000)) == {"grid"}
    assert clock.timed == 0


@pytest.mark.parametrize(
    ("kernel", "block", "times", "winner"),
    [
        (even, 128, {"grid": 0.6, "atomic": 1.0, "static": 0.2}, "static"),
        (even, 128, {"grid": 0.6, "atomic": 1.0, "static": 0.7}, "grid"),
        (even, 512, {"grid": 1.0, "atomic": 1.0, "static": 0.98}, "grid"),
        (even, 128, {"grid": 0.6, "atomic": 0.3, "static": 0.4}, "atomic"),
        (ragged, 128, {"grid": 0.6, "atomic": 0.3, "static": 0.29}, "atomic"),
        (ragged, 128, {"grid": 0.6, "atomic": 0.3, "static": 0.1}, "static"),
    ],
)
def test_the_fastest_form_wins_if_it_wins_clearly(clock, kernel, block, times, winner):
    clock.times = times
    strategies = clock.launch(persistent(kernel), block)
    assert set(strategies) == set(times)
    assert set(strategies[12:]) == {winner}
    assert clock.timed <= 11


def test_a_kernel_that_split_leaves_whole_still_chooses(clock):
    clock.times = {"grid": 0.6, "atomic": 1.0, "static": 0.2}
    with pytest.warns(RuntimeWarning, match="leaves the tiles whole") as found:
        strategies = clock.launch(persistent(even, split=True), 128)
    assert strategies == clock.launch(persistent(even), 128) and strategies[-1] == "static"
    assert len(found) == 1


def test_large_tiles_that_are_alike_are_left_to_tritons_own_launcher(clock):
    kernel = persistent(even)
    assert set(clock.launch(kernel, 1024)) == {"grid"}
    compiled = kernel[(TILES,)](OUT, 16, 1024)
    assert (clock.timed, compiled.candidates.kernels) == (0, {})
    assert "MockGpu.launcher_cls" in compiled.run.__qualname__


def test_a_reduction_does_not_make_tiles_uneven(gpu):
    @triton.jit
    def row_sums(x, out):
        row = tl.load(x + tl.program_id(0) * 4096 + tl.arange(0, 4096))
        tl.store(out + tl.program_id(0), tl.sum(row))

    assert persistent(row_sums)[(TILES,)](OUT, OUT).candidates.kernels == {}


def test_long_tiles_meet_no_candidate(clock):
    clock.times = {"grid": 100}
    assert set(clock.launch(persistent(ragged), 8192)) == {"grid"}
    assert clock.timed == 2


@pytest.mark.parametrize(("block", "guess"), [(128, "static"), (512, "grid")])
def test_a_capture_takes_the_first_guess(clock, block, guess):
    clock.launch(kernel := persistent(even), block, count=1)
    clock.is_capturing = True
    assert set(clock.launch(kernel, block)) == {guess}


def test_no_form_is_compiled_during_a_capture(clock):
    clock.launch(kernel := persistent(even), 128, count=1, tiles=1)
    clock.is_capturing = True
    assert set(clock.launch(kernel, 128)) == {"grid"}
    clock.is_capturing = False
    assert set(clock.launch(kernel, 128)) == {"grid"}, "the shape has been seen"


def test_launches_go_on_while_the_times_are_not_ready(clock):
    kernel, clock.is_ready, clock.times = (
        persistent(even),
        False,
        {"grid": 0.6, "atomic": 1.0, "static": 0.9},
    )
    assert set(clock.launch(kernel, 128)[9:]) == {"static"}
    clock.is_ready = True
    assert set(clock.launch(kernel, 128)) == {"grid"}


def test_a_change_in_the_data_is_noticed(clock, monkeypatch):
    monkeypatch.setattr(chooser, "_LAUNCHES_BETWEEN_TUNINGS", 25)
    kernel, clock.times = persistent(even), {"grid": 0.6, "atomic": 1.0, "static": 0.2}
    assert clock.launch(kernel, 128, 20)[-1] == "static"
    clock.times["static"] = 0.9
    assert clock.launch(kernel, 128)[-1] == "grid"


def test_alike_launches_share_a_choice_and_others_do_not(clock):
    kernel, clock.times = persistent(even), {"grid": 0.6, "atomic": 1.0, "static": 0.9}
    clock.launch(kernel, 128, offset=1024)
    timed = clock.timed
    assert set(clock.launch(kernel, 128, tiles=TILES + 1, offset=1040)) == {"grid"}
    assert clock.timed == timed
    clock.launch(kernel, 128, offset=16)
    assert clock.timed == 2 * timed


def test_a_form_that_does_not_fit_leaves_the_plain_kernel(clock, monkeypatch):
    monkeypatch.setattr(triton.compiler.compiler, "max_shared_mem", lambda _: 0)
    clock.times = {"grid": 0.6, "atomic": 1.0, "static": 0.6}
    assert "atomic" not in clock.launch(persistent(ragged), 128)


def test_a_grid_that_no_form_takes_is_refused(clock):
    with pytest.raises(clc.LaunchError, match="size y must be from 0 to 65535"):
        persistent(even)[1, 70_000](OUT, 16, 128)


@pytest.mark.parametrize(
    ("kernel", "ordered", "winner", "timed"),
    [
        (causal, 60, "longest-first", 3),
        (causal, 95, "longest-first", 9),
        (causal, 99, "grid", 9),
        (ragged, 60, "longest-first", 9),
        (ragged, 100.2, "longest-first", 9),
        (ragged, 103, "grid", 9),
    ],
)
def test_the_longest_tiles_go_first_where_that_pays_or_may(clock, kernel, ordered, winner, timed):
    clock.times = {"grid": 100, "longest-first": ordered}
    assert set(clock.launch(persistent(kernel), 8192, tiles=1000)[9:]) == {winner}
    assert clock.timed == timed


def test_a_warm_up_on_dummy_lengths_does_not_make_a_slower_order_win(clock):
    kernel, clock.times = persistent(ragged), {"grid": 100, "longest-first": 1}
    assert clock.launch(kernel, 8192, count=3, tiles=1000) == ["longest-first", "grid", "grid"]
    clock.launch(kernel, 8192, count=1, tiles=1000)  # This reads the first three times.
    clock.times = {"grid": 100, "longest-first": 108}
    assert clock.launch(kernel, 8192, tiles=1000)[-1] == "grid"


@pytest.mark.parametrize("warm_ups", [1, 30])
def test_a_graph_gets_the_order_after_a_warm_up_on_dummy_lengths(clock, warm_ups):
    clock.times = {"grid": 0.1, "longest-first": 0.12, "atomic": 0.1, "static": 0.02}
    clock.launch(kernel := persistent(ragged), 128, warm_ups, tiles=10_000)
    clock.is_capturing = True
    assert set(clock.launch(kernel, 128, tiles=10_000)) == {"longest-first"}


def _fail(*_, **__):
    raise AssertionError("it went wrong")


def _fail_in_forms(gpu, monkeypatch):
    make = gpu.launcher_cls
    gpu.launcher_cls = lambda *it: make(*it) if it[1].clc_strategy == "grid" else _fail


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda _, patch: patch.setattr(backend, "_compile_template", _fail), "it went wrong"),
        (lambda gpu, _: setattr(gpu, "is_full", True), "no memory left"),
        (_fail_in_forms, "it went wrong"),
    ],
    ids=["compile", "allocate", "launch"],
)
def test_a_form_that_fails_is_dropped_and_the_launch_still_runs(clock, monkeypatch, spoil, cause):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    spoil(clock.gpu, monkeypatch)
    kernel, clock.times = persistent(even), {"grid": 0.6, "atomic": 0.1, "static": 0.9}
    assert set(clock.launch(kernel, 512)[-10:]) == {"grid"}
    assert cause in kernel[(TILES,)](OUT, 16, 512).candidates.dropped["atomic"]


def test_a_stopwatch_that_fails_stops_only_the_timing(clock, monkeypatch):
    monkeypatch.setattr(streams, "stopwatch", _fail)
    assert set(clock.launch(persistent(even), 512)) == {"grid"}


def test_a_hook_that_raises_does_not_run_the_kernel_twice(clock):
    clock.launch(kernel := persistent(even), 128, count=1)
    triton.knobs.runtime.launch_exit_hook.add(_fail)
    try:
        with pytest.raises(AssertionError, match="it went wrong"):
            kernel[(TILES,)](OUT, 16, 128)
    finally:
        triton.knobs.runtime.launch_exit_hook.remove(_fail)
    assert len(clock.gpu.launches) == 2


@triton.jit
def decay(x, rate, goal):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(x + at, goal * (1 - rate) + rate * tl.load(x + at))


def test_every_form_gives_the_plain_kernels_bits(clock):
    """In a loop that Triton sees, one product is hoisted, and so the other is fused."""
    plain = persistent(decay)[(TILES,)](triton.MockTensor(tl.float32), 0.9, 0.3, num_warps=1)
    results = []
    for form in (plain, *plain.candidates.kernels.values()):
        results.append(np.random.default_rng(0).random(512, np.float32))
        clc.check(form, results[-1], 0.9, 0.3, grid=16, schedules=1)
    assert len(results) == 3 and len({it.tobytes() for it in results}) == 1


def test_a_form_whose_bits_cannot_be_shown_is_not_tried(clock, monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setattr(splice, "_ENTRY", re.compile("never"))
    plain = persistent(decay)[(TILES,)](triton.MockTensor(tl.float32), 0.9, 0.3, num_warps=1)
    assert "could change the bits" in plain.candidates.dropped["static"]
    assert form_of(clock.gpu.launches[-1]) == "grid"


def test_tiles_that_all_start_at_once_or_keep_their_order_are_not_planned(clock):
    assert set(clock.launch(persistent(ragged), 8192, tiles=264)) == {"grid"}
    assert set(clock.launch(persistent(ragged, order="grid"), 8192, tiles=1000)) == {"grid"}
    assert clock.timed == 0
