"""CuTe DSL's rows of the table that tells the analyses what each op does."""

from ..frontend import Access, Rows, Space, Trait
from ..frontend import Effect as E

_EFFECTS = {
    E.NONE: "cute cute_nvgpu.atom cute_nvgpu.make cute_nvgpu.arch.make_warp_uniform lir.return",
    E.READS: "cute.memref.load cute.ptr.load",
    E.WRITES: "cute.memref.store cute.ptr.store",
    E.READS | E.WRITES: "cute.copy cute.gemm cute.mma_atom_call",
    E.SHARED | E.WRITES | E.BULK_IN: """cute_nvgpu.arch.copy.SM100.tma_load
        cute_nvgpu.arch.copy.SM90.bulk_copy_g2s cute_nvgpu.arch.copy.SM90.bulk_copy_s2s""",
    E.ALLOCATES | E.SHARED | E.WRITES: "cute_nvgpu.arch.sm100.alloc_tmem",
    E.FREES: "cute_nvgpu.arch.sm100.dealloc_tmem",
    E.RELINQUISHES: "cute_nvgpu.arch.sm100.relinquish",
}
_POINTER = r"!cute\.(ptr|memref)<[^,]*, "

CUTE_ROWS = Rows(
    effects=_EFFECTS,
    traits={
        Trait.OWN_SLOT: "cute.memref.alloca cute_nvgpu.arch.alloc_rmem",
        Trait.WRITES_NO_GLOBAL: "cute.gemm cute.mma_atom_call",
        Trait.WARP_WIDE: "cute_nvgpu.arch.make_warp_uniform",
    },
    operators={"multiply_into": "cute.gemm cute.mma_atom_call"},
    accesses={
        "cute.memref.store_vec": Access(stored=0),
        "cute.memref.store": Access(stored=-1),
        "cute.ptr.store": Access(stored=1),
        "cute.copy cute.copy_atom_call": Access(source=1),
        "nvvm.atomicrmw": Access(stored=1, kinds=("op", {"add": "add", "fadd": "add"})),
    },
    typed_qualifiers="cute.copy cute.copy_atom_call",
    spaces={
        _POINTER + "d?smem": Space.SHARED,
        _POINTER + "[rt]mem": Space.OTHER,
        r"!cute.*\bgmem\b": Space.GLOBAL,
        r"!cute.*(smem|rmem|tmem)": Space.OTHER,
    },
    worker_types=r"!cute\.tiled_mma",
)
