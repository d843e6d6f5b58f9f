"""Picks out the operands of an op that reads or writes memory, using its row in the op table."""

import re

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import own_name
from .table import OP_TABLE, Access, Space

_MASK = re.compile(r"i1|\w+<.*xi1\b.*")


def _access(op: Operation) -> Access:
    return OP_TABLE.accesses.get(own_name(op)) or Access(operator="")


def stored(op: Operation) -> Value | None:
    """The value that a store or an atomic writes, or None for other ops."""
    position = _access(op).stored
    return unwrapped(op.operands)[position] if position is not None and len(op.operands) else None


def sides_of_copy(op: Operation) -> list[Value]:
    """A copy's source and destination. Empty for other ops."""
    first = _access(op).source
    return [] if first is None else unwrapped(op.operands)[first : first + 2]


def write_operator(op: Operation) -> str:
    """How a write combines its value with memory: "assign", "add" and so on. "" if unknown."""
    access = _access(op)
    if access.source is not None and "reduce" in str(unwrapped(op.operands)[0].type):
        return "add"
    if access.kinds is None:
        return access.operator
    name, operators = access.kinds
    kind = op.attributes[name]
    return operators.get(kind.value if hasattr(kind, "value") else keyword(kind), "")


def keyword(enum: object) -> str:
    """The case of an enum attribute, which prints like `#vector.kind<add>`."""
    return re.findall(r"\w+", str(enum))[-1]


def address_and_masks(op: Operation) -> tuple[list[Value], list[Value]]:
    """The address operands of a load or a store, and its mask if it has one.

    The operands after a load's mask are fill values, and are in neither list.
    """
    operands, position = unwrapped(op.operands), _access(op).stored
    if position is not None and operands:
        del operands[position]
    masks = [it for it in operands if _MASK.fullmatch(str(it.type))]
    return operands[: operands.index(masks[0])] if masks else operands, masks[:1]


def space_of(pointer: Value) -> Space | None:
    """The memory that a pointer points to, if its type says."""
    type_ = str(pointer.type)
    return next((it for pattern, it in OP_TABLE.spaces.items() if re.match(pattern, type_)), None)
