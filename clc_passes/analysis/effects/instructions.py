"""The effects of each vendor's instructions, whether written as assembly, intrinsics or ops."""

import functools
import re

from .kinds import Effect as E
from .kinds import EffectsByName

_REGISTERS = EffectsByName({
    E.NONE: "ntid nwarpid nsmid gridid warpsize",
    E.BY_THREAD: "tid laneid warpid lanemask",
    E.BY_WORKER: "smid",
    E.BY_WORKER | E.BY_THREAD: "clock clock64 globaltimer",
    E.IN_CLUSTER: "cluster is_explicit_cluster",
    E.SEES_LAUNCH: "ctaid nctaid clusterid nclusterid",
})  # fmt: skip

_NVIDIA = EffectsByName({
    E.NONE: """abs add addc addf and bf2h bfe bfi bfind bitcast bmsk bra brev brkpt breakpoint clmad
        clz cnot compare convert copysign cos createpolicy cvt cvta d2f d2i div dot dp2a dp4a ex2
        f2h f2i f2bf16 f2tf32 fabs ff2bf16x2 ff2f16x2 fma fmax fmin fns i2f isspacep lg2 log2 lop3
        mad mad24 madc max min mov mul mul24 mulhi nanosleep neg not or pmevent popc prefetch
        prefetchu prmt ptr rcp rem rsqrt sad saturate selp set setp shf shl shr sin slct sqrt sub
        subc subf szext tanh testp trap vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4
        vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 xor
        applypriority cp.async.commit cp.async.wait cp.async.bulk.commit cp.async.bulk.wait
        cp.async.bulk.prefetch cp.async.bulk.tensor.prefetch clusterlaunchcontrol.query
        fence.proxy fence.mbarrier tcgen05.fence tcgen05.mma_smem_desc mma_smem_desc""",
    E.READS: "ld ldg ldu load tex tld4 suld",
    E.WRITES: "st store red sust discard multimem.st multimem.red tensormap",
    E.READS | E.OBSERVES | E.BY_THREAD: "multimem.ld",
    E.ATOMIC: "atom atomic atomicrmw",
    E.FENCES: "fence membar memory.barrier",
    E.IN_CLUSTER: "mapa getctarank",
    E.SHARED | E.WRITES: "st.bulk",
    E.SHARED | E.ATOMIC: "mbarrier cp.async.mbarrier tcgen05",
    E.SHARED | E.WRITES | E.INITS: "mbarrier.init",
    E.SHARED | E.WRITES | E.INVALIDATES: "mbarrier.inval",
    E.SHARED | E.WRITES | E.COPIES_IN: "cp.async",
    E.SHARED | E.WRITES | E.BULK_IN: "cp.async.bulk cp.reduce.async st.async store.async red.async",
    E.WARP_SYNC: "bar.warp redux vote",
    E.WARP_SYNC | E.BY_THREAD: "shfl match elect mma movmatrix wmma.mma",
    E.WARP_SYNC | E.BY_THREAD | E.READS: "ldmatrix wmma",
    E.WARP_SYNC | E.WRITES: "stmatrix wmma.store",
    E.GROUP_SYNC | E.BY_THREAD | E.SHARED | E.READS: "wgmma",
    E.BLOCK_SYNC: "bar barrier barrier0",
    E.GROUP_ARRIVE: "bar.arrive barrier.arrive bar.cta.arrive barrier.cta.arrive",
    E.CLUSTER_ARRIVE | E.IN_CLUSTER: "barrier.cluster.arrive cluster.arrive",
    E.CLUSTER_WAIT | E.IN_CLUSTER: "barrier.cluster.wait cluster.wait",
    E.ALLOCATES | E.SHARED | E.WRITES: "tcgen05.alloc",
    E.FREES: "tcgen05.dealloc",
    E.RELINQUISHES: "tcgen05.relinquish tcgen05.relinq",
    E.SETS_REGISTERS: "setmaxnreg setmaxregister",
    E.EXITS: "exit ret",
    E.SIGNALS: "griddepcontrol.launch",
    E.AWAITS_GRID: "griddepcontrol.wait",
    E.REQUESTS | E.SHARED | E.WRITES: "clusterlaunchcontrol.try",
    E.EXTERNAL: "call",
})  # fmt: skip

