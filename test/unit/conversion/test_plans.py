"""Plans, on the simulator: every tile's pieces cover its range, and are joined once, in order."""

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.contract.convention import MAY_OVERLAP_BIT, TABLE, WORKSPACE, LaunchConvention
from clc_passes.contract.plan import SEAT_LINE_BYTES, SEATS
from clc_passes.conversion.planning import cuts
from clc_passes.sim import RuleError
from clc_passes.sim import arguments as arguments_module
from clc_passes.sim.engine.layout import garbage
from clc_passes.sim.models import registers
from kernels import EXAMPLES
from tools.planned_kernels import build, check_plan, problem, text

RAGGED = [0, 900, 3, -5, 41, 1, 260, 16]
CAPTURED = TABLE._replace(name="captured")


@pytest.fixture
def used_slots(monkeypatch):
    """Gives the number of pieces that stored their values in the latest run of a kernel."""
    latest = []

    class Memory(arguments_module._Memory):
        def __init__(self):
            super().__init__()
            latest.append(self)

    def count(kernel):
        workspace = latest[-1].arrays.get(WORKSPACE, garbage(0))
        is_written = workspace != garbage(len(workspace))
        return is_written.reshape(-1, kernel.signature.convention.slot_bytes).any(1).sum()

    monkeypatch.setattr(arguments_module, "_Memory", Memory)
    return count


def run(kernel, lengths, grid=None, threads=2, **options):
    arguments, expected = problem(lengths, threads)
    kernel.simulator.run(*arguments, grid=grid or len(lengths), **options)
    np.testing.assert_array_equal(arguments[2], expected)


@pytest.mark.parametrize(
    ("target", "strategy"),
    [("sm_90a", it) for it in ("grid", "atomic", "static", "clc-standin")]
    + [("sm_100a", "clc"), ("gfx942", "atomic")],
)
@pytest.mark.parametrize("copies", [1, 9], ids=["few rows", "a histogram"])
def test_ragged_ranges(target, strategy, copies, used_slots):
    kernel = build(target, strategy, threads=32)
    run(kernel, RAGGED + [7] * 8 * (copies - 1), threads=32, workers=9)
    assert used_slots(kernel) > 6


@pytest.mark.parametrize("threads", [1, 2, 5, 40])
def test_blocks_that_are_not_whole_warps(threads, used_slots):
    run(kernel := build(strategy="grid", threads=threads), RAGGED, threads=threads, workers=9)
    assert used_slots(kernel) > 1


@pytest.mark.parametrize(("length", "workers", "least"), [(9001, 41, 45), (90_001, 150, 150)])
def test_many_pieces_are_folded_in_groups(length, workers, least, used_slots):
    run(kernel := build(strategy="grid"), [length], workers=workers)
    assert used_slots(kernel) >= least


@pytest.mark.parametrize("count", [8, 100])
def test_even_lengths_that_fill_the_gpu_are_not_cut(count, used_slots):
    run(kernel := build(strategy="grid", threads=32), [100] * count, threads=32, workers=4)
    assert used_slots(kernel) == 0


@pytest.mark.parametrize("count", [9, 41])
def test_a_short_last_wave_of_even_lengths_is_cut(count, used_slots):
    kernel = build(strategy="grid", threads=32)
    run(kernel, [600] * count, threads=32, workers=count - 1)
    assert used_slots(kernel) >= 8


def test_long_tiles_get_one_piece_for_each_worker_beside_many_short_ones(used_slots):
    """With more, a worker would run two long pieces in a row."""
    kernel = build(strategy="grid", threads=32)
    run(kernel, [4000] * 2 + [20] * 28, threads=32, workers=12)
    assert used_slots(kernel) == 12


@pytest.mark.parametrize(
    ("tiles", "workers", "units"),
    [
        (64, 396, 256),  # Two blocks on each SM are enough.
        (200, 396, 400),  # The idle workers take tails.
        (300, 396, 300),
        (396, 396, 396),
        (400, 396, 792),
        (600, 396, 600),
        (50, 132, 100),
    ],
)
def test_alike_tiles_get_only_the_blocks_that_pay(tiles, workers, units):
    convention = LaunchConvention(splits=True, slot_bytes=4096, bytes_in_flight=32768)
    steps = convention.steps((tiles, 1, 1), (1, 1, 1), workers, sm_count=132)
    assert steps.grid == (units, 1, 1)
    assert bool(steps.buffers) == (units > tiles)


