"""Keeps a cut loop's divisions as cheap as the whole loop's.

LLVM drops the sign's handling from `(index * 32 + lane) % 16` where the loop's bounds show that the
dividend is not negative. A piece's bounds do not show that, so it is proved here from the tile's.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

from ...analysis.effects import OP_TABLE
from ...analysis.reductions.carried import element_type
from ...analysis.reductions.lifting import number_in
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import defining_op, descendants, own_name
from .editing import named_like

_UNSIGNED = {"arith.divsi": "arith.divui", "arith.remsi": "arith.remui"}
_BITS = {"i32": 32, "i64": 64}
_DEEPEST = 24
# Each has its extremes where its operands have theirs.
_MONOTONIC: dict[str | None, Callable[..., int]] = {
    "add": int.__add__, "sub": int.__sub__, "mul": int.__mul__, "minsi": min, "maxsi": max,
    "broadcast": int, "reshape": int,
}  # fmt: skip


class _Interval(NamedTuple):
    least: int
    most: int


def make_divisions_unsigned(loop: Operation, first: Value, last: Value) -> None:
    """`first` and `last` are the bounds that the loop had before it was cut."""
    index = unwrapped(loop.regions[0].blocks[0].arguments)[0]

    @functools.cache
    def interval(value: Value, depth: int = 0) -> _Interval:
        half = 2 ** (_BITS.get(element_type(value), 128) - 1)
        found = None
        if element_type(value) in _BITS and depth < _DEEPEST:
            if value == index:
                found = _Interval(interval(first).least, interval(last).most - 1)
            elif op := defining_op(value):
                found = _result_of(op, lambda it: interval(it, depth + 1))
        fits = found is not None and -half <= found.least <= found.most < half
        return found if found and fits else _Interval(-half, half - 1)

    for op in descendants(loop) if "unsignedCmp" not in loop.attributes else ():
        if name := _UNSIGNED.get(own_name(op)):
            dividend, divisor = map(interval, unwrapped(op.operands))
            if dividend.least >= 0 and divisor.least > 0:
                builder, (result,) = Builder.before(op), unwrapped(op.results)
                new = builder.expr(named_like(op, name), builder.wrap(op.operands), result.type)
                result.replace_all_uses_with(new.value)


def _result_of(op: Operation, interval: Callable[[Value], _Interval]) -> _Interval | None:
    """As if integers did not wrap around."""
    operator, name, operands = OP_TABLE.operator(op), own_name(op), unwrapped(op.operands)
    if operator == "constant":
        number = number_in(op.attributes["value"])
        return _Interval(number, number) if isinstance(number, int) else None
    if operator == "iota" and "end" in op.attributes:
        return _Interval(op.attributes["start"].value, op.attributes["end"].value - 1)
    if name == "arith.extsi":
        return interval(operands[0])
    if name == "arith.divsi":
        (least, most), divisor = map(interval, operands)
        if divisor.least <= 0:
            return None
        return _Interval(-(max(-least, 0) // divisor.least), max(most, 0) // divisor.least)
    if operator not in _MONOTONIC:
        return None
    corners = [_MONOTONIC[operator](*it) for it in itertools.product(*map(interval, operands))]
    return _Interval(min(corners), max(corners))
