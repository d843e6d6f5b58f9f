"""C = A @ B.T in bf16 for sm_100a: pairs of blocks multiply with tcgen05, on multicast CLC.

A is (m, k), B is (n, k) and C is (m, n), all row-major. n and k are multiples of 8.
A pair has a tile of 256 by 256. Each block loads half of A and half of B, the first multiplies for
both, and each stores its 128 rows from tensor memory while the next tile is being summed.
Where the tiles do not fill whole waves, the last ones are cut along k.
"""

from dataclasses import dataclass
from typing import Any

import cutlass
from cuda.bindings.driver import CUstream
from cutlass import BFloat16, Constexpr, Float32, Int32, Int64, cute, pipeline
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, tcgen05
from cutlass.utils import blackwell_helpers

from clc_passes.cute import join_pieces, split_range, tiles

from .common import SPAN, SmemAllocator, allocate_tiles, matrix, partition, tiles_layout, tma

BLOCK_M, TILE_N = 128, 256
PAIR_TILE = (2 * BLOCK_M, TILE_N, SPAN)
STORE_WARPS, MMA_WARP, LOAD_WARP = 8, 8, 9
STORE_GROUPS = STORE_WARPS // 4
STAGES, SUM_BUFFERS = 6, 2
TMEM_COLUMNS = SUM_BUFFERS * TILE_N


@dataclass(frozen=True)
class Config:
    strategy: str = "auto"
    swizzle: int = 8

    pointers = (BFloat16,) * 3


def _pair_mma() -> cute.TiledMma:
    k_major, shared = OperandMajorMode.K, tcgen05.OperandSource.SMEM
    shape, pair = (*PAIR_TILE[:2], 16), tcgen05.CtaGroup.TWO
    return cute.make_tiled_mma(
        tcgen05.MmaF16BF16Op(BFloat16, Float32, shape, pair, shared, k_major, k_major)
    )


def _stage_layouts(count: int) -> tuple[Any, Any]:
    arguments = (_pair_mma(), PAIR_TILE, BFloat16, count)
    return (
        blackwell_helpers.make_smem_layout_a(*arguments),
        blackwell_helpers.make_smem_layout_b(*arguments),
    )


def _ring(kind: Any, smem: SmemAllocator, stages: int, readers: int, **options: Any) -> Any:
    """A pipeline across the pair, filled by one thread."""
    return kind.create(
        num_stages=stages,
        producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 1),
        consumer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, readers),
        barrier_storage=smem.allocate_array(Int64, 2 * stages, byte_alignment=8),
        cta_layout_vmnk=cute.make_layout((2, 1, 1, 1)),
        defer_sync=True,
        **options,
    )


@cute.kernel
def blackwell_gemm(
    load_a: cute.CopyAtom,
    a: cute.Tensor,
    load_b: cute.CopyAtom,
    b: cute.Tensor,
    store_c: cute.CopyAtom,
    c: cute.Tensor,
    config: Constexpr,
) -> None:
    smem = SmemAllocator()
    a_stages, b_stages = (allocate_tiles(smem, layout) for layout in _stage_layouts(STAGES))
    c_buffers = allocate_tiles(smem, tiles_layout(BLOCK_M, STORE_GROUPS))
    pair_bytes = 2 * (PAIR_TILE[0] + TILE_N) * SPAN
    loaded = _ring(pipeline.PipelineTmaUmma, smem, STAGES, readers=1, tx_count=pair_bytes)
    summed = _ring(pipeline.PipelineUmmaAsync, smem, SUM_BUFFERS, readers=2 * 32 * STORE_WARPS)
    tmem_address = smem.allocate_array(Int32, 1, byte_alignment=4)
    warp = cute.arch.warp_idx()
    steps = cute.ceil_div(cute.size(a, [1]), SPAN)

    if warp == 0:
        cute.arch.alloc_tmem(TMEM_COLUMNS, tmem_address, is_two_cta=True)
        cute.arch.relinquish_tmem_alloc_permit(is_two_cta=True)
    cute.arch.mbarrier_init_fence()
    _sync_cluster()
    tmem = cute.arch.retrieve_tmem_ptr(Float32, 16, tmem_address)
    sums_shape = (*_pair_mma().partition_shape_C(PAIR_TILE[:2]), SUM_BUFFERS)
    sums = cute.make_tensor(tmem, _pair_mma().make_fragment_C(sums_shape).layout)

    if warp == LOAD_WARP:
        _load(load_a, a, a_stages, load_b, b, b_stages, loaded, steps, config)
    elif warp == MMA_WARP:
        _multiply(a_stages, b_stages, sums, loaded, summed, steps)
    else:
        _store(sums, store_c, c, c_buffers, summed)

    # Both blocks are done with tensor memory, and with each other's barriers.
    _sync_cluster()
    if warp == 0:
        cute.arch.dealloc_tmem(tmem, TMEM_COLUMNS, is_two_cta=True)


