"""What `auto` launches, on a mock GPU whose forms take the times that a test gives them."""

import contextlib

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl

import clc_passes as clc
from clc_passes.triton import persistent
from clc_passes.triton.internals import chooser, workers

OUT = triton.MockTensor(tl.int32)
TILES = 100_000


@triton.jit
def even(out, offset, BLOCK: tl.constexpr):
    tl.store(out + offset + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)


@triton.jit
def ragged(out, offset, BLOCK: tl.constexpr):
    for row in range(tl.load(out + tl.program_id(0))):
        tl.store(out + offset + row * BLOCK + tl.arange(0, BLOCK), 1)


def form_of(launch):
    return "longest-first" if launch.metadata.clc_plan else launch.metadata.clc_strategy


class Clock:
    """Gives each timed launch the nanoseconds for a tile that its strategy has in `times`."""

    def __init__(self, gpu):
        self.gpu, self.times, self.is_ready, self.is_capturing, self.timed = gpu, {}, True, False, 0

    is_idle = False

    def stopwatch(self, device, stream, hides_host):
        if self.is_capturing:
            return None
        self.timed += 1
        index, watch = len(self.gpu.launches), contextlib.ExitStack()

        def nanoseconds():
            return self.times[form_of(self.gpu.launches[index])] * TILES if self.is_ready else None

        watch.nanoseconds, watch.was_idle = nanoseconds, hides_host and self.is_idle
        return watch

    def launch(self, kernel, block, count=30, tiles=TILES, offset=16):
        before = len(self.gpu.launches)
        for _ in range(count):
            kernel[(tiles,)](OUT, offset, block)
        assert len(self.gpu.launches) == before + count, "a kernel ran twice"
        return [form_of(it) for it in self.gpu.launches[before:]]


@pytest.fixture
def clock(gpu, monkeypatch):
    clock = Clock(gpu)
    monkeypatch.setattr(workers, "stopwatch", clock.stopwatch)
    monkeypatch.setattr(
        workers, "plan_memory", lambda *_, **__: lambda *_: contextlib.nullcontext((0, 0, 0))
    )
    return clock


def test_a_small_grid_is_plain_and_never_timed(clock):
    assert set(clock.launch(persistent(even), 128, tiles=8000)) == {"grid"}
    assert clock.timed == 0


@pytest.mark.parametrize(
    ("kernel", "block", "times", "winner"),
    [
        (even, 128, {"grid": 0.6, "atomic": 1.0, "static": 0.2}, "static"),
        (even, 128, {"grid": 0.6, "atomic": 1.0, "static": 0.7}, "grid"),
        (even, 1024, {"grid": 1.0, "atomic": 1.0, "static": 0.98}, "grid"),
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


def test_long_tiles_meet_no_rival(clock):
    clock.times = {"grid": 100}
    assert set(clock.launch(persistent(ragged), 8192)) == {"grid"}
    assert clock.timed == 2


@pytest.mark.parametrize(("block", "guess"), [(128, "static"), (1024, "grid")])
def test_a_capture_takes_the_first_guess(clock, block, guess):
    clock.is_capturing = True
    assert set(clock.launch(persistent(even), block)) == {guess}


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
    monkeypatch.setattr(chooser, "_LAUNCHES_BETWEEN_CONTESTS", 25)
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
    ("ordered", "winner", "timed"),
    [(60, "longest-first", 3), (95, "longest-first", 9), (99, "grid", 9)],
)
def test_the_longest_tiles_go_first_where_that_pays(clock, ordered, winner, timed):
    clock.times = {"grid": 100, "longest-first": ordered}
    assert set(clock.launch(persistent(ragged), 8192, tiles=1000)[9:]) == {winner}
    assert clock.timed == timed


@pytest.mark.parametrize(("plain", "while_idle"), [(1, "grid"), (100, "longest-first")])
def test_an_order_must_also_pay_for_its_host_time(clock, monkeypatch, plain, while_idle):
    monkeypatch.setattr(workers, "is_ahead_of_gpu", lambda _, __, asks: asks and not clock.is_idle)
    kernel, clock.is_idle = persistent(ragged), True
    clock.times = {"grid": plain, "longest-first": 0.8 * plain}
    assert set(clock.launch(kernel, 8192, tiles=1000)[3:]) == {while_idle}
    clock.is_idle = False
    assert set(clock.launch(kernel, 8192, tiles=1000)[4:]) == {"longest-first"}


def test_tiles_that_all_start_at_once_or_keep_their_order_are_not_planned(clock):
    assert set(clock.launch(persistent(ragged), 8192, tiles=264)) == {"grid"}
    assert set(clock.launch(persistent(ragged, order="grid"), 8192, tiles=1000)) == {"grid"}
    assert clock.timed == 0
