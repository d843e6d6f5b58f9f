"""The same GEMM in Triton, which parts the warps by itself."""

import triton
import triton.language as tl

from .order import swizzled

SIGNATURE = {
    "a": "tensordesc<fp16[128,64]>",
    "b": "tensordesc<fp16[256,64]>",
    "c": "tensordesc<fp16[128,64]>",
}


@triton.jit
def halves(tile: tl.tensor) -> tuple:
    return tile.reshape([tile.shape[0], 2, tile.shape[1] // 2]).permute(0, 2, 1).split()


@triton.jit
def gemm_kernel(a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor_descriptor) -> None:
    x, y = tl.program_id(0), tl.program_id(1)
    row, column = swizzled(x, y, tl.num_programs(0), tl.num_programs(1))
    total = tl.zeros([128, 256], tl.float32)
    for depth in tl.range(0, a.shape[1], 64, warp_specialize=True):
        total = tl.dot(a.load([row * 128, depth]), b.load([column * 256, depth]).T, total)
    first, second = halves(total)
    quarters = halves(first) + halves(second)
    for part in tl.static_range(4):
        c.store([row * 128, column * 256 + part * 64], quarters[part].to(tl.float16))