@cute.jit
def _sync_cluster() -> None:
    cute.arch.cluster_arrive()
    cute.arch.cluster_wait()


def _own_half(atom: cute.CopyAtom, stages: cute.Tensor, half: cute.Tensor) -> Any:
    views = (cute.group_modes(it, 0, 3) for it in (stages, half))
    return cpasync.tma_partition(atom, 0, cute.make_layout(1), *views)


@cute.jit
def _load(
    load_a: cute.CopyAtom,
    a: cute.Tensor,
    a_stages: cute.Tensor,
    load_b: cute.CopyAtom,
    b: cute.Tensor,
    b_stages: cute.Tensor,
    loaded: Any,
    steps: Int32,
    config: Constexpr,
) -> None:
    own = _pair_mma().get_slice(cute.arch.block_idx_in_cluster())
    a_tiles, b_tiles = cute.flat_divide(a, (2 * BLOCK_M, SPAN)), cute.flat_divide(b, (TILE_N, SPAN))
    a_to, a_from = _own_half(load_a, a_stages, own.partition_A(a_tiles))
    b_to, b_from = _own_half(load_b, b_stages, own.partition_B(b_tiles))
    turn = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, STAGES)

    # Three slots, since this role can be two tiles ahead of the stores.
    options = {"strategy": config.strategy, "swizzle": config.swizzle, "stages": 3}
    for _ in range(tiles(warps=(LOAD_WARP, 1), issuer=True, **options)):
        m, n, _z = cute.arch.cluster_idx()
        start, stop = split_range(0, steps)
        for k in cutlass.range(start, stop, unroll=1):
            loaded.producer_acquire(turn)
            landed = loaded.producer_get_barrier(turn)
            cute.copy(load_a, a_from[None, m, k], a_to[None, turn.index], tma_bar_ptr=landed)
            cute.copy(load_b, b_from[None, n, k], b_to[None, turn.index], tma_bar_ptr=landed)
            turn.advance()
    loaded.producer_tail(turn)


