"""Finds values that an iteration computes or loads twice, as it may before CSE has run."""

import functools

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import defining_op, ops_of
from ..effects import Effect
from ..footprints import Footprints

_DEEPEST = 24


class ValueNumbering:
    def __init__(self, footprints: Footprints) -> None:
        self._footprints = footprints
        self._are_equal = functools.cache(self._compare)
        self.first_of = functools.cache(self._first_of)

    def _first_of(self, value: Value) -> Value:
        """The earliest value in the same block that is sure to equal `value`."""
        if (op := defining_op(value)) is None:
            return value
        earlier = (it for it in ops_of(op.block) if len(it.results) == 1 and it.name == op.name)
        values = (unwrapped(it.results)[0] for it in earlier)
        return next((it for it in values if self._are_equal(it, value, _DEEPEST)), value)

    def _compare(self, one: Value, other: Value, depth: int) -> bool:
        if one == other:
            return True
        first, second = defining_op(one), defining_op(other)
        if first is None or second is None or not depth or first.name != second.name:
            return False
        if (
            len(first.results) > 1
            or len(first.regions)
            or len(first.operands) != len(second.operands)
        ):
            return False
        pairs = zip(unwrapped(first.operands), unwrapped(second.operands), strict=True)
        if not all(self._are_equal(*it, depth - 1) for it in pairs):
            return False
        return _spelling(first) == _spelling(second) and self._gives_the_same(first, second)

    def _gives_the_same(self, first: Operation, second: Operation) -> bool:
        footprints = self._footprints
        if (effects := footprints.effects(first)) == Effect.READS:
            return first.block == second.block and not footprints.conflict(first, first.parent)
        return not effects and footprints.only_computes(first)


def _spelling(op: Operation) -> str:
    """The op's attributes and types as text, since the bindings hide an opaque op's properties."""
    text = op.get_asm(print_generic_op_form=True, use_local_scope=True, assume_verified=True)
    return text.partition(")")[2]
