"""C = A @ B.T in bf16 for sm_90a: one warp loads with TMA, two warpgroups multiply with wgmma.

A is (m, k), B is (n, k) and C is (m, n), all row-major. n and k are multiples of 8.
The blocks of a cluster lie along m, and each loads a share of their B tile for all of them.
Where the tiles do not fill whole waves, the last ones are cut along k.
"""

from dataclasses import dataclass
from typing import Any

import cutlass
from cuda.bindings.driver import CUstream
from cutlass import BFloat16, Constexpr, Float32, Int32, Int64, cute
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, warpgroup
from cutlass.pipeline import PipelineUserType, make_pipeline_state

from clc_passes.cute import join_pieces, split_range, tiles

from .common import SPAN, SmemAllocator, allocate_tiles, matrix, partition, tiles_layout, tma

GROUP_M = 64
TILE_M = 2 * GROUP_M
MATH_WARPS = 8
STORE_BUFFERS = 2
STAGE_ROWS = 1536
"""As many rows of `SPAN` as fit in shared memory beside the stores' buffers."""


@dataclass(frozen=True)
class Config:
    strategy: str = "auto"
    tile_n: int = 256
    """A multiple of `SPAN`, up to 256."""
    cluster: int = 2
    swizzle: int = 8
    split: bool = True
    batch_invariant: bool = False
    """This needs a second set of accumulators, and so a `tile_n` of at most 128."""

    pointers = (BFloat16,) * 3

    @property
    def loop_options(self) -> dict[str, Any]:
        return {it: getattr(self, it) for it in ("strategy", "swizzle", "batch_invariant")}

    @property
    def stages(self) -> int:
        return STAGE_ROWS // (TILE_M + self.tile_n)


def _wgmma(columns: int) -> cute.TiledMma:
    k_major, shared = OperandMajorMode.K, warpgroup.OperandSource.SMEM
    shape = (GROUP_M, columns, 16)
    return cute.make_tiled_mma(
        warpgroup.MmaF16BF16Op(BFloat16, Float32, shape, shared, k_major, k_major)
    )


@cute.kernel
def hopper_gemm(
    load_a: cute.CopyAtom,
    a: cute.Tensor,
    load_b: cute.CopyAtom,
    b: cute.Tensor,
    store_c: cute.CopyAtom,
    c: cute.Tensor,
    config: Constexpr,
) -> None:
    smem = SmemAllocator()
    a_stages = allocate_tiles(smem, tiles_layout(TILE_M, config.stages))
    b_stages = allocate_tiles(smem, tiles_layout(config.tile_n, config.stages))
    c_buffers = allocate_tiles(smem, tiles_layout(GROUP_M, 2 * STORE_BUFFERS))
    full = smem.allocate_array(Int64, config.stages, byte_alignment=8)
    empty = smem.allocate_array(Int64, config.stages, byte_alignment=8)
    warp = cute.arch.warp_idx()
    steps = cute.ceil_div(cute.size(a, [1]), SPAN)

    if cute.arch.thread_idx()[0] == 0:
        for stage in cutlass.range_constexpr(config.stages):
            cute.arch.mbarrier_init(full + stage, 1)
            cute.arch.mbarrier_init(empty + stage, MATH_WARPS * config.cluster)
        cute.arch.mbarrier_init_fence()
    _sync_cluster(config)

    if warp >= MATH_WARPS:
        cute.arch.setmaxregister_decrease(40)
        _load(load_a, a, a_stages, load_b, b, b_stages, full, empty, steps, config)
    else:
        cute.arch.setmaxregister_increase(232)
        _multiply(a_stages, b_stages, store_c, c, c_buffers, full, empty, steps, config)
    # No block may exit while another can still arrive on its barriers.
    _sync_cluster(config)


@cute.jit
def _sync_cluster(config: Constexpr) -> None:
    if cutlass.const_expr(config.cluster > 1):
        cute.arch.cluster_arrive_relaxed()
        cute.arch.cluster_wait()
    else:
        cute.arch.sync_threads()


def _own_steps(steps: Int32, config: Config) -> tuple[Int32, Int32]:
    return split_range(0, steps) if config.split else (Int32(0), steps)


@cute.jit
def _load(
    load_a: cute.CopyAtom,
    a: cute.Tensor,
    a_stages: cute.Tensor,
    load_b: cute.CopyAtom,
    b: cute.Tensor,
    b_stages: cute.Tensor,
    full: cute.Pointer,
    empty: cute.Pointer,
    steps: Int32,
    config: Constexpr,
) -> None:
    rank = cute.arch.block_idx_in_cluster()
    a_to, a_from = partition(load_a, a_stages, a)
    b_to, b_from = partition(load_b, b_stages, b, rank, config.cluster)
    to_all = {"mcast_mask": cutlass.Int16(2**config.cluster - 1)} if config.cluster > 1 else {}
    stage_bytes = (TILE_M + config.tile_n) * SPAN * 2
    ring = make_pipeline_state(PipelineUserType.Producer, config.stages)

    # This role runs ahead of the other, so it claims the tiles. The stages hide that latency.
    for _ in range(tiles(warps=(MATH_WARPS, 1), issuer=True, **config.loop_options)):
        m, n, _z = cute.arch.block_idx()
        start, stop = _own_steps(steps, config)
        for k in cutlass.range(start, stop, unroll=1):
            stage, landed = ring.index, full + ring.index
            cute.arch.mbarrier_wait(empty + stage, ring.phase)
            with cute.arch.elect_one():
                cute.arch.mbarrier_arrive_and_expect_tx(landed, stage_bytes)
            cute.copy(load_a, a_from[None, m, k], a_to[None, stage], tma_bar_ptr=landed)
            cute.copy(load_b, b_from[None, n, k], b_to[None, stage], tma_bar_ptr=landed, **to_all)
            ring.advance()


