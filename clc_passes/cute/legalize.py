"""Respells the few LLVM constructs of our lowerings that CuTe DSL's back end does not take."""

from ..ir.bindings import Operation, unwrapped
from ..ir.builder import Builder
from ..ir.llvm_enums import Ordering
from ..ir.symbols import assembly
from ..ir.traversal import attribute, descendants, replace_op

_SCOPES = {'"block"': "cta", '"device"': "gpu"}


def legalize(kernel: Operation) -> None:
    for op in descendants(kernel):
        if op.name in ("llvm.load", "llvm.store"):
            _relaxed_to_volatile(op)
        elif op.name == "llvm.fence" and (scope := str(attribute(op, "syncscope"))) in _SCOPES:
            _respell_fence(op, _SCOPES[scope])
        elif assembly(op) == "" and op.attributes["constraints"].value == "=q,0":
            _pin_by_halves(op)


def _relaxed_to_volatile(access: Operation) -> None:
    """PTX gives a volatile access the meaning of a relaxed one at system scope."""
    if getattr(attribute(access, "ordering"), "value", None) == Ordering.MONOTONIC:
        builder, alignment = Builder.before(access), attribute(access, "alignment")
        operands, types = builder.wrap(access.operands), access.results.types
        volatile = builder.op(access.name, operands, types, volatile_="unit", alignment=alignment)
        replace_op(access, unwrapped(volatile.results))


def _respell_fence(fence: Operation, scope: str) -> None:
    Builder.before(fence).op("nvvm.memory.barrier", scope=f"#nvvm.mem_scope<{scope}>")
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
