"""Respells the constructs of the lowering that some of NVIDIA's back ends do not take."""

import enum
import re

from ..hardware.targets import Target
from ..ir.asm import Asm
from ..ir.bindings import UPSTREAM, Operation, bindings_of, unwrapped
from ..ir.builder import Builder
from ..ir.llvm_enums import Ordering
from ..ir.symbols import assembly
from ..ir.traversal import attribute, descendants, replace_op


class Lack(enum.Flag):
    """What a back end cannot take. Each has another spelling that gives as good an instruction."""

    NONE = 0
    ATOMIC_ACCESSES = enum.auto()
    """`llvm.load` and `llvm.store` with an ordering."""
    FENCES = enum.auto()
    """`llvm.fence`."""
    WIDE_ASSEMBLY = enum.auto()
    """An `i128` operand of inline assembly."""
    MBARRIER_SCOPES = enum.auto()
    """The nvvm ops that arrive at or wait on an mbarrier with a scope, and the proxy fences."""
    RARE_INTRINSICS = enum.auto()
    """The intrinsics for `%gridid`, clocks, clusters, dependent launch, `fma` and mbarrier
    set-up."""
    CLC_OPS = enum.auto()
    """The nvvm ops of Cluster Launch Control."""
    ALL = ATOMIC_ACCESSES | FENCES | WIDE_ASSEMBLY | MBARRIER_SCOPES | RARE_INTRINSICS | CLC_OPS


_SCOPES = {'"block"': "cta", '"device"': "gpu"}
_LOCAL, _REMOTE = "!llvm.ptr<3>", "!llvm.ptr<7>"
_SYNC_RESTRICT = {
    "release": "fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster;",
    "acquire": "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster;",
}
# The text, the ordering of an op that is not relaxed, and the types after the barrier's.
_MBARRIERS = {
    "nvvm.mbarrier.arrive": ("mbarrier.arrive.{} _, [$barrier];", "release", []),
    "nvvm.mbarrier.arrive.expect_tx": (
        "mbarrier.arrive.expect_tx.{} _, [$barrier], $value;", "release", ["i32"],
    ),
    "nvvm.mbarrier.complete_tx": (
        "mbarrier.complete_tx.{} [$barrier], $value;", "relaxed", ["i32"],
    ),
    "nvvm.mbarrier.try_wait": (
        "mbarrier.try_wait.parity.{} $done, [$barrier], $value;", "acquire", ["i32", "i1"],
    ),
}  # fmt: skip
_REGISTER = "nvvm.read.ptx.sreg."
_RARE_REGISTER = re.compile(r"gridid|nsmid|clock(64)?|globaltimer|cluster\.n?cta(rank|id\.[xyz])")


def assumed_lacks(op: Operation) -> Lack:
    """Guess what the back end lacks, for a pass, which has no front end to ask.

    A vendored MLIR may have any back end, but one that compiles for Blackwell has CLC's intrinsics.
    """
    return Lack.NONE if bindings_of(op) == UPSTREAM else ~Lack.CLC_OPS


def respell(root: Operation, lacks: Lack, target: Target) -> None:
    """Respell each construct that the back end lacks, in the kernel's own code too."""
    if not target.has_clusters:
        lacks &= ~Lack.MBARRIER_SCOPES
    for op in descendants(root) if lacks and target.vendor == "nvidia" else ():
        if op.name in ("llvm.load", "llvm.store"):
            if Lack.ATOMIC_ACCESSES in lacks:
                _relaxed_to_volatile(op)
        elif op.name == "llvm.fence" and (scope := str(attribute(op, "syncscope"))) in _SCOPES:
            if Lack.FENCES in lacks:
                _respell_fence(op, _SCOPES[scope], lacks)
        elif op.name.startswith("nvvm.clusterlaunchcontrol."):
            if Lack.CLC_OPS in lacks:
                _respell_clc(op)
        elif op.name.startswith(("nvvm.", "llvm.intr.")) and (ptx := _as_assembly(op, lacks)):
            builder, types = Builder.before(op), op.results.types
            results = ptx.emit(builder, *builder.wrap(op.operands))
            replace_op(op, [it.to(own).value for it, own in zip(results, types, strict=True)])
        elif Lack.WIDE_ASSEMBLY in lacks and _is_wide_pin(op):
            _pin_by_halves(op)


def _as_assembly(op: Operation, lacks: Lack) -> Asm | None:
    scoped = _scoped(op) if Lack.MBARRIER_SCOPES in lacks else None
    return scoped or (_rare(op) if Lack.RARE_INTRINSICS in lacks else None)


def _scoped(op: Operation) -> Asm | None:
    if op.name == "nvvm.fence.mbarrier.init":
        return Asm("fence.mbarrier_init.release.cluster;")
    if op.name == "nvvm.fence.proxy":
        is_ours = (_case(op, "kind"), _case(op, "space")) == ("async.shared", "cta")
        return Asm("fence.proxy.async.shared::cta;") if is_ours else None
    if op.name == "nvvm.fence.proxy.sync_restrict":
        return Asm(_SYNC_RESTRICT[_case(op, "order")])
    if op.name not in _MBARRIERS:
        return None
    text, ordering, wanted = _MBARRIERS[op.name]
    pointer, *others = _types(op)
    if pointer not in (_LOCAL, _REMOTE) or others != wanted:
        return None
    if getattr(attribute(op, "relaxed"), "value", False):
        ordering = "relaxed"
    space = "cluster" if pointer == _REMOTE else "cta"
    return Asm(
        text.format(f"{ordering}.{_case(op, 'scope') or 'cta'}.shared::{space}.b64"),
        dict(zip(("barrier", "value"), (pointer, *others), strict=False)),
        {"done": "i1"} if len(op.results) else {},
    )


