"""Small Gluon kernels, one for each way to use `@persistent`. They count or copy their tiles."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from clc_passes.triton import join_pieces, persistent, split_range, tile_count, tiles
from kernels.gluon.pipeline import async_load, async_store

WIDTH = gl.constexpr(1024)
copy_in = getattr(async_copy, "async_load", async_copy.async_copy_global_to_shared)
BOX, BOX_LAYOUT = [32, 32], gl.NVMMASharedLayout(128, 32, rank=2)


@gluon.constexpr_function
def spread(warps, blocks):
    """Each thread of each block gets some elements of its own."""
    return gl.BlockedLayout([1], [32], [warps], [0], [[1], [2]][: blocks.bit_length() - 1])


@gluon.jit
def tile_index():
    row = gl.program_id(2) * gl.num_programs(1) + gl.program_id(1)
    return row * gl.num_programs(0) + gl.program_id(0)


@gluon.jit
def count(hits, tile):
    places = gl.arange(0, WIDTH, spread(gl.num_warps(), gl.num_ctas()))
    gl.atomic_add(hits + tile * WIDTH + places, gl.full_like(places, 1), sem="relaxed")


@gluon.jit
def role(hits, histories, ISSUER: gl.constexpr):
    """Each thread also hashes the order of its tiles."""
    places = gl.arange(0, WIDTH, spread(gl.num_warps(), gl.num_ctas()))
    history = 0
    for _ in range(tiles(issuer=ISSUER)):
        count(hits, tile_index())
        history = history * 1000003 + tile_index()
    gl.atomic_add(histories + places, gl.zeros_like(places) + history, sem="relaxed")


@persistent
@gluon.jit
def roles(hits, histories, bound, ISSUER: gl.constexpr):
    tile_count(gl.load(bound))
    gl.warp_specialize(
        [
            (role, (hits, histories, ISSUER == 0)),
            (role, (hits, histories + WIDTH, ISSUER == 1)),
            (role, (hits, histories + 2 * WIDTH, ISSUER == 2)),
        ],
        [1, 4],
        [96, 96],
    )


@gluon.jit
def only_claim():
    for _ in range(tiles(issuer=True)):
        pass


@gluon.jit
def idle():
    pass


@persistent
@gluon.jit
def scheduler_warp(hits, histories):
    gl.warp_specialize(
        [(idle, ()), (role, (hits, histories, False)), (only_claim, ())], [2, 1], [96, 96]
    )


@persistent
@gluon.jit
def whole(hits):
    if tile_index() < 0:
        return
    count(hits, tile_index())


@persistent
@gluon.jit
def carrying(hits):
    """It adds every count to the first tile's element."""
    places = gl.arange(0, WIDTH, spread(gl.num_warps(), gl.num_ctas()))
    total = gl.zeros_like(places)
    for _ in range(tiles()):
        total += places + tile_index()
    gl.atomic_add(hits + places, total, sem="relaxed")


@gluon.jit
def count_own_tile(hits):
    count(hits, tile_index())


@persistent
@gluon.jit
def specialized_tile(hits):
    gl.warp_specialize([(count_own_tile, (hits,)), (count_own_tile, (hits,))], [2], [96])


@persistent
@gluon.jit
def bulk_copy(source, target):
    """It leaves its mbarrier valid, and its store in flight."""
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=1)
    mbarrier.expect(landed, source.block_type.nbytes)
    origin = [gl.program_id(0) * source.block_shape[0], 0]
    async_load(source, origin, landed, buffer)
    mbarrier.wait(landed, 0)
    async_store(target, origin, buffer)


@persistent
@gluon.jit
def staged_copy(source, target):
    layout: gl.constexpr = spread(gl.num_warps(), 1)
    places = gl.program_id(0) * WIDTH + gl.arange(0, WIDTH, layout)
    buffer = gl.allocate_shared_memory(gl.int32, [WIDTH], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    copy_in(buffer, source + places)
    async_copy.commit_group()
    async_copy.wait_group(0)
    gl.store(target + places, buffer.load(layout))


@gluon.jit
def sum_segment(rows, offsets, sums):
    places = gl.arange(0, WIDTH, spread(gl.num_warps(), gl.num_ctas()))
    tile = gl.program_id(0)
    start, stop = split_range(gl.load(offsets + tile), gl.load(offsets + tile + 1))
    total = gl.zeros_like(places)
    for row in range(start, stop):
        total += gl.load(rows + row * WIDTH + places)
    gl.atomic_add(sums + tile * WIDTH + places, join_pieces(total), sem="relaxed")


@gluon.jit
def summing_role(rows, offsets, sums, turns, SUMS: gl.constexpr):
    """It also adds up its loop's variable."""
    total = 0
    for number in range(tiles(issuer=not SUMS)):
        total += number
        if SUMS:
            sum_segment(rows, offsets, sums)
    if SUMS:
        gl.atomic_add(turns, total, sem="relaxed")


@persistent
@gluon.jit
def segment_sums(rows, offsets, sums, turns, PARTITION: gl.constexpr):
    if PARTITION is None:
        sum_segment(rows, offsets, sums)
    else:
        gl.warp_specialize(
            [
                (summing_role, (rows, offsets, sums, turns, 1 - PARTITION)),
                (summing_role, (rows, offsets, sums, turns, PARTITION)),
            ],
            [2],
            [96],
        )


@triton.jit
def matmul(a, b, c, k, n, BLOCK: tl.constexpr):
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    depths = tl.arange(0, 32)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for first in range(0, k, 32):
        left = tl.load(a + rows * k + first + depths[None, :])
        right = tl.load(b + (first + depths[:, None]) * n + columns)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total.to(tl.float16))


@persistent
@triton.jit
def row_sums(source, sums):
    places = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for _ in range(tiles()):
        square = tl.load(source + tl.program_id(0) * WIDTH + places)
        tl.store(sums + tl.program_id(0) * 32 + tl.arange(0, 32), tl.sum(square, 1))


@persistent
@triton.jit
def column_sums(source, totals):
    places = tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.int32)
    for _ in range(tiles()):
        total += tl.load(source + tl.program_id(0) * WIDTH + places)
    tl.atomic_add(totals + places, total)


@triton.jit
def specialized_matmul(a, b, c, k, n, SPECIALIZE: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [n, k], [k, 1], [128, 64])
    b = tl.make_tensor_descriptor(b, [n, k], [k, 1], [128, 64])
    c = tl.make_tensor_descriptor(c, [n, n], [n, 1], [128, 128])
    row, column = tl.program_id(1) * 128, tl.program_id(0) * 128
    total = tl.zeros([128, 128], tl.float32)
    for depth in tl.range(0, k, 64, warp_specialize=SPECIALIZE):
        total = tl.dot(a.load([row, depth]), b.load([column, depth]).T, total)
    c.store([row, column], total.to(tl.float16))
