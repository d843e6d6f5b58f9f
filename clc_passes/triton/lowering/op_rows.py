"""Triton's and Gluon's rows of the table that tells the analyses what each op does."""

from ...frontend import Access, Rows, Space, Trait
from ...frontend import Effect as E
from ...ir.traversal import OPAQUE_PREFIX

_TRITON = {
    E.NONE: """tt.addptr tt.advance tt.approx_divf tt.bitcast tt.broadcast tt.clampf tt.expand_dims
        tt.fp_to_fp tt.get_num_programs tt.get_program_id tt.int_to_ptr tt.make_range
        tt.make_tensor_ptr tt.map_elementwise tt.mulhiui tt.precise tt.print tt.ptr_to_int
        tt.reduce.return tt.return tt.scan.return tt.splat tt.unsplat""",
    # Triton may implement these through shared memory. It adds their barriers, in a loop too.
    E.GROUP_SYNC: """tt.assert tt.cat tt.dot tt.gather tt.histogram tt.join
        tt.make_tensor_descriptor tt.reduce tt.reshape tt.scan tt.split tt.trans""",
    E.GROUP_SYNC | E.READS: "tt.load tt.descriptor_gather tt.descriptor_load",
    E.GROUP_SYNC | E.WRITES: """tt.store tt.atomic_store tt.descriptor_reduce tt.descriptor_scatter
        tt.descriptor_store""",
    E.GROUP_SYNC | E.READS | E.OBSERVES: "tt.atomic_load",
    E.GROUP_SYNC | E.READS | E.OBSERVES | E.WRITES: "tt.atomic_cas tt.atomic_rmw",
    E.GROUP_SYNC | E.READS | E.OBSERVES | E.SPINS: "tt.atomic_poll",
    E.AWAITS_GRID: "tt.grid_dependency_wait",
    E.SIGNALS: "tt.grid_dependency_launch_dependents",
}  # fmt: skip

# Triton allocates tensor memory and sets a partition's registers by itself, in a loop too.
_GLUON = {
    E.NONE: """ttg.async_commit_group ttg.async_wait ttg.fp4_to_fp ttg.local_dealloc ttg.memdesc
        ttg.warp_return ttg.warp_specialize ttg.warp_yield ttng.async_tma_store_wait
        ttng.fence_async_shared ttng.packed_arith ttng.tmem_subslice ttng.tmem_wait
        ttng.warp_group_dot_wait""",
    E.GROUP_SYNC: "ttg.convert_layout ttng.cluster_barrier",
    E.BLOCK_SYNC: "ttg.barrier ttg.local_barrier",
    E.SHARED | E.READS: """ttg.local_gather ttg.local_load ttng.tmem_load ttng.wait_barrier
        ttng.warp_group_dot""",
    E.SHARED | E.WRITES: """ttg.local_alloc ttg.local_scatter ttg.local_store ttng.arrive_barrier
        ttng.async_copy_mbarrier_arrive ttng.barrier_expect ttng.tc_gen5 ttng.tmem_alloc
        ttng.tmem_copy ttng.tmem_store""",
    E.SHARED | E.READS | E.WRITES: "ttg.local_atomic",
    E.SHARED | E.WRITES | E.INITS: "ttng.init_barrier",
    E.SHARED | E.WRITES | E.INVALIDATES: "ttng.inval_barrier",
    E.SHARED | E.WRITES | E.COPIES_IN: "ttg.async_copy_global_to_local",
    E.SHARED | E.WRITES | E.BULK_IN: "ttng.async_tma_copy_global_to_local ttng.async_tma_gather",
    E.SHARED | E.READS | E.WRITES | E.BULK_OUT: """ttng.async_tma_copy_local_to_global
        ttng.async_tma_reduce ttng.async_tma_scatter""",
    E.REQUESTS | E.SHARED | E.WRITES: "ttng.clc_try_cancel",
}  # fmt: skip

_ATOMIC_KINDS: dict[object, str] = dict(enumerate(
    ("and", "or", "xor", "add", "add", "maxsi", "minsi", "maxui", "minui", "assign"), 1
))  # fmt: skip

TRITON_ROWS = Rows(
    effects=_TRITON,
    traits={
        Trait.CALLS: "tt.call tt.extern_elementwise",
        Trait.STATELESS: "tt.addptr tt.get_num_programs tt.get_program_id tt.splat",
        Trait.ELEMENTWISE: "tt.extern_elementwise",
        Trait.SAME_BITS: "tt.bitcast",
        Trait.NAMES_TILE: "tt.get_program_id",
        Trait.BLOCK_WIDE: "tt.reduce",
        Trait.OF_PROGRAM: "tt.",
        Trait.NESTS_RETURNS: "tt.func",
    },
    operators={
        "broadcast": "tt.splat tt.unsplat tt.broadcast",
        "reshape": "tt.expand_dims tt.reshape",
        "transpose": "tt.trans",
        "reduce": "tt.reduce",
        "dot": "tt.dot",
        "accumulate": "tt.dot_scaled",
        "round": "tt.fp_to_fp",
        "div": "tt.precise_divf tt.approx_divf",
        "offset": "tt.addptr",
        "advance": "tt.advance",
        "iota": "tt.make_range",
    },
    accesses={
        "tt.store tt.atomic_store tt.descriptor_store": Access(stored=1),
        "tt.atomic_rmw": Access(stored=1, kinds=("atomic_rmw_op", _ATOMIC_KINDS)),
        "tt.atomic_cas": Access(stored=2, operator="swap"),
        "tt.descriptor_reduce": Access(stored=1, kinds=("kind", {1: "add"})),
    },
    qualifiers={"tt.load": ("isVolatile", "cache", "cachePolicy")},
    symbols={"tt.call": "callee", "tt.extern_elementwise": "symbol"},
    assembly={"tt.elementwise_inline_asm": "asm_string"},
    spaces={r".*!tt\.": Space.GLOBAL},
    splats={"tensor": f"{OPAQUE_PREFIX}tt.splat"},
)

GLUON_ROWS = Rows(
    effects=_GLUON,
    traits={Trait.STATELESS: "ttg.memdesc_index", Trait.OF_PROGRAM: "ttg. ttng."},
    operators={
        "broadcast": "ttg.convert_layout",
        "accumulate": "ttng.warp_group_dot",
        "pass_on": "ttng.warp_group_dot_wait",
    },
    accesses={"ttg.local_store ttg.local_alloc": Access(stored=0)},
)
