"""Which tiles start first under `longest-first`, and that each runs once."""

import numpy as np
import pytest

import clc_passes as clc

KERNEL = """gpu.module @kernels {{
  gpu.func @ranks(%lengths: memref<?xi32>, %clock: memref<1xi32>, %out: memref<?x?x?xi32>,
      %spare: memref<?xi32>) kernel attributes {{known_block_size = array<i32: 32, 1, 1>}} {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %one = arith.constant 1 : i32
    %thread = gpu.thread_id x
    %leads = arith.cmpi eq, %thread, %c0 : index
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      %length = memref.load %lengths[%{axis}] : memref<?xi32>
      %cost = arith.index_cast %length : i32 to index
      "clc.tile_cost"(%cost) : (index) -> ()
      gpu.barrier
      scf.if %leads {{
        %rank = memref.atomic_rmw addi %one, %clock[%c0] : (i32, memref<1xi32>) -> i32
        memref.store %rank, %out[%z, %y, %x] : memref<?x?x?xi32>
        {more}
      }}
      "clc.yield"() : () -> ()
    }}) {{order = "longest-first"}} : () -> ()
    gpu.return
  }}
}}"""


def costs_in_order(lengths, axis="x", others=1, more="", is_aliased=False):
    """One worker runs all of the units, so they start in their order."""
    kernel = clc.compile(KERNEL.format(axis=axis, more=more), "sm_90", "static")
    lengths = np.array(lengths, np.int32)
    grid = [len(lengths) if it == axis else others for it in "xyz"]
    costs = np.broadcast_to(lengths.copy().reshape(-1, *[1] * "xyz".index(axis)), grid[::-1])
    clock, out = np.zeros(1, np.int32), np.full(grid[::-1], -1, np.int32)
    spare = lengths if is_aliased else lengths.copy()
    kernel.simulate(lengths, clock, out, spare, grid=grid, workers=1)
    assert sorted(out.flat) == list(range(out.size)) and clock == out.size
    return costs.ravel()[out.ravel().argsort()].tolist()


@pytest.mark.parametrize(("axis", "others"), [("x", 1), ("y", 1), ("z", 2)])
def test_few_rows_are_sorted_exactly(axis, others):
    found = costs_in_order([5, 0, 900, 17, 5, 899, 1], axis, others)
    assert found == sorted(found, reverse=True)


def test_only_the_last_copies_of_the_rows_are_sorted():
    lengths = [5, 0, 900, 17, 5, 400, 1]
    assert costs_in_order(lengths, others=3) == lengths * 7 + sorted(lengths * 2, reverse=True)


def test_more_rows_than_lanes_are_sorted_in_groups():
    found = costs_in_order(range(1, 102))
    assert found == [101, *np.arange(1, 101).reshape(-1, 4)[::-1].flat]


@pytest.mark.parametrize(
    ("axis", "others", "count"), [("x", 1, 1100), ("y", 2, 300), ("z", 2, 200)]
)
def test_long_tiles_among_many_are_sorted_by_class(axis, others, count):
    lengths = np.resize([3, 3, 0], count)
    lengths[[2, 33, 35, count - 3, count - 1]] = 4000, 8000, 4000, 32_000, 8000
    long_ones = [it for it in costs_in_order(lengths, axis, others) if it > 3]
    assert long_ones == sorted(long_ones, reverse=True)


def test_the_longest_tile_starts_first_wherever_it_lies():
    assert costs_in_order([160] * 199 + [600])[0] == 600


@pytest.mark.parametrize("count", [20, 100, 200])
def test_even_tiles_keep_the_grids_order(count):
    lengths = [1000 + it for it in range(count)]
    assert costs_in_order(lengths) == lengths


@pytest.mark.parametrize(("target", "is_aliased"), [("lengths", False), ("spare", True)])
def test_tiles_that_change_their_own_lengths_keep_the_grids_order(target, is_aliased):
    lengths, clear = [5, 0, 900, 17] * 10, f"memref.store %one, %{target}[%x] : memref<?xi32>"
    assert costs_in_order(lengths, more=clear, is_aliased=is_aliased) == lengths