@cute.jit
def _multiply(
    a_stages: cute.Tensor,
    b_stages: cute.Tensor,
    store_c: cute.CopyAtom,
    c: cute.Tensor,
    c_buffers: cute.Tensor,
    full: cute.Pointer,
    empty: cute.Pointer,
    steps: Int32,
    config: Constexpr,
) -> None:
    group = cute.arch.warp_idx() // 4
    mma = _wgmma(config.tile_n)
    own_rows = cute.local_tile(a_stages, (GROUP_M, SPAN), (group, 0, None))
    a_parts = mma.make_fragment_A(mma.get_slice(0).partition_A(own_rows))
    b_parts = mma.make_fragment_B(mma.get_slice(0).partition_B(b_stages))
    sums = cute.make_rmem_tensor(mma.partition_shape_C((GROUP_M, config.tile_n)), Float32)
    mma.set(warpgroup.Field.ACCUMULATE, True)
    ring = make_pipeline_state(PipelineUserType.Consumer, config.stages)

    for _ in range(tiles(warps=(0, MATH_WARPS))):
        sums.fill(0.0)
        previous = ring.index
        start, stop = _own_steps(steps, config)
        for k in cutlass.range(start, stop, unroll=1):
            cute.arch.mbarrier_wait(full + ring.index, ring.phase)
            warpgroup.fence()
            for part in cutlass.range_constexpr(SPAN // 16):
                at = (None, None, part, ring.index)
                cute.gemm(mma, sums, a_parts[at], b_parts[at], sums)
            warpgroup.commit_group()
            warpgroup.wait_group(1)
            if k > start:
                _release_stage(empty + previous, config)
            previous = ring.index
            ring.advance()
        warpgroup.wait_group(0)
        _release_stage(empty + previous, config)
        if cutlass.const_expr(config.split):
            join_pieces(sums)
        _store(sums, store_c, c, c_buffers, group, config)
    cute.arch.cp_async_bulk_wait_group(0, read=True)


@cute.jit
def _release_stage(barrier: cute.Pointer, config: Constexpr) -> None:
    """Tell every block that writes into a stage that this warp has read it."""
    lane = cute.arch.lane_idx()
    if lane < config.cluster:
        cute.arch.mbarrier_arrive(barrier, lane if cutlass.const_expr(config.cluster > 1) else None)


@cute.jit
def _store(
    sums: cute.Tensor,
    store_c: cute.CopyAtom,
    c: cute.Tensor,
    c_buffers: cute.Tensor,
    group: Int32,
    config: Constexpr,
) -> None:
    """A warpgroup's sums go out `SPAN` columns at a time. TMA clips them at the edges of C."""
    m, n, _z = cute.arch.block_idx()
    stmatrix = cute.make_copy_atom(cute.nvgpu.warp.StMatrix8x8x16bOp(False, 4), BFloat16)
    to_shared = cute.make_tiled_copy_C(stmatrix, _wgmma(SPAN))
    own_places = to_shared.get_slice(cute.arch.thread_idx()[0] % 128).partition_D(c_buffers)
    rounded = cute.make_rmem_tensor(own_places[None, None, None, 0].shape, BFloat16)
    c_from, c_to = partition(store_c, c_buffers, c)
    spans = config.tile_n // SPAN

    for span in cutlass.range_constexpr(spans):
        for value in cutlass.range_constexpr(cute.size(rounded)):
            rounded[value] = sums[span * cute.size(rounded) + value].to(BFloat16)
        buffer = group * STORE_BUFFERS + span % STORE_BUFFERS
        reuses_last_buffer = span == 0 and spans % STORE_BUFFERS != 0
        cute.arch.cp_async_bulk_wait_group(
            0 if reuses_last_buffer else STORE_BUFFERS - 1, read=True
        )
        cute.arch.barrier(barrier_id=1 + group, number_of_threads=128)
        cute.copy(to_shared, rounded, own_places[None, None, None, buffer])
        cute.arch.fence_view_async_shared()
        cute.arch.barrier(barrier_id=1 + group, number_of_threads=128)
        if cute.arch.warp_idx() % 4 == 0:
            cute.copy(store_c, c_from[None, buffer], c_to[None, 2 * m + group, n * spans + span])
            cute.arch.cp_async_bulk_commit_group()


@cute.jit
def launch(
    a: cute.Pointer,
    b: cute.Pointer,
    c: cute.Pointer,
    m: Int32,
    n: Int32,
    k: Int32,
    stream: CUstream,
    config: Constexpr,
) -> None:
    load, multicast = cpasync.CopyBulkTensorTileG2SOp(), cpasync.CopyBulkTensorTileG2SMulticastOp()
    load_b = multicast if cutlass.const_expr(config.cluster > 1) else load
    clusters = cute.ceil_div(m, TILE_M * config.cluster)
    hopper_gemm(
        *tma(load, matrix(a, m, k), TILE_M),
        *tma(load_b, matrix(b, n, k), config.tile_n, config.cluster),
        *tma(cpasync.CopyBulkTensorTileS2GOp(), matrix(c, m, n), GROUP_M),
        config,
    ).launch(
        grid=(clusters * config.cluster, cute.ceil_div(n, config.tile_n), 1),
        block=(32 * MATH_WARPS + 128, 1, 1),
        cluster=(config.cluster, 1, 1),
        min_blocks_per_mp=1,
        stream=stream,
    )
