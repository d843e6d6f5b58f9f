"""Lowers each helper op to what its chip has."""

from ..dialect import addresses, helper_ops
from ..errors import OpError
from ..hardware.targets import Target
from ..ir.asm import Asm
from ..ir.bindings import Operation
from ..ir.builder import Builder, Expr, Exprs
from ..ir.llvm_enums import AtomicOp, Ordering
from ..ir.traversal import ancestors, attribute
from .machines import make_machine, rocdl
from .machines.base import Machine

_WORD_BYTES = 4
# Without these promises LLVM takes a compare-and-swap loop on several chips that have the add.
_AMD_ATOMIC_PROMISES = ("rocdl.no_fine_grained_memory", "rocdl.ignore_denormal_mode")

# Upstream's op is pure, which would merge the reads at the start and the end of a tile.
_SM_ID = Asm("mov.u32 $id, %smid;", outputs={"id": "i32"})


def _cvta_shared(op: Operation, builder: Builder, target: Target) -> Exprs:
    shared = builder.expr("llvm.addrspacecast", builder.wrap(op.operands), "!llvm.ptr<3>")
    return [builder.expr("llvm.ptrtoint", [shared], "i64")]


def _require_bulk(op: Operation, target: Target) -> None:
    if not target.has_clusters:
        raise OpError(
            op,
            f"needs sm_90 or later, and the target is {target.name}",
            "use 'clc.packed_atomic_add', which every chip has",
        )


def _bulk_reduce(op: Operation, builder: Builder, target: Target) -> Exprs:
    _require_bulk(op, target)
    kind = op.attributes["kind"].value
    suffix = helper_ops.BULK_REDUCTIONS[kind][str(op.attributes["type"])]
    destination, source, size = builder.wrap(op.operands)
    for pointer in (destination, source):
        _align_global(pointer)
    Asm(
        f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{kind}.{suffix} "
        "[$to], [$from], $size;",
        {"to": "!llvm.ptr<1>", "from": "!llvm.ptr<3>", "size": "i32"},
    ).emit(builder, destination, source, size)
    return []


def _align_global(pointer: Expr) -> None:
    """A global that states no alignment would get only that of its element."""
    variable = addresses.global_at(addresses.origin(pointer.value).base)
    if variable is not None and attribute(variable, "alignment") is None:
        variable.attributes["alignment"] = pointer.builder.attribute(str(helper_ops.BULK_ALIGNMENT))


def _bulk_commit(op: Operation, builder: Builder, target: Target) -> Exprs:
    _require_bulk(op, target)
    builder.op("nvvm.cp.async.bulk.commit.group")
    return []


def _bulk_wait(op: Operation, builder: Builder, target: Target) -> Exprs:
    _require_bulk(op, target)
    pending = attribute(op, "pending")
    group = "0 : i32" if pending is None else pending
    builder.op("nvvm.cp.async.bulk.wait_group", group=group, read=attribute(op, "read"))
    return []


def _packed_atomic_add(op: Operation, builder: Builder, target: Target) -> Exprs:
    address, values = builder.wrap(op.operands)
    element = str(values.type.element_type)
    count = helper_ops.PACKED_BYTES[str(values.type)] // _WORD_BYTES
    _align_global(address)
    if target.has_vector_atomics or (count == 1 and _has_red(target, element)):
        _red(address, values, element, count)
        return []
    words = builder.expr("llvm.bitcast", [values], f"vector<{count}xi32>")
    for index in range(count):
        bits = builder.expr("llvm.extractelement", [words, builder.const(index)], "i32")
        word = builder.expr(
            "llvm.bitcast", [bits], "f32" if element == "f32" else f"vector<2x{element}>"
        )
        place = builder.offset(address, index * _WORD_BYTES)
        if _has_red(target, element):
            _red(place, word, element, 1)
        else:
            _atomic_add(place, word, _machine(op, builder, target))
    return []


def _has_red(target: Target, element: str) -> bool:
    return target.vendor == "nvidia" and (element != "bf16" or target.has_vector_atomics)


def _red(address: Expr, values: Expr, element: str, words: int) -> None:
    """Emit `red` as assembly, since LLVM turns a vector `atomicrmw` into a compare-and-swap
    loop."""
    length = "" if words == 1 else f".v{words}"
    suffix = f"{length}.f32" if element == "f32" else f".noftz{length}.{element}x2"
    Asm(
        f"red.global.add{suffix} [$address], $values;",
        {"address": "!llvm.ptr<1>", "values": str(values.type)},
    ).emit(address.builder, address, values)


def _atomic_add(address: Expr, word: Expr, machine: Machine) -> None:
    builder = address.builder
    builder.op(
        "llvm.atomicrmw",
        [address, word],
        [word.type],
        bin_op=str(AtomicOp.FADD),
        ordering=str(Ordering.MONOTONIC),
        syncscope=builder.string(machine.device_scope),
        alignment=str(_WORD_BYTES),
        extra=dict.fromkeys(_AMD_ATOMIC_PROMISES * (machine.target.vendor == "amd"), "unit"),
    )


def _realtime(op: Operation, builder: Builder, target: Target) -> Exprs:
    if target.vendor == "amd":
        return [rocdl.realtime(builder)]
    return [builder.expr("nvvm.read.ptx.sreg.globaltimer", [], "i64")]


def _sm_id(op: Operation, builder: Builder, target: Target) -> Exprs:
    return [rocdl.sm_id(builder, target)] if target.vendor == "amd" else _SM_ID.emit(builder)


def _machine(op: Operation, builder: Builder, target: Target) -> Machine:
    """The machine of the function around `op`, set to build where `builder` does."""
    function = next((it for it in ancestors(op) if "function_type" in it.attributes), None)
    if function is None:
        raise OpError(op, "is in no function", "move it into a kernel")
    machine = make_machine(function, target)
    machine.builder = builder
    return machine


def _num_threads(op: Operation, builder: Builder, target: Target) -> Exprs:
    return [_machine(op, builder, target).thread_count()]


def _num_warps(op: Operation, builder: Builder, target: Target) -> Exprs:
    return [_machine(op, builder, target).warp_count()]


LOWERINGS = {
    helper_ops.CVTA_SHARED.name: _cvta_shared,
    helper_ops.BULK_REDUCE.name: _bulk_reduce,
    helper_ops.BULK_COMMIT.name: _bulk_commit,
    helper_ops.BULK_WAIT.name: _bulk_wait,
    helper_ops.PACKED_ATOMIC_ADD.name: _packed_atomic_add,
    helper_ops.REALTIME.name: _realtime,
    helper_ops.SM_ID.name: _sm_id,
    helper_ops.NUM_THREADS.name: _num_threads,
    helper_ops.NUM_WARPS.name: _num_warps,
}
