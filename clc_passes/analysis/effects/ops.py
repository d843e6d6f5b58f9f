"""The effects of ops: upstream's, ours, Triton's, Gluon's and CuTe DSL's."""

import functools
import re

from ...dialect.verifier import OPS
from ...ir.bindings import Operation, unwrapped
from ...ir.symbols import Callees, assembly, intrinsic, referenced_symbol
from ...ir.traversal import attribute, attributes_of, constant, own_name
from ..grid_ids import GridId, grid_id
from .instructions import counted_barrier, of_amd, of_assembly, of_nvidia
from .kinds import Effect as E
from .kinds import Table

CALLS = ("func.call", "func.call_indirect", "llvm.call", "tt.call", "tt.extern_elementwise")

_OPS = Table({
    E.NONE: """affine arith builtin.unrealized_conversion_cast cf complex index math scf ub vector
        func.constant func.return gpu.block_dim gpu.dynamic_shared_memory gpu.num_subgroups
        gpu.printf gpu.return gpu.subgroup_size gpu.yield
        memref.alloc memref.alloca memref.assume memref.atomic_yield memref.cast memref.collapse
        memref.dealloc memref.dim memref.distinct memref.expand memref.extract memref.get_global
        memref.memory_space_cast memref.prefetch memref.rank memref.reinterpret_cast
        memref.subview memref.transpose memref.view
        llvm.add llvm.addrspacecast llvm.alloca llvm.and llvm.ashr llvm.bitcast llvm.br llvm.cond_br
        llvm.extractelement llvm.extractvalue llvm.fadd llvm.fcmp llvm.fdiv llvm.fmul llvm.fneg
        llvm.fpext llvm.fptosi llvm.fptoui llvm.fptrunc llvm.freeze llvm.frem llvm.fsub
        llvm.getelementptr llvm.icmp llvm.insertelement llvm.insertvalue llvm.inttoptr llvm.lshr
        llvm.mlir llvm.mul llvm.or llvm.ptrtoint llvm.return llvm.sdiv llvm.select llvm.sext
        llvm.shl llvm.shufflevector llvm.sitofp llvm.srem llvm.sub llvm.switch llvm.trunc llvm.udiv
        llvm.uitofp llvm.unreachable llvm.urem llvm.xor llvm.zext
        nvgpu.device_async_create_group nvgpu.device_async_wait nvgpu.mbarrier.create
        nvgpu.mbarrier.get nvgpu.rcp nvgpu.tma.fence nvgpu.tma.prefetch nvgpu.warpgroup.generate
        nvgpu.warpgroup.mma.init amdgpu.ext amdgpu.fat amdgpu.memory_counter_wait amdgpu.packed
        amdgpu.scaled amdgpu.sched_barrier
        clc.bulk_commit clc.bulk_wait clc.cvta_shared clc.first_cta_id clc.is_canceled clc.num
        clc.persistent_loop clc.tile_count clc.yield clc.split_range clc.join_pieces clc.tile_cost
        clc.piece_id
        tt.addptr tt.advance tt.approx_divf tt.bitcast tt.broadcast tt.clampf tt.expand_dims
        tt.fp_to_fp tt.get_num_programs tt.get_program_id tt.int_to_ptr tt.make_range
        tt.make_tensor_ptr tt.map_elementwise tt.mulhiui tt.precise tt.print tt.ptr_to_int
        tt.reduce.return tt.return tt.scan.return tt.splat tt.unsplat
        cute cute_nvgpu.atom cute_nvgpu.make cute_nvgpu.arch.make_warp_uniform lir.return""",
    E.READS: """affine.load affine.vector_load memref.load memref.reshape vector.expandload
        vector.gather vector.load vector.maskedload vector.transfer_read llvm.load
        amdgpu.raw_buffer_load amdgpu.transpose_load clc.load_result
        cute.memref.load cute.ptr.load""",
    E.WRITES: """affine.store affine.vector_store memref.store vector.compressstore
        vector.maskedstore vector.scatter vector.store vector.transfer_write llvm.store
        amdgpu.raw_buffer_store clc.packed_atomic_add cute.memref.store cute.ptr.store""",
    E.READS | E.WRITES: "memref.copy cute.copy cute.gemm cute.mma_atom_call",
    E.ATOMIC: """memref.atomic_rmw memref.generic_atomic_rmw llvm.atomicrmw llvm.cmpxchg
        amdgpu.raw_buffer_atomic""",
    E.FENCES: "llvm.fence",
    E.BY_THREAD: """gpu.thread_id gpu.lane_id gpu.subgroup_id gpu.subgroup_mma amdgpu.dpp
        amdgpu.mfma amdgpu.permlane amdgpu.scaled_mfma amdgpu.swizzle amdgpu.wmma""",
    E.BY_WORKER: "clc.sm_id clc.worker_id",
    E.BY_WORKER | E.BY_THREAD: "clc.realtime",
    E.IN_CLUSTER: "gpu.cluster_block_id gpu.cluster_dim_blocks",
    E.WARP_SYNC | E.BY_THREAD: """gpu.rotate gpu.shuffle gpu.subgroup_broadcast gpu.subgroup_reduce
        gpu.subgroup_mma_compute nvgpu.mma""",
    E.WARP_SYNC | E.BY_THREAD | E.READS: "gpu.subgroup_mma_load nvgpu.ldmatrix",
    E.WARP_SYNC | E.WRITES: "gpu.subgroup_mma_store",
    E.BLOCK_SYNC: "gpu.barrier amdgpu.lds_barrier",
    E.BLOCK_SYNC | E.SHARED | E.WRITES: "gpu.all_reduce",
    E.GROUP_SYNC | E.BY_THREAD | E.SHARED | E.READS: "nvgpu.warpgroup.mma",
    E.SHARED | E.WRITES: "nvgpu.warpgroup.mma.store",
    E.SHARED | E.ATOMIC: "nvgpu.mbarrier",
    E.SHARED | E.WRITES | E.INITS: "nvgpu.mbarrier.init",
    E.SHARED | E.WRITES | E.COPIES_IN: "nvgpu.device_async_copy",
    E.SHARED | E.WRITES | E.BULK_IN: """nvgpu.tma.async.load cute_nvgpu.arch.copy.SM100.tma_load
        cute_nvgpu.arch.copy.SM90.bulk_copy_g2s cute_nvgpu.arch.copy.SM90.bulk_copy_s2s""",
    E.SHARED | E.READS | E.WRITES | E.BULK_OUT: "nvgpu.tma.async.store clc.bulk_reduce",
    E.ALLOCATES | E.SHARED | E.WRITES: "cute_nvgpu.arch.sm100.alloc_tmem",
    E.FREES: "cute_nvgpu.arch.sm100.dealloc_tmem",
    E.RELINQUISHES: "cute_nvgpu.arch.sm100.relinquish",
    E.REQUESTS | E.SHARED | E.WRITES: "clc.try_cancel",
    # Triton may pass any of these through shared memory. It orders that by itself, in a loop too.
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
    E.UNKNOWN: "affine.dma",
})  # fmt: skip

