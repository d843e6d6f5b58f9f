"""The order that `swizzle` gives, by hand."""

import triton
import triton.language as tl

from kernels.gluon.hopper_gemm import SWIZZLE

GROUP = tl.constexpr(SWIZZLE)


@triton.jit
def swizzled(x: tl.tensor, y: tl.tensor, columns: tl.tensor, rows: tl.tensor) -> tuple:
    first_row = y.to(tl.uint32) // GROUP * GROUP
    height = min(rows.to(tl.uint32) - first_row, GROUP)
    place = (y - first_row) * columns + x
    return (first_row + place % height).to(tl.int32), (place // height).to(tl.int32)
