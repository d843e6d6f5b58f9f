"""Respells the few constructs of the lowering that some of NVIDIA's back ends do not take."""

import enum

from ..hardware.targets import Target
from ..ir.bindings import UPSTREAM, Operation, bindings_of, unwrapped
from ..ir.builder import Builder
from ..ir.llvm_enums import Ordering
from ..ir.symbols import assembly
from ..ir.traversal import attribute, descendants, replace_op

_SCOPES = {'"block"': "cta", '"device"': "gpu"}


class Lack(enum.Flag):
    """What a back end cannot take. LLVM's own takes all of these, and libNVVM none."""

    NONE = 0
    ATOMIC_ACCESSES = enum.auto()
    """`llvm.load` and `llvm.store` with an ordering."""
    FENCES = enum.auto()
    """`llvm.fence`."""
    WIDE_ASSEMBLY = enum.auto()
    """An `i128` operand of inline assembly."""
    ALL = ATOMIC_ACCESSES | FENCES | WIDE_ASSEMBLY


def assumed_lacks(op: Operation) -> Lack:
    """For a pass, which has no front end to ask. A vendored MLIR may have any back end."""
    return Lack.NONE if bindings_of(op) == UPSTREAM else Lack.ALL


def respell(kernel: Operation, lacks: Lack, target: Target) -> None:
    for op in descendants(kernel) if lacks and target.vendor == "nvidia" else ():
        if op.name in ("llvm.load", "llvm.store"):
            if Lack.ATOMIC_ACCESSES in lacks:
                _relaxed_to_volatile(op)
        elif op.name == "llvm.fence" and (scope := str(attribute(op, "syncscope"))) in _SCOPES:
            if Lack.FENCES in lacks:
                _respell_fence(op, _SCOPES[scope])
        elif Lack.WIDE_ASSEMBLY in lacks and _is_wide_pin(op):
            _pin_by_halves(op)


def _is_wide_pin(op: Operation) -> bool:
    return assembly(op) == "" and str(attribute(op, "constraints")) == '"=q,0"'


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
