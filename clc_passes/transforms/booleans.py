"""Loads and stores of `i1`, on which the bindings' memref conversion aborts."""

from ..errors import OpError
from ..ir.bindings import Operation
from ..ir.builder import Builder, Expr
from ..ir.traversal import descendants, replace_op

_MEMREF_OPERAND = {"memref.load": 0, "memref.store": 1}


def widen_boolean_accesses(device: Operation) -> None:
    """An i1 takes a byte in memory, as NumPy's and torch's bools do, so access it as that."""
    for op in descendants(device):
        if op.name in _MEMREF_OPERAND:
            element = op.operands[_MEMREF_OPERAND[op.name]].type.element_type
            if str(element) == "i1":
                _widen(op)
            elif getattr(element, "width", 8) < 8:
                raise OpError(op, f"cannot access {element} elements", "pack them into i8 yourself")


def _widen(op: Operation) -> None:
    builder = Builder.before(op)
    operands, position = builder.wrap(op.operands), _MEMREF_OPERAND[op.name]
    access = [_as_bytes(operands[position]), *operands[position + 1 :]]
    if op.name == "memref.load":
        replace_op(op, [builder.expr(op.name, access, "i8").ne(0).value])
    else:
        builder.op(op.name, [operands[0].to("i8"), *access])
        op.erase()


def _as_bytes(memref: Expr) -> Expr:
    """Both types have the same descriptor, so the cast vanishes in the conversion."""
    builder, old = memref.builder, memref.type
    with builder.location:
        new = builder.ir.MemRefType.get(old.shape, builder.type("i8"), old.layout, old.memory_space)
    return builder.expr("builtin.unrealized_conversion_cast", [memref], new)