# Triton allocates tensor memory and sets a partition's registers by itself, in a loop too.
_GLUON_OPS = Table({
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
})  # fmt: skip

_INTRINSICS = Table({
    E.NONE: """abs acos annotation asin assume atan atan2 bitreverse bswap canonicalize ceil
        copysign cos cosh ctlz ctpop cttz dbg debugtrap exp exp10 exp2 expect fabs floor fma fmuladd
        fptosi fptoui frexp fshl fshr is ldexp lifetime llrint llround log log10 log2 lrint lround
        maximum maximumnum maxnum minimum minimumnum minnum nearbyint pow powi prefetch ptrmask rint
        round roundeven sadd scmp sin sincos sinh smax smin smul sqrt sshl ssub stackrestore
        stacksave stepvector tan tanh trap trunc uadd ucmp umax umin umul ushl usub vector
        experimental.constrained experimental.noalias""",
    E.READS: "masked.expandload masked.gather masked.load",
    E.WRITES: "masked.compressstore masked.scatter masked.store memset",
    E.READS | E.WRITES: "memcpy memmove",
})  # fmt: skip

_HARMLESS_FUNCTION = re.compile(
    r"__nv_|__ocml_|__triton_hip_|__ockl_(clz|ctz|popcount|printf)_|"
    r"(vprintf|printf|malloc|free|__assertfail|__assert_fail)$"
)
_GRID_FUNCTION = re.compile(r"__ockl_get_(group_id|num_groups|global_)")
_OBSERVING = re.compile(
    r"volatile(?!=false)|acquire|acq_rel|relaxed|mmio|"
    r"^ordering=[1-9]|^cache=[37] |cache_modifier ?[=<]? ?c[gv]"
)
_IN_TRITON = ("isVolatile", "cache", "cachePolicy")
"""The bindings do not list an opaque op's properties, so they are asked for by name."""
_BULK_LOAD = re.compile(r"tma_load|bulk_copy_(g2s|s2s)")