# No AMD instruction has WARP_SYNC: a wave never waits for its inactive lanes.
_AMD = EffectsByName({
    E.NONE: """v cos cvt exp exp2 fdot2 fmed3 fract frexp log perm rcp rsq sdot4 sin sqrt tanh udot4
        iglp sched s.nop s.sleep s.setprio s.wait s.waitcnt s.add s.and s.lshl s.lshr s.mov s.mul
        s.or s.sub s.xor wavefrontsize workgroup.dim make.buffer""",
    E.BY_THREAD: """workitem mbcnt v.mbcnt ballot mfma smfmac wmma update.dpp readlane readfirstlane
        permlane16 permlane32 permlanex16 ds.bpermute ds.permute ds.swizzle""",
    E.BY_WORKER | E.BY_THREAD: "s.getreg s.memrealtime s.memtime s.sendmsg.rtn",
    E.SEES_LAUNCH: "workgroup.id grid.dim cluster.id dispatch implicitarg",
    E.READS: "global.load flat.load buffer.load s.load raw.buffer.load raw.ptr.buffer.load",
    E.WRITES: "global.store flat.store buffer.store raw.buffer.store raw.ptr.buffer.store",
    E.ATOMIC: "global.atomic flat.atomic buffer.atomic raw.buffer.atomic raw.ptr.buffer.atomic",
    E.FENCES: "buffer.inv buffer.wbl2",
    E.SHARED | E.ATOMIC: "ds",
    E.BLOCK_SYNC: "barrier s.barrier",
    E.GROUP_ARRIVE: "s.barrier.signal s.barrier.init s.barrier.join s.barrier.leave",
    E.EXITS: "endpgm s.endpgm",
})  # fmt: skip

_OBSERVING = re.compile(r"\.(volatile|relaxed|acquire|mmio|cv|cg)\b")
_OUT_OF_SHARED = re.compile(r"\.global\.shared|\.to\.global|\.s2g\b|tensor\.reduce")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_STATEMENT = re.compile(
    r"[\s{}]*(?P<labels>(?:[\w$%{}:]*[\w}]:(?!:)[\s{}]*)*)(?P<guard>@\s*!?\s*\S+\s+)?"
    r"(?P<opcode>[\w.:]*)(?P<operands>.*)",
    re.S,
)
_REGISTER = re.compile(r"[%$]([a-z]\w*)")
_UNIQUE_SUFFIX = re.compile(r"\$\{:uid\}|%=")
_AMD_INSTRUCTION = re.compile(r"^\s*(v|s|ds|global|flat|buffer)_", re.M)
_AMD_FIXED_REGISTER = re.compile(r"\b([sv](\d+\b|\[)|ttmp|exec|m0\b)")
_DECLARATIONS = {".reg": E.NONE, ".pragma": E.NONE, ".shared": E.SHARED, ".local": E.BY_THREAD}


def of_nvidia(name: str) -> E:
    """The effects of a PTX opcode, or of an intrinsic or an op by its name after `nvvm.`."""
    if name.startswith("read.ptx.sreg."):
        return _REGISTERS[name.removeprefix("read.ptx.sreg.")]
    effects = _NVIDIA[name]
    if E.BULK_IN in effects and _OUT_OF_SHARED.search(name):
        return E.SHARED | E.READS | E.WRITES | E.BULK_OUT
    if effects & (E.READS | E.WRITES):
        if ".shared" in name:
            effects |= E.SHARED
        if ".local" in name:
            effects |= E.BY_THREAD
        if E.READS in effects and _OBSERVING.search(name):
            effects |= E.OBSERVES | E.BY_THREAD
    return counted_barrier(None) if E.BLOCK_SYNC in effects and name.endswith(".count") else effects


