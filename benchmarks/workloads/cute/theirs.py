"""y += 2 x, on CuTe DSL's own CLC scheduler at its leanest: one stage, and no extra warp."""

from cutlass import Constexpr, Int32, Int64, cute, pipeline, utils

from kernels.cute.common import SmemAllocator

DYNAMIC_BYTES = 16 + 2 * 8  # a response and two mbarriers


@cute.kernel
def axpy(x: cute.Tensor, y: cute.Tensor, cluster: Constexpr) -> None:
    thread = cute.arch.thread_idx()[0]
    smem = SmemAllocator()
    response = smem.allocate_array(Int32, 4, byte_alignment=16)
    ring = pipeline.PipelineClcFetchAsync.create(
        num_stages=1,
        producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread),
        consumer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 128 * cluster),
        tx_count=16,
        barrier_storage=smem.allocate_array(Int64, 2, byte_alignment=8),
        cta_layout_vmnk=cute.make_layout((1, cluster, 1, 1)),
    )
    grid = cute.arch.grid_dim()
    params = utils.ClcDynamicPersistentTileSchedulerParams(grid, (cluster, 1, 1))
    scheduler = utils.ClcDynamicPersistentTileScheduler.create(
        params, cute.arch.block_idx(), grid, response
    )
    asked = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, 1)
    heard = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, 1)
    claims = cute.arch.warp_idx() == 0 and cute.arch.block_idx_in_cluster() == 0
    work = scheduler.initial_work_tile_info()
    while work.is_valid_tile:
        if claims:
            ring.producer_acquire(asked)
            scheduler.advance_to_next_work(ring.producer_get_barrier(asked))
            asked.advance()
        i = work.tile_idx[0] * 128 + thread
        if i < cute.size(x):
            y[i] += 2.0 * x[i]
        ring.consumer_wait(heard)
        work = scheduler.get_current_work()
        ring.consumer_release(heard)
        heard.advance()
    if claims:
        ring.producer_tail(asked)


@cute.jit
def launch(x: cute.Tensor, y: cute.Tensor, cluster: Constexpr) -> None:
    grid = (cute.ceil_div(cute.size(x), 128 * cluster) * cluster, 1, 1)
    axpy(x, y, cluster).launch(grid=grid, block=(128, 1, 1), cluster=(cluster, 1, 1))
