"""An op's effects, from its row in the table, its attributes and its assembly."""

import functools
import re

from ...dialect.verifier import OPS
from ...ir.bindings import Operation, unwrapped
from ...ir.symbols import Callees, assembly, intrinsic, referenced_symbol
from ...ir.traversal import attribute, attributes_of, constant, own_name
from ..grid_ids import GridId, grid_id
from .instructions import counted_barrier, of_amd, of_assembly, of_nvidia
from .kinds import Effect as E
from .kinds import EffectsByName
from .table import OP_TABLE, Trait
from .upstream import ROWS

OP_TABLE.add(ROWS)
CALLS = OP_TABLE.calls

_INTRINSICS = EffectsByName({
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
_BULK_LOAD = re.compile(r"tma_load|bulk_copy_(g2s|s2s)")


def effects_of(op: Operation, callees: Callees | None = None) -> E:
    """The effects of the op alone, without its regions or the body of a function in `callees`."""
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
    if name == "gpu.barrier":
        return _of_gpu_barrier(op)
    effects = _by_name(name)
    if name.startswith("nvvm.barrier") and E.BLOCK_SYNC in effects and _has_thread_count(op):
        return counted_barrier(constant(unwrapped(op.operands)[0]))
    if E.READS in effects and E.OBSERVES not in effects:
        return effects | _by_qualifiers(op)
    return effects


def _by_name(name: str) -> E:
    dialect, _, rest = name.partition(".")
    if dialect == "nvvm":
        return of_nvidia(rest)
    if dialect in ("rocdl", "amdgcn"):
        return of_amd(rest)
    is_intrinsic = rest.startswith("intr.")
    return _INTRINSICS[rest.removeprefix("intr.")] if is_intrinsic else OP_TABLE.effects[name]


def _of_call(op: Operation, callees: Callees | None) -> E:
    if name := intrinsic(op):
        if found := grid_id(op):
            return _of_grid_read(found)
        return _by_name(name) if name.startswith(("nvvm.", "amdgcn.")) else _INTRINSICS[name]
    symbol = referenced_symbol(op) or ""
    if callees and callees[symbol] is not None:
        return E.NONE
    if _GRID_FUNCTION.match(symbol):
        return E.SEES_LAUNCH
    if not _HARMLESS_FUNCTION.match(symbol):
        return E.EXTERNAL
    if symbol == "malloc":
        return E.BY_THREAD
    # Some functions give a second result through a pointer, as `sincos` does.
    writes = "printf" not in symbol and any("ptr" in str(it.type) for it in unwrapped(op.operands))
    return E.WRITES if writes else E.NONE


def _of_grid_read(found: GridId) -> E:
    """The lowering rewrites these reads to give the tile's index, so most have no effect."""
    if found.meaning in ("cluster", "clusters"):
        return E.IN_CLUSTER
    return E.BY_THREAD if found.meaning == "global_thread" else E.NONE


def _of_gpu_barrier(op: Operation) -> E:
    """After MLIR 22, `gpu.barrier` may be a named barrier or have a scope other than the block."""
    scope = attribute(op, "scope")
    is_whole_block = not len(op.operands) and (scope is None or "workgroup" in str(scope))
    return E.BLOCK_SYNC if is_whole_block else E.UNKNOWN


def _has_predicate(op: Operation) -> bool:
    return op.name == "nvvm.inline_ptx" and list(op.attributes["operandSegmentSizes"])[-1] > 0


def _has_thread_count(op: Operation) -> bool:
    groups = attribute(op, "operandSegmentSizes")
    if groups is not None:
        return bool(groups[1])
    return len(op.operands) > 1 + len(op.results)


def _by_qualifiers(op: Operation) -> E:
    """The effects that a read's attributes add, such as `volatile`."""
    hidden = OP_TABLE.qualifiers.get(own_name(op), ())
    found = attributes_of(op) | {it: op.attributes[it] for it in hidden if it in op.attributes}
    stated = [f"{name}={value}".lower() for name, value in found.items()]
    if op.name in OP_TABLE.typed_qualifiers and len(op.operands):
        stated.append(str(unwrapped(op.operands)[0].type))
    effects = E.BULK_IN if any(map(_BULK_LOAD.search, stated)) else E.NONE
    if any(map(_OBSERVING.search, stated)):
        effects |= E.OBSERVES if OP_TABLE.has(op, Trait.OF_PROGRAM) else E.OBSERVES | E.BY_THREAD
    return effects


def only_picks_cache(op: Operation) -> bool:
    """Whether a read is marked `OBSERVES` only for its cache modifier, and is not volatile."""
    names = OP_TABLE.qualifiers.get(own_name(op), ())
    return bool(names) and all(str(attribute(op, it)) != "true" for it in names)
