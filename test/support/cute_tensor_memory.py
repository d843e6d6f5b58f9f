"""A CuTe DSL kernel that holds tensor memory while it runs its tiles."""

from dataclasses import dataclass

from cuda.bindings.driver import CUstream
from cutlass import Constexpr, Float32, Int32, cute

from clc_passes.cute import tiles
from kernels.cute.common import SmemAllocator


@dataclass(frozen=True)
class Config:
    columns: int
    threads: int

    pointers = (Int32,)


@cute.kernel
def holding(out: cute.Pointer, config: Constexpr):
    address = SmemAllocator().allocate_array(Int32, 1, byte_alignment=4)
    if cute.arch.warp_idx() == 0:
        cute.arch.alloc_tmem(config.columns, address)
        cute.arch.relinquish_tmem_alloc_permit()
    cute.arch.sync_threads()
    for tile in range(tiles(strategy="static")):
        cute.arch.atomic_add(out + tile, Int32(1))
    if cute.arch.warp_idx() == 0:
        cute.arch.dealloc_tmem(cute.arch.retrieve_tmem_ptr(Float32, 16, address), config.columns)


@cute.jit
def launch(out: cute.Pointer, count: Int32, stream: CUstream, config: Constexpr):
    holding(out, config).launch(grid=(count, 1, 1), block=(config.threads, 1, 1), stream=stream)
