"""C = A @ B.T on pairs of Blackwell blocks. One warp loads, one multiplies, and four store.

Two accumulators take turns, so one tile is stored while the next is multiplied.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tma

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

TILING = Tiling(m=256, n=256, k=64, c_block=[256, 64], stages=5, num_ctas=2)
SWIZZLE = 8


class Accumulators(NamedTuple):
    buffers: blackwell.tensor_memory_descriptor
    full: Shared
    empty: Shared


@gluon.jit
def multiply_tile(
    operands: Operands, totals: Accumulators, step: gl.tensor, tile_number: gl.tensor
) -> gl.tensor:
    slot, slot_phase = stage_and_phase(tile_number, totals.full)
    mbarrier.wait(totals.empty.index(slot), slot_phase ^ 1)
    for depth in range(0, operands.a.shape[1], operands.a.block_shape[1]):
        stage, phase = stage_and_phase(step, operands.full)
        mbarrier.wait(operands.full.index(stage), phase)
        blackwell.tcgen05_mma(
            operands.a_buffers.index(stage),
            operands.b_buffers.index(stage).permute((1, 0)),
            totals.buffers.index(slot),
            use_acc=depth > 0,
            mbarriers=[operands.empty.index(stage)],
        )
        step += 1
    blackwell.tcgen05_commit(totals.full.index(slot))
    return step


@gluon.jit
def store_tile(
    totals: Accumulators,
    c: Matrix,
    staging: Shared,
    tile_number: gl.tensor,
    row: gl.tensor,
    column: gl.tensor,
) -> None:
    COLUMNS: gl.constexpr = totals.buffers.shape[2]
    WIDTH: gl.constexpr = c.block_shape[1]
    slot, phase = stage_and_phase(tile_number, totals.full)
    mbarrier.wait(totals.full.index(slot), phase)
    for part in gl.static_range(COLUMNS // WIDTH):
        values = totals.buffers.index(slot).slice(part * WIDTH, WIDTH).load().to(c.dtype)
        first_column = column * COLUMNS + part * WIDTH
        store_part(c, staging.index(part % 2), values, row * c.block_shape[0], first_column)
    mbarrier.arrive(totals.empty.index(slot))


@gluon.jit
def multiply(operands: Operands, totals: Accumulators) -> None:
    step = 0
    for tile_number in range(tiles()):
        step = multiply_tile(operands, totals, step, tile_number)


@gluon.jit
def store(totals: Accumulators, c: Matrix, staging: Shared) -> None:
    for tile_number in range(tiles()):
        store_tile(totals, c, staging, tile_number, gl.program_id(1), gl.program_id(0))
    tma.store_wait(0)


@gluon.jit
def set_up(a: Matrix, b: Matrix, c: Matrix, STAGES: gl.constexpr) -> tuple:
    """In a pair, the first block multiplies for both, and so waits for both."""
    PAIRED: gl.constexpr = gl.num_ctas() == 2
    M: gl.constexpr = a.block_shape[0]
    N: gl.constexpr = b.block_shape[0]
    full = mbarrier.allocate_mbarrier(STAGES, two_ctas=PAIRED)
    operands = start_pipeline(a, b, full, mbarrier.allocate_mbarrier(STAGES), READERS=1)
    layout: gl.constexpr = blackwell.TensorMemoryLayout(
        [M // gl.num_ctas(), N], 1, a.layout.cga_layout, two_ctas=PAIRED
    )
    totals = Accumulators(
        blackwell.allocate_tensor_memory(gl.float32, [2, M, N], layout),
        mbarrier.allocate_mbarrier(2),
        mbarrier.allocate_mbarrier(2, two_ctas=PAIRED),
    )
    for slot in gl.static_range(2):
        mbarrier.init(totals.full.index(slot), count=1)
        mbarrier.init(totals.empty.index(slot), count=1)
    return operands, totals, buffers_for(c, 2)


@persistent(swizzle=SWIZZLE)
@gluon.jit
def gemm_kernel(a: Matrix, b: Matrix, c: Matrix, STAGES: gl.constexpr) -> None:
    operands, totals, staging = set_up(a, b, c, STAGES)
    gl.warp_specialize(
        [(store, (totals, c, staging)), (multiply, (operands, totals)), (load, (operands,))],
        [1, 1],
        [40, 40],
    )


def gemm(a: Any, b: Any, **options: Any) -> Any:
    """For torch matrices of f16 or bf16, whose rows are a multiple of 16 bytes."""
    return TILING.launch(gemm_kernel, a, b, **options)
