"""Tests in this folder need an NVIDIA GPU, and are skipped without one."""

import functools
import math
import os
from dataclasses import dataclass

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.hardware.targets import find_target
from clc_passes.runtime import DeviceArray, present_target

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes the whole card

_present_target = functools.cache(present_target)


@pytest.fixture(scope="session", autouse=True)
def target():
    """The name of the card's most capable target."""
    if _present_target() is None:
        pytest.skip("needs an NVIDIA GPU")
    return _present_target().name


@pytest.fixture(scope="session")
def target_for(target):
    """Gives the target that runs a strategy here, or skips the test if the card cannot."""

    def choose(strategy, needs_clusters=False, plain=False):
        chip = find_target(target)
        if strategy == "clc" and not chip.has_clc:
            pytest.skip("needs sm_100")
        if (needs_clusters or strategy == "clc-standin") and not chip.has_clusters:
            pytest.skip("needs sm_90")
        return target.rstrip("af") if plain else target

    return choose


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="session")
def jax():
    return pytest.importorskip("jax")


_CENSUS = """
gpu.module @tests {{
  gpu.func @census(%hits: memref<?x?x?xi32>, %histories: memref<?x3xi32>, %bound: memref<1xi32>)
      kernel attributes {{known_block_size = array<i32: 96, 1, 1> {cluster}}} {{
    %c0 = arith.constant 0 : index
    %c2 = arith.constant 2 : index
    %c32 = arith.constant 32 : index
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %prime = arith.constant 1000003 : i32
    %thread = gpu.thread_id x
    %warp = arith.divui %thread, %c32 : index
    %own_x = gpu.cluster_block_id x
    %own_y = gpu.cluster_block_id y
    %own_z = gpu.cluster_block_id z
    %count32 = memref.load %bound[%c0] : memref<1xi32>
    %count = arith.index_castui %count32 : i32 to index
    {tile_count}
    {loops}
    gpu.return
  }}
}}
"""

_CENSUS_LOOP = """
    %history{n} = "clc.persistent_loop"(%zero) ({{
    ^bb0(%x: index, %y: index, %z: index, %before: i32):
      %old = memref.atomic_rmw addi %one, %hits[%z, %y, %x] : (i32, memref<?x?x?xi32>) -> i32
      %first_x = arith.subi %x, %own_x : index
      %first_y = arith.subi %y, %own_y : index
      %first_z = arith.subi %z, %own_z : index
      %plane = arith.muli %first_z, %c32 : index
      %line = arith.addi %plane, %first_y : index
      %start = arith.muli %line, %c32 : index
      %origin = arith.addi %start, %first_x : index
      %origin32 = arith.index_castui %origin : index to i32
      %shifted = arith.muli %before, %prime : i32
      %after = arith.addi %shifted, %origin32 : i32
      "clc.yield"(%after) : (i32) -> ()
    }}) {{{options}}} : (i32) -> i32
    %layer{n} = arith.muli %own_z, %c2 : index
    %row{n} = arith.addi %layer{n}, %own_y : index
    %rows{n} = arith.muli %row{n}, %c32 : index
    %rank{n} = arith.addi %rows{n}, %own_x : index
    %sum{n} = memref.atomic_rmw addi %history{n}, %histories[%rank{n}, %warp]
        : (i32, memref<?x3xi32>) -> i32
"""

_SCHEDULER_WARP = """
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }}) {{{options}}} : () -> ()
"""

# For each division of the three warps into roles: the loops, and how many warps run tiles.
_ROLES = {
    None: ([(_CENSUS_LOOP, [])], 3),
    "lane": (
        [
            (_CENSUS_LOOP, ["warps = array<i32: 0, 2>"]),
            (_CENSUS_LOOP, ["warps = array<i32: 2, 1>", "issuer"]),
        ],
        3,
    ),
    "warp": (
        [
            (_CENSUS_LOOP, ["warps = array<i32: 0, 1>"]),
            (_CENSUS_LOOP, ["warps = array<i32: 1, 1>"]),
            (_SCHEDULER_WARP, ["warps = array<i32: 2, 1>", "issuer"]),
        ],
        2,
    ),
}


@dataclass
class Census:
    """A kernel whose threads count each tile, and whose warps hash the order of their tiles."""

    kernel: object
    warps: int

    def arguments(self, grid, bound=0, to_device=DeviceArray):
        hits, histories = np.zeros(grid[::-1], np.int32), np.zeros((128, 3), np.int32)
        return [to_device(it) for it in (hits, histories, np.array([bound], np.int32))]

    def check(self, arguments, launches=1, width=None):
        """Each tile with x below `width` ran once in each launch, and no other did."""
        hits, histories, _ = (
            it.cpu().numpy() if hasattr(it, "cpu") else it.numpy() for it in arguments
        )
        expected = np.zeros_like(hits)
        expected[..., :width] = launches * 32 * self.warps
        np.testing.assert_array_equal(hits, expected)
        x, y, z = self.kernel.signature.cluster
        of_each_warp = histories.reshape(2, 2, 32, 3)[:z, :y, :x, : self.warps]
        assert len(np.unique(of_each_warp)) == 1, "a worker's warps saw different tiles"


@pytest.fixture(scope="session")
def census(target_for):
    """Compiles a `Census`. `options` are the loop's attributes, as MLIR spells them."""

    def build(strategy, *options, cluster=(1, 1, 1), roles=None, tile_count=False, plain=False):
        loops, warps = _ROLES[roles]
        clustered = math.prod(cluster) > 1
        text = _CENSUS.format(
            cluster=", known_cluster_size = array<i32: {}, {}, {}>".format(*cluster) * clustered,
            tile_count='"clc.tile_count"(%count) : (index) -> ()' * tile_count,
            loops="".join(
                loop.format(n=n, options=", ".join([*own, *options]))
                for n, (loop, own) in enumerate(loops)
            ),
        )
        if not clustered:
            text = text.replace("gpu.cluster_block_id x", "arith.constant 0 : index")
            text = text.replace("gpu.cluster_block_id y", "arith.constant 0 : index")
            text = text.replace("gpu.cluster_block_id z", "arith.constant 0 : index")
        hopper = any(it.startswith(("stages", "dependent_launch")) for it in options)
        chip = target_for(strategy, clustered or hopper or roles is not None, plain)
        return Census(clc.compile(text, chip, strategy), warps)

    return build