@pytest.mark.parametrize("taken", [0, 3, SEATS])
@pytest.mark.parametrize(
    ("is_ragged", "lengths"), [(True, RAGGED), (True, RAGGED + [7] * 32), (False, [900])]
)
def test_an_executable_of_a_graph_has_counters_of_its_own(monkeypatch, taken, is_ragged, lengths):
    """Other executables own the first seats, and are in the middle of a launch."""
    kernel, seen = build(strategy="grid", threads=32, is_ragged=is_ragged), {}
    plan = kernel.signature.convention.plan
    extra = plan.sizes((len(lengths), 1, 1), (1, 1, 1), 9).grid[0] - len(lengths)
    end = SEAT_LINE_BYTES + SEATS * plan.seat_bytes(extra, 1)

    class Captured(arguments_module._Memory):
        def acquire(self, buffer):
            if buffer.parameter != TABLE:
                address = super().acquire(buffer)
                seen["workspace"] = self.arrays[WORKSPACE]
                return address
            table = np.zeros(buffer.captured_byte_count, np.uint8)
            table[:SEAT_LINE_BYTES].view(np.uint64)[1::2][:taken] = 77
            table[SEAT_LINE_BYTES:][: taken * plan.seat_bytes(extra, 1)] = 1
            self.arrays[CAPTURED] = seen["table"] = table
            seen["before"] = table.copy()
            return table.ctypes.data | MAY_OVERLAP_BIT

    monkeypatch.setattr(arguments_module, "_Memory", Captured)
    monkeypatch.setitem(arguments_module._NAMES, CAPTURED, "the captured table")
    run(kernel, lengths, threads=32, workers=9)
    assert (seen["table"] == seen["before"])[SEAT_LINE_BYTES:end].all()
    assert (seen["workspace"] == garbage(len(seen["workspace"]))).all() == (taken == SEATS)


@pytest.mark.parametrize(
    ("is_ragged", "lengths", "workers"),
    [(False, [5] * 8, 12), (True, [0, 5, 3, 1] * 2, 12), (True, RAGGED + [7] * 32, 60)],
)
@pytest.mark.parametrize("late_share", [0, 0.5, 1])
def test_blocks_that_came_late_to_their_sm_trade_their_units(
    monkeypatch, is_ragged, lengths, workers, late_share
):
    """Four SMs hold all the tiles at once. However many come late, each unit runs once."""
    asked = []

    def warp_slot(thread, site):
        asked.append(thread.block.id[0])
        return 20 * (np.random.default_rng(asked[-1]).random() < late_share)

    for name, read in {"nsmid": lambda *_: 4, "warpid": warp_slot}.items():
        for models in (registers.FIXED, registers.OPS):
            monkeypatch.setitem(models, f"nvvm.read.ptx.sreg.{name}", read)
    kernel = build(strategy="grid", threads=32, is_ragged=is_ragged)
    for seed in range(3):
        run(kernel, lengths, threads=32, workers=workers, seed=seed)
    assert len(set(asked)) > 8


def test_a_tile_count_below_the_grid_loses_no_tile_to_tickets(monkeypatch):
    for name, value in {"nsmid": 4, "warpid": 20}.items():
        for models in (registers.FIXED, registers.OPS):
            monkeypatch.setitem(models, f"nvvm.read.ptx.sreg.{name}", lambda *_, it=value: it)
    kernel = build(strategy="grid", threads=32, before='"clc.tile_count"(%length) : (index) -> ()')
    arguments, expected = problem([8] + [5] * 19, 32)
    expected[8:] = 0
    kernel.simulator.run(*arguments, grid=20, workers=12)
    np.testing.assert_array_equal(arguments[2], expected)


@pytest.mark.parametrize("missing", [TABLE, WORKSPACE])
def test_a_launch_that_lacks_memory_runs_its_tiles_whole(monkeypatch, missing, used_slots):
    acquire = arguments_module._Memory.acquire
    monkeypatch.setattr(
        arguments_module._Memory, "acquire", lambda *it: acquire(*it) * (it[1].parameter != missing)
    )
    run(kernel := build(), RAGGED, workers=9)
    assert used_slots(kernel) == 0


