"""Seeds, the property that every tile runs once, and the exploration of many schedules."""

import gc
import itertools
import weakref

import numpy as np
import pytest

from clc_passes.sim import RuleError
from clc_passes.sim.engine.threads import Cluster
from tools.loop_forms import Form, Tally, check_form

LOGS_ITS_TILES = """
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %n = memref.atomic_rmw addi %i1, %out[%c0] : (i32, memref<?xi32>) -> i32
      %before = arith.index_cast %n : i32 to index
      %at = arith.addi %before, %c1 : index
      %name = arith.index_cast %x : index to i32
      memref.store %name, %out[%at] : memref<?xi32>
      "clc.yield"() : () -> ()
    }) : () -> ()
"""


@pytest.mark.parametrize("form", range(32))
def test_every_tile_runs_once(form):
    check_form(form, schedules=10)


@pytest.mark.parametrize("strategy", ["atomic", "static"])
@pytest.mark.parametrize(
    "shape",
    [
        {"uses_shared_memory": True},
        {"claim": "late", "swizzle": 2, "uses_shared_memory": True},
        {"cluster": (2, 1, 1), "stages": 1, "uses_shared_memory": True},
        {"roles": (0, 1), "issuer": 0},
    ],
    ids=str,
)
def test_runs_of_even_tiles_cover_any_grid(strategy, shape):
    form = Form(strategy, "sm_90", even_tiles=True, **shape)
    simulator = form.simulator()
    for tiles, workers in itertools.product([0, 1, 2, 3, 4, 7, 8, 9, 17, 50], [1, 2, 3]):
        Tally(form, (tiles, 1, 1)).run(simulator, workers=workers, seed=tiles)
    Tally(form, (3, 5, 2)).run(simulator, workers=4)


def test_runs_halve_and_stay_in_their_column():
    form = Form("atomic", "sm_90", threads=1, even_tiles=True)
    simulator, workers, rows = form.simulator(), 3, 16
    follows_the_tile_above = np.ones(rows, bool)
    for seed in range(20):
        tally = Tally(form, (rows * workers, 1, 1))
        tally.run(simulator, workers=workers, seed=seed)
        above = np.arange(rows * workers) - workers
        follows_the_tile_above &= (tally.previous.ravel() == above).reshape(rows, workers).all(1)
    assert np.flatnonzero(~follows_the_tile_above).tolist() == [0, 1, 9, 13, 15]


def test_seed_fixes_the_schedule(kernel):
    log = kernel(LOGS_ITS_TILES, block=1)
    orders = [tuple(log.run(grid=40, seed=seed, early_failure_rate=0.1)) for seed in (0, 1, 2, 0)]
    assert orders[0] == orders[3]
    assert len(set(orders)) == 3


@pytest.mark.parametrize(("rate", "workers"), [(0, 3), (1, 20)])
def test_early_failures_start_new_workers(rate, workers):
    form = Form()
    report = Tally(form, (20, 1, 1)).run(form.simulator(), workers=3, early_failure_rate=rate)
    assert (report.workers, report.grants) == (workers, 20 - workers)


TAKES_TURNS = """
    %x = gpu.block_id x
    %y = gpu.block_id y
    %width = gpu.grid_dim x
    %row = arith.muli %y, %width : index
    %place = arith.addi %row, %x : index
    %own = arith.index_cast %place : index to i32
    scf.while : () -> () {{
      %now = {read}
      %early = arith.cmpi ne, %now, %own : i32
      scf.condition(%early)
    }} do {{ scf.yield }}
    gpu.barrier
    scf.if %first {{ %old = llvm.atomicrmw add %turn, %i1 release : !llvm.ptr, i32 }}
"""
PEEK = """llvm.func @peek(%p: !llvm.ptr) -> i32 {
    %v = llvm.load %p atomic acquire {alignment = 4} : !llvm.ptr -> i32
    llvm.return %v : i32
}"""