def _rare(op: Operation) -> Asm | None:
    if _RARE_REGISTER.fullmatch(name := op.name.removeprefix(_REGISTER)):
        bits = 64 if name in ("gridid", "clock64", "globaltimer") else 32
        text = f"mov.u{bits} $value, %{name.replace('cluster.', 'cluster_')};"
        return Asm(text, {}, {"value": f"i{bits}"}, pure=name.startswith(("cluster", "grid")))
    if (op.name, _types(op)) == ("llvm.intr.fma", ["f32"] * 4):
        inputs = dict.fromkeys("abc", "f32")
        return Asm("fma.rn.f32 $sum, $a, $b, $c;", inputs, {"sum": "f32"}, pure=True)
    if op.name == "nvvm.griddepcontrol":
        return Asm(f"griddepcontrol.{_case(op, 'kind')};")
    if (op.name, _types(op)) == ("nvvm.mbarrier.init", [_LOCAL, "i32"]):
        inputs = {"barrier": _LOCAL, "count": "i32"}
        return Asm("mbarrier.init.shared.b64 [$barrier], $count;", inputs)
    if (op.name, _types(op)) == ("nvvm.mbarrier.inval", [_LOCAL]):
        return Asm("mbarrier.inval.shared.b64 [$barrier];", {"barrier": _LOCAL})
    if (op.name, _types(op)) == ("nvvm.mapa", [_LOCAL, "i32", _REMOTE]):
        text = "mapa.shared::cluster.u32 $remote, $own, $rank;"
        return Asm(text, {"own": _LOCAL, "rank": "i32"}, {"remote": _REMOTE}, pure=True)
    return None


def _respell_clc(op: Operation) -> None:
    builder = Builder.before(op)
    operands = builder.wrap(op.operands)
    if len(op.results):
        (response,) = operands
        query = _case(op, "query_type").replace("cta_id_", "ctaid::")
        kind = "pred" if query == "is_canceled" else "b32"
        text = (
            "{ .reg .b128 response; mov.b128 response, {$low, $high}; "
            f"clusterlaunchcontrol.query_cancel.{query}.{kind}.b128 $answer, response; }}"
        )
        ptx = Asm(text, {"low": "i64", "high": "i64"}, {"answer": _types(op)[-1]})
        replace_op(op, [ptx.emit(builder, response.to("i64"), (response >> 64).to("i64"))[0].value])
    elif _types(op) == [_LOCAL, _LOCAL]:
        multicast = ".multicast::cluster::all" if "multicast" in op.attributes else ""
        text = "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
        inputs = {"slot": _LOCAL, "barrier": _LOCAL}
        Asm(f"{text}{multicast}.b128 [$slot], [$barrier];", inputs).emit(builder, *operands)
        op.erase()


def _types(op: Operation) -> list[str]:
    return [str(it.type) for it in (*unwrapped(op.operands), *unwrapped(op.results))]


def _case(op: Operation, name: str) -> str:
    """The case of an enum attribute, such as `#nvvm.mem_scope<cta>` or `#nvvm<x wait>`."""
    found = attribute(op, name)
    return "" if found is None else re.findall(r"[\w.]+", str(found))[-1]


def _is_wide_pin(op: Operation) -> bool:
    return assembly(op) == "" and str(attribute(op, "constraints")) == '"=q,0"'


def _relaxed_to_volatile(access: Operation) -> None:
    """PTX gives a volatile access the meaning of a relaxed one at system scope."""
    if getattr(attribute(access, "ordering"), "value", None) == Ordering.MONOTONIC:
        builder, alignment = Builder.before(access), attribute(access, "alignment")
        operands, types = builder.wrap(access.operands), access.results.types
        volatile = builder.op(access.name, operands, types, volatile_="unit", alignment=alignment)
        replace_op(access, unwrapped(volatile.results))


def _respell_fence(fence: Operation, scope: str, lacks: Lack) -> None:
    builder = Builder.before(fence)
    if Lack.RARE_INTRINSICS in lacks:
        Asm(f"membar.{'gl' if scope == 'gpu' else scope};").emit(builder)
    else:
        builder.op("nvvm.memory.barrier", scope=f"#nvvm.mem_scope<{scope}>")
    fence.erase()


def _pin_by_halves(pin: Operation) -> None:
    """Inline assembly cannot have an i128 operand."""
    builder = Builder.before(pin)
    (whole,) = builder.wrap(pin.operands)
    empty = {"asm_string": builder.string(""), "constraints": builder.string("=l,0")}
    low, high = (
        builder.expr(pin.name, [half.to("i64")], "i64", **empty).to("i128")
        for half in (whole, whole >> 64)
    )
    replace_op(pin, [(low | high << 64).value])
