"""C = A @ B.T on Hopper. One warp loads, and two warpgroups each multiply half of a tile."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from clc_passes.triton import persistent, tiles

from .pipeline import (
    Matrix,
    Operands,
    Shared,
    Tiling,
    buffers_for,
    load,
    stage_and_phase,
    start_pipeline,
    store_part,
)

TILING = Tiling(m=128, n=256, k=64, c_block=[64, 64], stages=4)
SWIZZLE = 8


@gluon.jit
def halves(tile: gl.tensor) -> tuple:
    return tile.reshape([tile.shape[0], 2, tile.shape[1] // 2]).permute(0, 2, 1).split()


@gluon.jit
def free_stage(operands: Operands, step: gl.tensor, pred: gl.tensor) -> None:
    mbarrier.arrive(operands.empty.index(stage_and_phase(step, operands.empty)[0]), pred=pred)


@gluon.jit
def multiply_tile(
    operands: Operands,
    c: Matrix,
    staging: Shared,
    step: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
    HALF: gl.constexpr,
) -> gl.tensor:
    ROWS: gl.constexpr = c.block_shape[0]
    COLUMNS: gl.constexpr = operands.b.block_shape[0]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, COLUMNS, 16])
    total = hopper.warpgroup_mma_init(gl.zeros([ROWS, COLUMNS], gl.float32, layout))
    for depth in range(0, operands.a.shape[1], operands.a.block_shape[1]):
        stage, phase = stage_and_phase(step, operands.full)
        mbarrier.wait(operands.full.index(stage), phase)
        left = operands.a_buffers.index(stage).slice(HALF * ROWS, ROWS)
        right = operands.b_buffers.index(stage).permute((1, 0))
        total = hopper.warpgroup_mma(left, right, total, is_async=True)
        total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, (total,)))
        free_stage(operands, step - 1, depth > 0)
        step += 1
    result = hopper.warpgroup_mma_wait(0, (total,)).to(c.dtype)
    free_stage(operands, step - 1, True)

    first, second = halves(result)
    quarters = halves(first) + halves(second)
    for part in gl.static_range(4):
        buffer = staging.index(2 * HALF + part % 2)
        first_column = column * COLUMNS + part * c.block_shape[1]
        store_part(c, buffer, quarters[part], (2 * row + HALF) * ROWS, first_column)
    return step


@gluon.jit
def multiply(operands: Operands, c: Matrix, staging: Shared, HALF: gl.constexpr) -> None:
    step = 0
    for _ in range(tiles()):
        step = multiply_tile(operands, c, staging, step, gl.program_id(1), gl.program_id(0), HALF)
    tma.store_wait(0)


@gluon.jit
def set_up(a: Matrix, b: Matrix, c: Matrix, STAGES: gl.constexpr) -> tuple:
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    staging = buffers_for(c, 4)
    return start_pipeline(a, b, full, empty, READERS=2), staging


@persistent(swizzle=SWIZZLE)
@gluon.jit
def gemm_kernel(a: Matrix, b: Matrix, c: Matrix, STAGES: gl.constexpr) -> None:
    operands, staging = set_up(a, b, c, STAGES)
    gl.warp_specialize(
        [
            (multiply, (operands, c, staging, 0)),
            (multiply, (operands, c, staging, 1)),
            (load, (operands,)),
        ],
        [4, 1],
        [232, 40],
    )


def gemm(a: Any, b: Any, **options: Any) -> Any:
    """For torch matrices of f16 or bf16, whose rows are a multiple of 16 bytes."""
    return TILING.launch(gemm_kernel, a, b, **options)
