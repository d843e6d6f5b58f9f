"""Plans, on the simulator: every tile's pieces cover its range, and are joined once, in order."""

import numpy as np
import pytest
from planned_kernels import build, check_plan, problem, text

import clc_passes as clc
from clc_passes.contract.plan import HEADER_BYTES
from clc_passes.sim import RuleError
from clc_passes.sim import simulator as simulator_module
from clc_passes.sim.arguments import PLAN_BUFFERS, configure
from kernels import EXAMPLES

RAGGED = [0, 900, 3, -5, 41, 1, 260, 16]


@pytest.fixture
def memory(monkeypatch):
    """The table and the workspace of the latest run."""
    found = {}

    def noting(*arguments, **options):
        config = configure(*arguments, **options)
        found.update({it.name: it.array for it in config.buffers})
        return config

    monkeypatch.setattr(simulator_module, "configure", noting)
    return lambda: [found[name] for name in PLAN_BUFFERS]


def rows(table, tiles):
    words = table.view(np.uint32)[: -tiles or None]
    return [
        (t, it & 0xFFFF, it >> 16) for t, it in zip(words[::2], words[1::2], strict=False) if it
    ]


def run(kernel, lengths, grid=None, threads=2, **options):
    arguments, expected = problem(lengths, threads)
    kernel.simulator.run(*arguments, grid=grid or len(lengths), **options)
    np.testing.assert_array_equal(arguments[2], expected)


@pytest.mark.parametrize(
    ("target", "strategy"),
    [("sm_90a", it) for it in ("grid", "atomic", "static", "clc-standin")]
    + [("sm_100a", "clc"), ("gfx942", "atomic")],
)
def test_ragged_ranges(target, strategy, memory):
    run(build(target, strategy), RAGGED, workers=9)
    table, workspace = memory()
    assert max(count for _, _, count in rows(table, len(RAGGED))) > 6
    assert not workspace.view(np.uint32)[: HEADER_BYTES // 4 : 2].any()


@pytest.mark.parametrize("strategy", ["grid", "clc"])
def test_even_ranges_need_no_planner(strategy):
    kernel = build("sm_100a", strategy, is_ragged=False)
    assert not kernel.signature.convention.planner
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


def test_the_longest_start_first_and_alike_ones_keep_their_order(memory):
    lengths = np.random.default_rng(1).integers(0, 7, 700) * 2
    run(build(strategy="grid", threads=1), lengths, threads=1)
    order = [tile for tile, _, _ in rows(memory()[0], len(lengths))]
    assert order == np.argsort(-lengths, kind="stable").tolist()


@pytest.mark.parametrize(("strategy", "is_wide"), [("grid", True), ("static", False)])
def test_every_last_wave_covers_its_tiles(strategy, is_wide):
    """Equal pieces, chains and tails each have some of these."""
    kernel = build("sm_90a", strategy, is_ragged=False, threads=1, is_wide=is_wide)
    for workers, length in ((7, 31), (12, 260)):
        for tiles in range(1, 2 * workers + 2):
            run(kernel, [length] * tiles, threads=1, workers=workers, seed=tiles)


@pytest.mark.parametrize(("tiles", "cut_tiles"), [(13, 11), (16, 8), (8, 8), (3, 3), (23, 0)])
def test_a_short_last_wave_is_cut(tiles, cut_tiles, memory):
    run(build("sm_90a", "grid", is_ragged=False, threads=1), [480] * tiles, threads=1, workers=12)
    slots = memory()[1].view(np.uint8)[HEADER_BYTES:].reshape(-1, 48).any(1)
    assert slots.sum() == (12 if tiles == 3 else 2 * cut_tiles)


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
