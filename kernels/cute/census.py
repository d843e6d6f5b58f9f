"""Counts the threads that run each tile. It tests the loop's options, and does no other work.

`totals` receives five numbers: the sum of the threads' carried tile counts; how often a thread saw
a wrong index or another tile's shared memory; the block's threads; its warps; and whether its clock
and SM id were plausible.
"""

from dataclasses import dataclass
from typing import Any

import cutlass
from cuda.bindings.driver import CUstream
from cutlass import Constexpr, Int32, cute

from clc_passes.cute import num_threads, num_warps, realtime, sm_id, tile_count, tiles

from .common import SmemAllocator

THREADS = 96


@dataclass(frozen=True)
class Config:
    strategy: str = "auto"
    cluster: tuple[int, int, int] | None = None
    roles: bool = False
    """Warps 0 and 1 are a role each, and warp 2 only claims tiles."""
    swizzle: int | None = None
    max_workers: int | None = None
    dependent_launch: bool = False
    even_tiles: bool = False

    pointers = (Int32, Int32)

    def options(self) -> dict[str, Any]:
        names = ("strategy", "swizzle", "max_workers", "dependent_launch", "even_tiles")
        return {name: getattr(self, name) for name in names}


@cute.jit
def _count(hits: cute.Pointer, linear: Int32) -> Int32:
    """Gives 1 if the loop variable is not the index of the tile."""
    x, y, z = cute.arch.block_idx()
    width, height, _ = cute.arch.grid_dim()
    index = (z * height + y) * width + x
    cute.arch.atomic_add(hits + index, Int32(1))
    return Int32(index != linear)


@cute.kernel
def census(hits: cute.Pointer, totals: cute.Pointer, limit: Int32, config: Constexpr) -> None:
    thread, warp = cute.arch.thread_idx()[0], cute.arch.warp_idx()
    mine, wrong, start = Int32(0), Int32(0), realtime()
    tile_count(limit)
    if cutlass.const_expr(config.roles):
        if warp == 0:
            for tile in range(tiles(warps=(0, 1), **config.options())):
                wrong += _count(hits, tile)
                mine += 1
        elif warp == 1:
            for tile in range(tiles(warps=(1, 1))):
                wrong += _count(hits, tile)
                mine += 1
        else:
            for _ in range(tiles(warps=(2, 1), issuer=True)):
                pass
    else:
        seen = SmemAllocator().allocate_tensor(Int32, cute.make_layout(THREADS))
        for tile in range(tiles(**config.options())):
            seen[thread] = tile
            cute.arch.sync_threads()
            wrong += _count(hits, seen[THREADS - 1 - thread])
            mine += 1

    cute.arch.atomic_add(totals, mine)
    cute.arch.atomic_add(totals + 1, wrong)
    facts = cute.make_tensor(totals + 2, 3)
    facts[0], facts[1] = num_threads(), num_warps()
    facts[2] = Int32(realtime() >= start and start > 0 and sm_id() < 1024)


@cute.jit
def launch(
    hits: cute.Pointer,
    totals: cute.Pointer,
    x: Int32,
    y: Int32,
    z: Int32,
    limit: Int32,
    stream: CUstream,
    config: Constexpr,
) -> None:
    census(hits, totals, limit, config).launch(
        grid=(x, y, z), block=(THREADS, 1, 1), cluster=config.cluster, stream=stream
    )