def effects_of(op: Operation, callees: Callees | None = None) -> E:
    """Of the op alone, without its regions or the body of a function among `callees`."""
    name = own_name(op)
    if (text := assembly(op)) is not None:
        return of_assembly(text) | (E.GUARDED if _has_predicate(op) else E.NONE)
    if name in CALLS or name == "llvm.call_intrinsic":
        return _of_call(op, callees)
    if found := grid_id(op):
        return _of_grid_read(found)
    if name == "nvvm.griddepcontrol":
        return E.AWAITS_GRID if "wait" in str(op.attributes["kind"]) else E.SIGNALS
    if name.startswith("clc.user.") and name in OPS:
        return functools.reduce(E.__or__, map(of_assembly, OPS[name].assembly), E.NONE)
    effects = _by_name(name)
    if name.startswith("nvvm.barrier") and E.BLOCK_SYNC in effects and _has_thread_count(op):
        return counted_barrier(constant(unwrapped(op.operands)[0]))
    if E.READS in effects and E.OBSERVES not in effects:
        return effects | _by_qualifiers(op)
    return effects


@functools.cache
def _by_name(name: str) -> E:
    dialect, _, rest = name.partition(".")
    if dialect == "nvvm":
        return of_nvidia(rest)
    if dialect in ("rocdl", "amdgcn"):
        return of_amd(rest)
    if dialect in ("ttg", "ttng"):
        return _GLUON_OPS[name]
    return _INTRINSICS[rest.removeprefix("intr.")] if rest.startswith("intr.") else _OPS[name]


def _of_call(op: Operation, callees: Callees | None) -> E:
    if name := intrinsic(op):
        if found := grid_id(op):
            return _of_grid_read(found)
        return _by_name(name) if name.startswith(("nvvm.", "amdgcn.")) else _INTRINSICS[name]
    symbol = referenced_symbol(op) or ""
    if (
        own_name(op) in ("tt.call", "func.call", "llvm.call")
        and callees
        and callees[symbol] is not None
    ):
        return E.NONE
    if _GRID_FUNCTION.match(symbol):
        return E.SEES_LAUNCH
    if not _HARMLESS_FUNCTION.match(symbol):
        return E.EXTERNAL
    if symbol == "malloc":
        return E.BY_THREAD
    # Some give a second result through a pointer, as `sincos` does.
    writes = "printf" not in symbol and any("ptr" in str(it.type) for it in unwrapped(op.operands))
    return E.WRITES if writes else E.NONE


def _of_grid_read(found: GridId) -> E:
    """The lowering gives it the tile's meaning."""
    if found.meaning in ("cluster", "clusters"):
        return E.IN_CLUSTER
    return E.BY_THREAD if found.meaning == "global_thread" else E.NONE


def _has_predicate(op: Operation) -> bool:
    return op.name == "nvvm.inline_ptx" and list(op.attributes["operandSegmentSizes"])[-1] > 0


def _has_thread_count(op: Operation) -> bool:
    groups = attribute(op, "operandSegmentSizes")
    if groups is not None:
        return bool(groups[1])
    return len(op.operands) > 1 + len(op.results)


def _by_qualifiers(op: Operation) -> E:
    """What a read's attributes add. CuTe DSL keeps them in the type of a copy's first operand."""
    found = attributes_of(op) | {it: op.attributes[it] for it in _IN_TRITON if it in op.attributes}
    stated = [f"{name}={value}".lower() for name, value in found.items()]
    if op.name.startswith("cute.copy") and len(op.operands):
        stated.append(str(unwrapped(op.operands)[0].type))
    effects = E.BULK_IN if any(map(_BULK_LOAD.search, stated)) else E.NONE
    if any(map(_OBSERVING.search, stated)):
        # All threads of a Triton program see one value.
        effects |= E.OBSERVES if own_name(op) == "tt.load" else E.OBSERVES | E.BY_THREAD
    return effects