@pytest.mark.parametrize(
    "read",
    [
        "llvm.atomicrmw add %turn, %i0 acquire : !llvm.ptr, i32",
        "llvm.load volatile %turn : !llvm.ptr -> i32",
        "llvm.call @peek(%turn) : (!llvm.ptr) -> i32",
    ],
)
def test_blocks_that_wait_for_earlier_ones_start_in_order(kernel, read):
    chain = kernel(TAKES_TURNS.format(read=read), "%turn: !llvm.ptr", declarations=PEEK)
    for seed in range(-1, 8):
        assert chain.run(grid=(5, 4), workers=1 + seed % 3, seed=seed, max_steps=5000)[0] == 20


def test_other_blocks_start_in_any_order(kernel):
    log = kernel(
        """
        %x = gpu.block_id x
        %own = arith.index_cast %x : index to i32
        %old = memref.atomic_rmw assign %own, %out[%c0] : (i32, memref<?xi32>) -> i32
    """,
        block=1,
    )
    assert len({log.run(grid=6, workers=1, seed=seed)[0] for seed in range(10)}) > 2


def test_only_resident_workers_are_kept(monkeypatch):
    alive, peaks, init = weakref.WeakSet(), [], Cluster.__init__

    def counting(self, *arguments):
        alive.add(self)
        peaks.append(len(alive))
        init(self, *arguments)

    monkeypatch.setattr(Cluster, "__init__", counting)
    form = Form("grid", uses_shared_memory=True)
    simulator = form.simulator()
    gc.disable()
    try:
        Tally(form, (300, 1, 1)).run(simulator, workers=2)
    finally:
        gc.enable()
    assert len(peaks) == 300 and max(peaks) <= 8


def test_small_configuration_is_explored_exhaustively(kernel):
    out, orders, seeds = np.zeros(4, np.int32), set(), []

    def record(report):
        assert out[0] == 3, "the arguments were not restored"
        orders.add((tuple(out[1:]), report.early_failures))
        seeds.append(report.seed)

    found = kernel(LOGS_ITS_TILES, block=1).simulator.explore(
        out, grid=3, workers=1, early_failure_rate=0.1, schedules=2, after_each=record
    )
    assert found.exhaustive
    assert orders == set(itertools.product(itertools.permutations(range(3)), range(3)))
    assert len(set(seeds)) == found.schedules
    assert "every order" in str(found)


@pytest.mark.parametrize("strategy", ["clc", "clc-standin"])
def test_no_seed_finds_an_outcome_that_enumeration_misses(strategy):
    form = Form(strategy)
    tally, outcomes = Tally(form, (3, 1, 1)), {True: set(), False: set()}
    found = form.simulator().explore(
        *tally.arguments,
        grid=tally.grid,
        workers=2,
        early_failure_rate=0.3,
        schedules=200,
        after_each=lambda report: outcomes[report.seed < 0].add(tally.previous.tobytes()),
    )
    assert found.exhaustive
    assert len(outcomes[False]) > 1 and outcomes[False] <= outcomes[True]


def test_large_configuration_is_only_sampled():
    form = Form()
    tally = Tally(form, (30, 1, 1))
    found = form.simulator().explore(
        *tally.arguments, grid=tally.grid, schedules=5, after_each=lambda _: tally.check()
    )
    assert (found.exhaustive, found.schedules) == (False, 5)
    assert "a sample" in str(found)


def test_enumerated_failure_has_a_seed_that_replays_it(kernel):
    needs_order = kernel(
        LOGS_ITS_TILES
        + """
        %second = memref.load %out[%c2] : memref<?xi32>
        %fine = arith.cmpi ne, %second, %i2 : i32
        cf.assert %fine, "tile 2 ran second"
    """,
        block=1,
    )
    with pytest.raises(RuleError) as caught:
        needs_order.simulator.explore(np.zeros(4, np.int32), grid=3, workers=1, schedules=0)
    assert caught.value.seed < -1
    assert needs_order.breaks("trap", seeds=[caught.value.seed], grid=3, workers=1) == str(
        caught.value
    )
    assert needs_order.run(grid=3, workers=1, seed=-1)[:4].tolist() == [3, 0, 1, 2]
