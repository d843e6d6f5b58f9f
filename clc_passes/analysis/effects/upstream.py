"""The op table's rows for upstream MLIR's ops and for the `clc` ops."""

from .kinds import Effect as E
from .table import Access, Rows, Space, Trait

_EFFECTS = {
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
        clc.piece_id""",
    E.READS: """affine.load affine.vector_load memref.load memref.reshape vector.expandload
        vector.gather vector.load vector.maskedload vector.transfer_read llvm.load
        amdgpu.raw_buffer_load amdgpu.transpose_load clc.load_result""",
    E.WRITES: """affine.store affine.vector_store memref.store vector.compressstore
        vector.maskedstore vector.scatter vector.store vector.transfer_write llvm.store
        amdgpu.raw_buffer_store clc.packed_atomic_add""",
    E.READS | E.WRITES: "memref.copy",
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
    E.SHARED | E.WRITES | E.BULK_IN: "nvgpu.tma.async.load",
    E.SHARED | E.READS | E.WRITES | E.BULK_OUT: "nvgpu.tma.async.store clc.bulk_reduce",
    E.REQUESTS | E.SHARED | E.WRITES: "clc.try_cancel",
    E.UNKNOWN: "affine.dma",
}  # fmt: skip

_OPERATORS = {
    "constant": "arith.constant index.constant llvm.mlir.constant",
    "add": "arith.addf arith.addi index.add llvm.add llvm.fadd",
    "sub": "arith.subf arith.subi index.sub llvm.fsub llvm.sub",
    "mul": "arith.mulf arith.muli index.mul llvm.fmul llvm.mul",
    "div": "arith.divf llvm.fdiv __nv_fast_fdividef __nv_fdiv_rn",
    "neg": "arith.negf llvm.fneg",
    "fma": "math.fma vector.fma llvm.intr.fma llvm.intr.fmuladd __nv_fma __nv_fmaf",
    "exp": "math.exp llvm.intr.exp __nv_exp __nv_expf __nv_fast_expf __ocml_exp_f32",
    "exp2": "math.exp2 llvm.intr.exp2 __nv_exp2 __nv_exp2f __ocml_exp2_f32",
    "maxnum": "arith.maxnumf llvm.intr.maxnum nvvm.fmax __nv_fmax __nv_fmaxf",
    "minnum": "arith.minnumf llvm.intr.minnum nvvm.fmin __nv_fmin __nv_fminf",
    "maximum": "arith.maximumf llvm.intr.maximum",
    "minimum": "arith.minimumf llvm.intr.minimum",
    "maxsi": "arith.maxsi index.maxs llvm.intr.smax",
    "minsi": "arith.minsi index.mins llvm.intr.smin",
    "maxui": "arith.maxui index.maxu llvm.intr.umax",
    "minui": "arith.minui index.minu llvm.intr.umin",
    "and": "arith.andi index.and llvm.and",
    "or": "arith.ori index.or llvm.or",
    "xor": "arith.xori index.xor llvm.xor",
    "select": "arith.select llvm.select",
    "cmpf": "arith.cmpf llvm.fcmp",
    "cmpi": "arith.cmpi llvm.icmp",
    "widen": "arith.extf llvm.fpext",
    "round": "arith.truncf llvm.fptrunc",
    "resize": "arith.extsi arith.trunci arith.index_cast index.casts llvm.sext llvm.trunc",
    "resize_unsigned": "arith.extui arith.index_castui index.castu llvm.zext",
    "offset": "llvm.getelementptr",
    "broadcast": "vector.broadcast",
    "reshape": "vector.shape_cast",
    "transpose": "vector.transpose",
    "extract": "vector.extract",
    "reduce": "vector.reduction vector.multi_reduction",
    "accumulate": "vector.contract vector.outerproduct nvgpu.mma.sync gpu.subgroup_mma_compute",
    "iota": "vector.step",
}

_PURE = """arith. math. index. complex. affine.apply affine.min affine.max
    builtin.unrealized_conversion_cast ub.poison gpu.block_dim gpu.cluster_dim_blocks
    gpu.num_subgroups gpu.subgroup_size gpu.dynamic_shared_memory clc.num_threads clc.num_warps
    memref.assume_alignment memref.cast memref.collapse_shape memref.dim memref.expand_shape
    memref.extract_aligned_pointer_as_index memref.extract_strided_metadata memref.get_global
    memref.memory_space_cast memref.reinterpret_cast memref.subview memref.view vector.bitcast
    vector.broadcast vector.create_mask vector.extract vector.fma vector.from_elements vector.insert
    vector.reduction vector.shape_cast vector.step llvm.add llvm.addrspacecast llvm.and llvm.ashr
    llvm.bitcast llvm.extractelement llvm.extractvalue llvm.fadd llvm.fcmp llvm.fdiv llvm.fmul
    llvm.fneg llvm.fpext llvm.fptosi llvm.fptrunc llvm.fsub llvm.getelementptr llvm.icmp
    llvm.insertelement llvm.insertvalue llvm.inttoptr llvm.lshr llvm.mlir.addressof
    llvm.mlir.constant llvm.mlir.poison llvm.mlir.undef llvm.mlir.zero llvm.mul llvm.or
    llvm.ptrtoint llvm.sdiv llvm.select llvm.sext llvm.shl llvm.sitofp llvm.srem llvm.sub llvm.trunc
    llvm.udiv llvm.uitofp llvm.urem llvm.xor llvm.zext nvvm.read.ptx.sreg.ntid.x
    nvvm.read.ptx.sreg.ntid.y nvvm.read.ptx.sreg.ntid.z"""

_MEMREF_KINDS: dict[object, str] = dict(enumerate((
    "add", "add", "and", "assign", "maximum", "maxnum", "maxsi", "maxui", "minimum", "minnum",
    "minsi", "minui", "mul", "mul", "or", "xor",
)))  # fmt: skip
_LLVM_KINDS: dict[object, str] = dict(enumerate((
    "assign", "add", "add", "and", "", "or", "xor", "maxsi", "minsi", "maxui", "minui", "add",
    "add", "maxnum", "minnum",
)))  # fmt: skip
"""A subtraction commutes with additions, so it counts as one."""

ROWS = Rows(
    effects=_EFFECTS,
    traits={
        Trait.CALLS: "func.call func.call_indirect llvm.call",
        Trait.PURE: _PURE,
        Trait.STATELESS: "arith.",
        Trait.SAME_BITS: "arith.bitcast llvm.bitcast",
        Trait.OWN_SLOT: "llvm.alloca memref.alloc memref.alloca",
        Trait.WARP_WIDE: "gpu.subgroup_id gpu.subgroup_broadcast",
    },
    operators=_OPERATORS,
    accesses={
        "memref.store affine.store affine.vector_store llvm.store llvm.intr.masked.store "
        "vector.store vector.transfer_write": Access(stored=0),
        "vector.maskedstore vector.scatter": Access(stored=-1),
        "memref.copy": Access(source=0),
        "memref.atomic_rmw": Access(stored=0, kinds=("kind", _MEMREF_KINDS)),
        "llvm.atomicrmw": Access(stored=1, kinds=("bin_op", _LLVM_KINDS)),
        "llvm.cmpxchg": Access(stored=2, operator="swap"),
        "clc.packed_atomic_add clc.bulk_reduce": Access(operator="add"),
    },
    spaces={r".*(ptr<[14]>|space<global>)": Space.GLOBAL},
    splats={"vector": "vector.broadcast"},
)
