"""The Hopper GEMM with a fixed stride, to be launched with one program for each SM."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from kernels.gluon.hopper_gemm import multiply_tile, set_up
from kernels.gluon.pipeline import Matrix, Operands, Shared, load_tile

from .order import swizzled


@gluon.jit
def load(operands: Operands, columns: gl.tensor, rows: gl.tensor) -> None:
    step = 0
    for tile in range(gl.program_id(0), columns * rows, gl.num_programs(0)):
        row, column = swizzled(tile % columns, tile // columns, columns, rows)
        step = load_tile(operands, step, row, column)


@gluon.jit
def multiply(
    operands: Operands,
    c: Matrix,
    staging: Shared,
    columns: gl.tensor,
    rows: gl.tensor,
    HALF: gl.constexpr,
) -> None:
    step = 0
    for tile in range(gl.program_id(0), columns * rows, gl.num_programs(0)):
        row, column = swizzled(tile % columns, tile // columns, columns, rows)
        step = multiply_tile(operands, c, staging, step, row, column, HALF)
    tma.store_wait(0)


@gluon.jit
def gemm_kernel(a: Matrix, b: Matrix, c: Matrix, STAGES: gl.constexpr) -> None:
    operands, staging = set_up(a, b, c, STAGES)
    columns, rows = gl.cdiv(c.shape[1], b.block_shape[0]), gl.cdiv(c.shape[0], a.block_shape[0])
    gl.warp_specialize(
        [
            (multiply, (operands, c, staging, columns, rows, 0)),
            (multiply, (operands, c, staging, columns, rows, 1)),
            (load, (operands, columns, rows)),
        ],
        [4, 1],
        [232, 40],
    )
