"""What the kernels share: row-major bf16 matrices, and their tiles in shared memory."""

from typing import Any

from cutlass import BFloat16, Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync, warpgroup

# CuTe DSL 4.8 moved the allocator, and warns at its old place.
try:
    from cutlass.memory import SmemAllocator
except ImportError:
    from cutlass.utils import SmemAllocator

SPAN = 64
"""The bf16s in the 128 bytes that TMA swizzles: the K of a stage, and the N of a store."""


def matrix(pointer: cute.Pointer, rows: Int32, columns: Int32) -> cute.Tensor:
    """`columns` must be a multiple of 8, since TMA needs each row aligned to 16 bytes."""
    stride = cute.assume(Int64(columns), divby=8)
    return cute.make_tensor(pointer, cute.make_layout((rows, columns), stride=(stride, 1)))


def tiles_layout(rows: int, count: int) -> Any:
    """The layout (row, column, tile) of `count` swizzled tiles of `rows` by `SPAN`."""
    kind = warpgroup.SmemLayoutAtomKind.K_SW128
    atom = warpgroup.make_smem_layout_atom(kind, BFloat16)
    return cute.tile_to_shape(atom, (rows, SPAN, count), order=(0, 1, 2))


def allocate_tiles(smem: SmemAllocator, layout: Any) -> cute.Tensor:
    return smem.allocate_tensor(BFloat16, layout.outer, 1024, swizzle=layout.inner)


def tma(operation: Any, whole: cute.Tensor, rows: int, blocks: int = 1) -> Any:
    layout = cute.slice_(tiles_layout(rows, 1), (None, None, 0))
    return cpasync.make_tiled_tma_atom(operation, whole, layout, (rows, SPAN), blocks)


def partition(
    atom: cute.CopyAtom, shared: cute.Tensor, whole: cute.Tensor, part: Any = 0, parts: int = 1
) -> Any:
    """Both sides of a TMA copy, as (tile, stage) and (tile, row of tiles, column of tiles)."""
    tiled = cute.flat_divide(whole, (cute.size(shared, [0]), SPAN))
    views = (cute.group_modes(it, 0, 2) for it in (shared, tiled))
    return cpasync.tma_partition(atom, part, cute.make_layout(parts), *views)
