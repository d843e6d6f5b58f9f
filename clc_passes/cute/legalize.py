"""Respells the few LLVM constructs of our lowerings that CuTe DSL's back end does not take."""

from ..ir.bindings import Operation
from ..ir.builder import Builder
from ..ir.llvm_enums import Ordering
from ..ir.symbols import assembly
from ..ir.traversal import attribute, descendants, replace_op


def legalize(kernel: Operation) -> None:
    for op in descendants(kernel):
        if op.name == "llvm.store":
            _relaxed_to_volatile(op)
        elif op.name == "llvm.fence" and str(attribute(op, "syncscope")) == '"block"':
            Builder.before(op).op("nvvm.memory.barrier", scope="#nvvm.mem_scope<cta>")
            op.erase()
        elif assembly(op) == "" and op.attributes["constraints"].value == "=q,0":
            _pin_by_halves(op)


def _relaxed_to_volatile(store: Operation) -> None:
    """PTX gives a volatile store the meaning of a relaxed one at system scope."""
    if getattr(attribute(store, "ordering"), "value", None) == Ordering.MONOTONIC:
        builder = Builder.before(store)
        alignment = attribute(store, "alignment")
        builder.op(store.name, builder.wrap(store.operands), volatile_="unit", alignment=alignment)
        store.erase()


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
