"""Every tile runs exactly once, whatever the strategy and the loop's options."""

import itertools
import math
import random

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.runtime import DeviceArray

# A plain target forwards a cluster's response, and an `a` target multicasts it.
STRATEGIES = [
    ("atomic", False),
    ("static", False),
    ("grid", False),
    *itertools.product(("clc-standin", "clc"), (False, True)),
]
CLUSTERS = [(1, 1, 1), (2, 1, 1), (2, 2, 2)]
ROLES = [None, "lane", "warp"]
STAGES = [None, "stages = 1 : i32", "stages = 3 : i32"]
EXTRAS = list(
    itertools.product(
        [None, "swizzle = 3 : i32"],
        ['claim = "early"', 'claim = "late"'],
        [None, "dependent_launch"],
        [None, "even_tiles"],
        [False, True],
    )
)
TILES = [(1, 1, 1), (5, 1, 1), (20011, 1, 1), (37, 23, 7), (1, 301, 11), (0, 3, 1)]


def _cases():
    """Each protocol, with a seeded four of the 32 sets of its lesser options."""
    rng = random.Random(0)
    for (strategy, plain), cluster, roles, stages in itertools.product(
        STRATEGIES, CLUSTERS, ROLES, STAGES
    ):
        for *extras, tile_count in rng.sample(EXTRAS, 4):
            options = [it for it in (stages, *extras) if it]
            shape = {"cluster": cluster, "roles": roles, "tile_count": tile_count, "plain": plain}
            name = f"{strategy} {shape} {options}".replace("'", "")
            yield pytest.param(strategy, options, shape, id=name)


def _grid(tiles, cluster):
    return tuple(count * size for count, size in zip(tiles, cluster, strict=True))


@pytest.mark.parametrize(("strategy", "options", "shape"), list(_cases()))
def test_every_tile_runs_once(census, strategy, options, shape):
    counter = census(strategy, *options, **shape)
    cluster_width = shape["cluster"][0]
    for tiles in TILES:
        grid = _grid(tiles, shape["cluster"])
        bound = grid[0] * 2 // 3
        arguments = counter.arguments(grid, bound)
        counter.kernel.launch(*arguments, grid=grid)
        few = {"max_workers": 7} if counter.kernel.signature.convention.takes_grid else {}
        counter.kernel.launch(*arguments, grid=grid, **few)
        width = math.ceil(bound / cluster_width) * cluster_width if shape["tile_count"] else None
        counter.check(arguments, launches=2, width=width)


@pytest.mark.parametrize(("strategy", "plain"), STRATEGIES)
@pytest.mark.parametrize("cluster", [(3, 1, 1), (8, 1, 1), (16, 1, 1)], ids=str)
def test_odd_and_non_portable_clusters(census, target, strategy, plain, cluster):
    if cluster[0] > 8 and not target.startswith(("sm_90", "sm_10")):
        pytest.skip("needs a data-centre card")
    counter, grid = census(strategy, cluster=cluster, plain=plain), _grid((121, 3, 1), cluster)
    arguments = counter.arguments(grid)
    counter.kernel.launch(*arguments, grid=grid)
    counter.check(arguments)


LATE_BOUND = """
gpu.module @tests {
  gpu.func @late_bound(%bound: memref<1xi32>, %value: i32)
      kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
    %c0 = arith.constant 0 : index
    %nap = arith.constant 500000 : i32
    nvvm.griddepcontrol launch_dependents
    nvvm.nanosleep %nap
    memref.store %value, %bound[%c0] : memref<1xi32>
    gpu.return
  }
}
"""


@pytest.mark.parametrize("strategy", ["atomic", "static", "grid", "clc-standin", "clc"])
@pytest.mark.parametrize("roles", ROLES)
def test_dependent_launch_reads_its_predecessors_bound(census, target, strategy, roles):
    counter = census(strategy, "dependent_launch", roles=roles, tile_count=True)
    predecessor, grid = clc.compile(LATE_BOUND, target), (9, 1, 1)
    for _ in range(5):  # The first launch loads the kernel, which hides the overlap.
        arguments = counter.arguments(grid, bound=4)
        predecessor.launch(arguments[-1], 7, grid=1)
        counter.kernel.launch(*arguments, grid=grid)
        counter.check(arguments, width=7)


TOTALS = """
gpu.module @tests {
  gpu.func @totals(%totals: memref<2xi64>)
      kernel attributes {known_block_size = array<i32: 1, 1, 1> CLUSTER} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y
    %found:2 = "clc.persistent_loop"(%c0, %c0) ({
    ^bb0(%x: index, %y: index, %z: index, %count: index, %sum: index):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %start = arith.muli %line, %width : index
      %tile = arith.addi %start, %x : index
      %square = arith.muli %tile, %tile : index
      %next_count = arith.addi %count, %c1 : index
      %next_sum = arith.addi %sum, %square : index
      "clc.yield"(%next_count, %next_sum) : (index, index) -> ()
    }) : (index, index) -> (index, index)
    %count = arith.index_castui %found#0 : index to i64
    %sum = arith.index_castui %found#1 : index to i64
    %0 = memref.atomic_rmw addi %count, %totals[%c0] : (i64, memref<2xi64>) -> i64
    %1 = memref.atomic_rmw addi %sum, %totals[%c1] : (i64, memref<2xi64>) -> i64
    gpu.return
  }
}
"""


@pytest.mark.parametrize(
    ("strategy", "grid", "cluster"),
    [
        *itertools.product(
            ["atomic", "static"], [(2**31 - 1, 1, 1), (46341, 46340, 1), (3, 10922, 65535)], [1]
        ),
        *itertools.product(["atomic", "static"], [(2**31 - 2, 1, 1)], [2]),
        *itertools.product(["clc-standin", "clc"], [(2**31 - 1, 1, 1)], [1]),
    ],
    ids=str,
)
def test_the_largest_grids(target_for, strategy, grid, cluster):
    shape = f", known_cluster_size = array<i32: {cluster}, 1, 1>" if cluster > 1 else ""
    chip = target_for(strategy, needs_clusters=cluster > 1)
    totals = DeviceArray(np.zeros(2, np.uint64))
    clc.compile(TOTALS.replace("CLUSTER", shape), chip, strategy).launch(totals, grid=grid)
    tiles = math.prod(grid)
    sum_of_squares = (tiles - 1) * tiles * (2 * tiles - 1) // 6
    assert totals.numpy().tolist() == [tiles, sum_of_squares % 2**64]
