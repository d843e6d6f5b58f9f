"""out[index[i], :] += rows[i, :], by packed atomics or by bulk reductions.

A row's bytes are a multiple of 16. A row whose index is outside `out` is skipped.
"""

from dataclasses import dataclass
from typing import Any

import cutlass
from cuda.bindings.driver import CUstream
from cutlass import Constexpr, Int32, Int64, cute

from clc_passes.cute import bulk_commit, bulk_reduce, bulk_wait, packed_atomic_add, tiles

from .common import SmemAllocator

WARPS = 8
"""A tile is one row for each warp."""


@dataclass(frozen=True)
class Config:
    dtype: str = "Float32"
    bulk: bool = False
    strategy: str = "auto"

    @property
    def pointers(self) -> tuple[Any, ...]:
        return getattr(cutlass, self.dtype), Int32, getattr(cutlass, self.dtype)


@cute.jit
def _load(address: cute.Pointer, length: Constexpr) -> cute.TensorSSA:
    return cute.make_tensor(address.align(16), length).load()


@cute.kernel
def scatter_add(
    out: cute.Pointer,
    index: cute.Tensor,
    rows: cute.Pointer,
    out_rows: Int32,
    width: Int32,
    config: Constexpr,
) -> None:
    warp, lane = cute.arch.warp_idx(), cute.arch.lane_idx()
    per_lane = 128 // out.dtype.width
    per_warp = 32 * per_lane
    if cutlass.const_expr(config.bulk):
        staging = SmemAllocator().allocate_array(out.dtype, WARPS * per_warp, byte_alignment=16)
        staging += warp * per_warp

    # Each warp has its own staging area, so no barrier is needed between tiles.
    for _ in range(tiles(strategy=config.strategy, overlap_tiles=True)):
        row = cute.arch.block_idx()[0] * WARPS + warp
        if row < cute.size(index):
            target = index[row]
            if target >= 0 and target < out_rows:
                source, destination = rows + Int64(row) * width, out + Int64(target) * width
                if cutlass.const_expr(config.bulk):
                    _add_in_bulk(destination, source, staging, width, per_lane)
                else:
                    for column in range(lane * per_lane, width, per_warp):
                        packed_atomic_add(destination + column, _load(source + column, per_lane))

    if cutlass.const_expr(config.bulk):
        bulk_wait()


@cute.jit
def _add_in_bulk(
    destination: cute.Pointer,
    source: cute.Pointer,
    staging: cute.Pointer,
    width: Int32,
    per_lane: Constexpr,
) -> None:
    lane = cute.arch.lane_idx()
    own = lane * per_lane
    for start in range(0, width, 32 * per_lane):
        bulk_wait(read=True)
        cute.arch.sync_warp()
        if start + own < width:
            values = _load(source + start + own, per_lane)
            cute.make_tensor((staging + own).align(16), per_lane).store(values)
        cute.arch.fence_view_async_shared()
        cute.arch.sync_warp()
        if lane == 0:
            length = cutlass.min(width - start, 32 * per_lane)
            bulk_reduce(destination + start, staging, length * (16 // per_lane))
            bulk_commit()


@cute.jit
def launch(
    out: cute.Pointer,
    index: cute.Pointer,
    rows: cute.Pointer,
    out_rows: Int32,
    count: Int32,
    width: Int32,
    stream: CUstream,
    config: Constexpr,
) -> None:
    scatter_add(out, cute.make_tensor(index, count), rows, out_rows, width, config).launch(
        grid=(cute.ceil_div(count, WARPS), 1, 1), block=(32 * WARPS, 1, 1), stream=stream
    )