@cute.jit
def _multiply(
    a_stages: cute.Tensor,
    b_stages: cute.Tensor,
    sums: cute.Tensor,
    loaded: Any,
    summed: Any,
    steps: Int32,
) -> None:
    mma = _pair_mma()
    a_parts, b_parts = mma.make_fragment_A(a_stages), mma.make_fragment_B(b_stages)
    stage = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, STAGES)
    buffer = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, SUM_BUFFERS)

    for _ in range(tiles(warps=(MMA_WARP, 1))):
        start, stop = split_range(0, steps)
        if cute.arch.block_idx_in_cluster() == 0:
            summed.producer_acquire(buffer)
            total = sums[None, None, None, buffer.index]
            mma.set(tcgen05.Field.ACCUMULATE, False)
            for _k in cutlass.range(start, stop, unroll=1):
                loaded.consumer_wait(stage)
                for part in cutlass.range_constexpr(SPAN // 16):
                    at = (None, None, part, stage.index)
                    cute.gemm(mma, total, a_parts[at], b_parts[at], total)
                    mma.set(tcgen05.Field.ACCUMULATE, True)
                loaded.consumer_release(stage)
                stage.advance()
            summed.producer_commit(buffer)
            buffer.advance()


@cute.jit
def _store(
    sums: cute.Tensor, store_c: cute.CopyAtom, c: cute.Tensor, c_buffers: cute.Tensor, summed: Any
) -> None:
    """Store the sums. A thread takes half a row, since a whole one would not fit for the join.

    They are written `SPAN` columns at a time. TMA clips them at the edges of C.
    """
    group, own_spans = cute.arch.warp_idx() // 4, TILE_N // SPAN // STORE_GROUPS
    spans = cute.flat_divide(sums[(None, None), 0, 0, None], (BLOCK_M, SPAN))
    by_rows = cute.make_copy_atom(tcgen05.Ld32x32bOp(tcgen05.Repetition(SPAN)), Float32)
    from_tmem = tcgen05.make_tmem_copy(by_rows, spans[None, None, 0, 0, 0])
    own = from_tmem.get_slice(cute.arch.thread_idx()[0] % 128)
    own_sums, own_places = own.partition_S(spans), own.partition_D(c_buffers)
    span_shape = own_places[None, None, None, 0].shape
    exact = cute.make_rmem_tensor((*span_shape, own_spans), Float32)
    rounded = cute.make_rmem_tensor(span_shape, BFloat16)
    c_from, c_to = partition(store_c, c_buffers, c)
    buffer = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, SUM_BUFFERS)

    for _ in range(tiles(warps=(0, STORE_WARPS))):
        m, n, _z = cute.arch.block_idx()
        summed.consumer_wait(buffer)
        for span in cutlass.range_constexpr(own_spans):
            source = own_sums[None, None, None, 0, group * own_spans + span, buffer.index]
            cute.copy(from_tmem, source, exact[None, None, None, span])
        cute.arch.fence_view_async_tmem_load()
        summed.consumer_release(buffer)
        buffer.advance()

        join_pieces(exact)
        for span in cutlass.range_constexpr(own_spans):
            rounded.store(exact[None, None, None, span].load().to(BFloat16))
            cute.arch.cp_async_bulk_wait_group(0, read=True)
            cute.arch.barrier(barrier_id=1 + group, number_of_threads=128)
            cute.autovec_copy(rounded, own_places[None, None, None, group])
            cute.arch.fence_view_async_shared()
            cute.arch.barrier(barrier_id=1 + group, number_of_threads=128)
            if cute.arch.warp_idx() % 4 == 0:
                column = (n * STORE_GROUPS + group) * own_spans + span
                cute.copy(store_c, c_from[None, group], c_to[None, m, column])
                cute.arch.cp_async_bulk_commit_group()
    cute.arch.cp_async_bulk_wait_group(0, read=True)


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
    load = cpasync.CopyBulkTensorTileG2SOp(tcgen05.CtaGroup.TWO)
    a_stage, b_stage = (cute.slice_(it, (None, None, None, 0)) for it in _stage_layouts(1))
    pair = (PAIR_TILE, _pair_mma(), (2, 1, 1, 1))
    blackwell_gemm(
        *cute.nvgpu.make_tiled_tma_atom_A(load, matrix(a, m, k), a_stage, *pair),
        *cute.nvgpu.make_tiled_tma_atom_B(load, matrix(b, n, k), b_stage, *pair),
        *tma(cpasync.CopyBulkTensorTileS2GOp(), matrix(c, m, n), BLOCK_M),
        config,
    ).launch(
        grid=(2 * cute.ceil_div(m, 2 * BLOCK_M), cute.ceil_div(n, TILE_N), 1),
        block=(32 * (LOAD_WARP + 1), 1, 1),
        cluster=(2, 1, 1),
        stream=stream,
    )