@pytest.mark.parametrize("strategy", ["grid", "clc"])
def test_even_ranges_are_not_measured(strategy):
    kernel = build("sm_100a", strategy, is_ragged=False)
    assert not kernel.signature.convention.sorts
    for tiles, workers, length in ((1, 50, 5001), (5, 4, 300), (4, 4, 300), (3, 5, 400), (2, 9, 0)):
        for seed in range(3):
            run(kernel, [length] * tiles, workers=workers, seed=seed)
    run(kernel, [9] * 6, force_cuts=True)


@pytest.mark.parametrize(
    "form",
    [
        {"options": "swizzle = 2 : i32"},
        {"cluster": 2},
        {"cluster": 2, "is_wide": True},
        {"threads": 32, "options": "warps = array<i32: 0, 1>"},
        {"threads": 32, "cluster": 2, "options": "warps = array<i32: 0, 1>"},
    ],
    ids=str,
)
def test_other_options(form):
    kernel = build("sm_100a", **form)
    run(kernel, RAGGED, (2, 4), form.get("threads", 2), workers=3, force_cuts="threads" in form)


def test_tile_count():
    kernel = build(before='"clc.tile_count"(%length) : (index) -> ()')
    arguments, expected = problem([3, 500, 70, 900, 8])
    expected[3:] = 0
    kernel.simulate(*arguments, grid=5)
    np.testing.assert_array_equal(arguments[2], expected)


@pytest.fixture
def slow_joins(monkeypatch):
    """As for a matmul's large tiles, where chains and tails pay."""
    monkeypatch.setattr(cuts, "_SLOT_NS", 345)


@pytest.mark.usefixtures("slow_joins")
@pytest.mark.parametrize(("strategy", "is_wide"), [("grid", True), ("static", False)])
def test_every_last_wave_covers_its_tiles(strategy, is_wide):
    """Equal pieces, chains and tails each have some of these."""
    kernel = build("sm_90a", strategy, is_ragged=False, threads=1, is_wide=is_wide)
    for workers, length in ((7, 31), (12, 260)):
        for tiles in range(1, 2 * workers + 2):
            run(kernel, [length] * tiles, threads=1, workers=workers, seed=tiles)


@pytest.mark.usefixtures("slow_joins")
@pytest.mark.parametrize(("tiles", "cut_tiles"), [(13, 11), (16, 8), (8, 8), (3, 3), (23, 0)])
def test_a_short_last_wave_is_cut(tiles, cut_tiles, used_slots):
    kernel = build("sm_90a", "grid", is_ragged=False, threads=1)
    run(kernel, [480] * tiles, threads=1, workers=12)
    assert used_slots(kernel) == (12 if tiles == 3 else 2 * cut_tiles)


def test_random_schedules():
    ran = []
    check_plan(0, 20, lambda: ran.append(1))
    assert len(ran) == 20


def test_checking_cuts_tiles_that_a_launch_would_leave_whole():
    kernel = clc.compile(text().replace("muli %h1, %p2", "muli %h1, %p1"), "sm_90")
    run(kernel, [17, 16, 17, 16], workers=2)
    with pytest.raises(RuleError, match=r"argument 2 differs .* with whole tiles but") as caught:
        clc.check(kernel, *problem([17, 16, 17, 16])[0], grid=4, schedules=2)
    assert caught.value.rule == "wrong-join"


def test_forced_cuts_find_the_long_tiles():
    kernel = clc.compile(text().replace("muli %h1, %p2", "muli %h1, %p1"), "sm_90")
    with pytest.raises(RuleError, match="with whole tiles but"):
        clc.check(kernel, *problem([1] * 8 + [17] + [1] * 8)[0], grid=17, workers=1, schedules=2)


def test_checking_lets_a_cut_sum_round():
    example = EXAMPLES["segment_sum_split"]
    values, sums = np.random.default_rng(0).random(3000, np.float32), np.zeros(2, np.float32)
    arguments = np.array([0, 2900, 3000], np.int32), values, sums
    assert clc.check(example.compile("sm_90", "static"), *arguments, grid=2, schedules=2).schedules
    np.testing.assert_allclose(sums, [values[:2900].sum(), values[2900:].sum()], 1e-5)
