"""`atomic` covers large grids in batches, which are spread out where tiles may be uneven."""

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.analysis.cost_hints import CostHints
from clc_passes.conversion import lower_kernel
from clc_passes.conversion.schedulers.spread import COLUMNS
from tools.loop_forms import Form, Tally

KERNEL = """
gpu.module @m {{
  gpu.func @k(%before: memref<?xi32>, %hits: memref<?xi32>)
      kernel attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
    %none = arith.constant -1 : i32
    %one = arith.constant 1 : i32
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y
    "clc.persistent_loop"(%none) ({{
    ^bb0(%x: index, %y: index, %z: index, %previous: i32):
      %plane = arith.muli %z, %height : index
      %row = arith.addi %plane, %y : index
      %start = arith.muli %row, %width : index
      %tile = arith.addi %start, %x : index
      %name = arith.index_cast %tile : index to i32
      %old = memref.load %hits[%tile] : memref<?xi32>
      %new = arith.addi %old, %one : i32
      memref.store %new, %hits[%tile] : memref<?xi32>
      %always = arith.cmpi ne, {tested}, %none : i32
      scf.if %always {{
        memref.store %previous, %before[%tile] : memref<?xi32>
      }}
      "clc.yield"(%name) : (i32) -> ()
    }}) {{{options}}} : (i32) -> i32
    gpu.return
  }}
}}
"""


def steps_between_tiles(tested, grid, options=""):
    kernel = clc.compile(KERNEL.format(tested=tested, options=options), "sm_90", "atomic")
    before, hits = np.zeros((2, np.prod(grid)), np.int32)
    kernel.simulate(before, hits, grid=grid, workers=3)
    assert (hits == 1).all()
    return np.arange(len(before)) - before


@pytest.mark.parametrize(
    ("grid", "ring"), [((17_000, 1, 1), ""), ((2_300, 4, 2), "stages = 2 : i32")]
)
def test_uneven_tiles_of_a_batch_lie_far_apart(grid, ring):
    steps = steps_between_tiles("%name", grid, ring)
    assert (steps == COLUMNS).mean() > 0.2


def test_even_tiles_of_a_batch_are_neighbours():
    assert (steps_between_tiles("%one", (700, 3, 2)) == 1).mean() > 0.7


def test_a_small_grid_of_uneven_tiles_keeps_its_order():
    assert (steps_between_tiles("%name", (3_000, 1, 1)) > 0).all()


@pytest.mark.parametrize("claim", [None, "early", "late"])
@pytest.mark.parametrize("uses_shared_memory", [False, True])
def test_a_segment_that_stays_in_place(monkeypatch, claim, uses_shared_memory):
    crowded = CostHints(are_uneven=False, are_tiny=False, crowd_registers=True)
    monkeypatch.setattr(lower_kernel, "find_cost_hints", lambda *_: crowded)
    form = Form("atomic", "sm_90", 64, claim=claim, uses_shared_memory=uses_shared_memory)
    lowered = form.lowered()
    assert "shfl" in str(lowered)
    simulator = form.simulator(lowered)
    for seed, grid in enumerate([(1, 1, 1), (3, 1, 1), (4, 1, 1), (23, 1, 1), (5, 3, 2)]):
        Tally(form, grid).run(simulator, workers=3, seed=seed)