def counted_barrier(number: int | None) -> E:
    """The effects of a barrier that has a thread count. `number` is its id, if that is known."""
    return E.GROUP_SYNC if number else E.GROUP_SYNC | E.SPLITS_BARRIER


def barrier_id(is_reduction: bool, operands: str) -> str:
    """The text of a PTX barrier's id. It is the first operand, after the result of a `bar.red`."""
    parts = operands.split(",")
    return "".join(parts[1:2] if is_reduction else parts[:1]).strip()


def of_amd(name: str) -> E:
    """The effects of an AMD opcode, or of an intrinsic or an op by its name after the prefix."""
    return E.UNKNOWN if "lds" in name else _AMD[name]


@functools.lru_cache(maxsize=1024)
def of_assembly(text: str) -> E:
    text = _UNIQUE_SUFFIX.sub("_", _COMMENT.sub(" ", text))
    return _of_amd_assembly(text) if _AMD_INSTRUCTION.search(text) else _of_ptx(text)


def launch_register(text: str) -> str | None:
    """The first register such as `%ctaid` through which some PTX reads the real grid."""
    found = _REGISTER.finditer(_COMMENT.sub(" ", text))
    return next((it[0] for it in found if E.SEES_LAUNCH in _REGISTERS[it[1]]), None)


def _of_ptx(text: str) -> E:
    effects, loops, reads_global = E.NONE, False, False
    declared: set[str] = set()
    labels: set[str] = set()
    targets: set[str] = set()
    for statement in filter(None, map(_STATEMENT.match, text.split(";"))):
        opcode, operands = statement["opcode"], statement["operands"]
        labels.update(re.findall(r"[\w$%]+", statement["labels"]))
        if opcode.startswith("."):
            declared.update(it.rstrip("0123456789") for it in _REGISTER.findall(operands))
            effects |= _DECLARATIONS.get("." + opcode.split(".")[1], E.UNKNOWN)
            continue
        own = of_nvidia(opcode) if opcode else E.UNKNOWN if operands.strip() else E.NONE
        # A barrier takes an id and perhaps a thread count. `bar.red` adds a result and a predicate.
        is_reduction = ".red" in opcode
        if E.BLOCK_SYNC in own and operands.count(",") > (2 if is_reduction else 0):
            number = barrier_id(is_reduction, operands)
            own = counted_barrier(int(number) if number.isdecimal() else None)
        if opcode.startswith("bra"):
            targets.add(target := operands.strip())
            loops |= target in labels
        if statement["guard"] or opcode.startswith("bra"):
            own |= E.GUARDED
        if own & (E.READS | E.WRITES) and E.SHARED not in own:
            own |= E.ANYWHERE
            reads_global |= E.READS in own
        for register in _REGISTER.findall(operands):
            if register.rstrip("0123456789") not in declared and not opcode.startswith("bra"):
                own |= _REGISTERS[register]
        effects |= own
    if loops and reads_global:
        effects |= E.SPINS
    # Values and branches that pass from one piece of assembly to another cannot be followed.
    is_closed = targets <= labels and text.count("{") == text.count("}")
    return effects if is_closed else effects | E.UNKNOWN


def _of_amd_assembly(text: str) -> E:
    effects = E.NONE
    for line in text.splitlines():
        if words := line.partition(";")[0].split(maxsplit=1):
            effects |= of_amd(words[0]) if "lds" not in line else E.UNKNOWN
            if _AMD_FIXED_REGISTER.search(line.partition(";")[0]):
                effects |= E.UNKNOWN
    if E.READS in effects:
        effects |= E.OBSERVES | E.BY_THREAD | E.ANYWHERE
        effects |= E.SPINS if "branch" in text else E.NONE
    return effects
