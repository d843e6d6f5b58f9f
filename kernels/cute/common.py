"""What the kernels share: row-major bf16 matrices, and their tiles in shared memory."""

from typing import Any

import cutlass
from cutlass import BFloat16, Int32, Int64, cute

# CuTe DSL 4.8 moved the allocators, and warns at their old place.
try:
    from cutlass.memory import SmemAllocator, TmemAllocator
except ImportError:
    from cutlass.utils import SmemAllocator, TmemAllocator

__all__ = ["SPAN", "SmemAllocator", "TmemAllocator", "allocate_tiles", "matrix", "tiles_layout"]

SPAN = 64
"""The bf16s in the 128 bytes that TMA swizzles: the K of a stage, and the N of a store."""


def matrix(pointer: cute.Pointer, rows: Int32, columns: Int32) -> cute.Tensor:
    """TMA needs each row to start at a multiple of 16 bytes, so `columns` is one of 8."""
    stride = cute.assume(Int64(columns), divby=8)
    return cute.make_tensor(pointer, cute.make_layout((rows, columns), stride=(stride, 1)))


def tiles_layout(rows: int, count: int) -> Any:
    """(row, column, tile), for `count` swizzled tiles of `rows` by `SPAN`."""
    kind = cute.nvgpu.warpgroup.SmemLayoutAtomKind.K_SW128
    atom = cute.nvgpu.warpgroup.make_smem_layout_atom(kind, BFloat16)
    return cute.tile_to_shape(atom, (rows, SPAN, count), order=(0, 1, 2))


def allocate_tiles(smem: SmemAllocator, layout: Any) -> cute.Tensor:
    return smem.allocate_tensor(cutlass.BFloat16, layout.outer, 1024, swizzle=layout.inner)
