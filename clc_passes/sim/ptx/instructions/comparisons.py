"""Comparisons and selections."""

from ...native.code import Value, joined
from ...native.formats import encoded
from ..operands import Operand
from ..step import Step
from ..syntax import PRED, Type
from .floats import read_lanes
from .registry import translates

_ORDERS = ("lt", "le", "gt", "ge")
_UNSIGNED = {"eq": "eq", "ne": "ne", "lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"}
_OF_FLOATS = {
    **{name: f"o{name}" for name in ("eq", "ne", *_ORDERS)},
    **{f"{name}u": f"u{name}" for name in ("eq", "ne", *_ORDERS)},
    "num": "ord",
    "nan": "uno",
}


def _compare(s: Step, type_: Type, a: Operand, b: Operand) -> list[Value]:
    """Compare two operands. A packed type gives one answer for each element."""
    if type_.is_float:
        predicate, flushes = _OF_FLOATS[s.need(*_OF_FLOATS)], s.take("ftz")
        left, right = (read_lanes(s, it, type_, flushes) for it in (a, b))
        return [x.compare(predicate, y) for x, y in zip(left, right, strict=True)]
    name = s.need(*_UNSIGNED, *_ORDERS)
    predicate = _UNSIGNED.get(name) or "us"[type_.is_signed] + name
    return [s.read(a, type_).compare(predicate, s.read(b, type_))]


@translates("setp")
def set_predicate(s: Step) -> None:
    combine, type_ = s.take("and", "or", "xor"), s.take_type()
    d, a, b, *more = s.operands(4 if combine else 3)
    answers = _compare(s, type_, a, b)
    answers = [*answers, ~answers[0]][:2]
    if combine:
        other = s.read(more[0], PRED)
        answers = [it.binary(combine, other) for it in answers]
    for result, answer in zip(s.pair(d), answers, strict=True):
        s.write(result, answer)


@translates("set")
def set_value(s: Step) -> None:
    combine, result, type_ = s.take("and", "or", "xor"), s.take_type(), s.take_type()
    d, a, b, *more = s.operands(4 if combine else 3)
    answers = _compare(s, type_, a, b)
    if combine:
        answers = [it.binary(combine, s.read(more[0], PRED)) for it in answers]
    width = max(result.width // len(answers), 8)
    true = s.constant(-1, f"i{width}")
    if result.is_float:
        true = encoded(s.constant(1.0, "f64"), result.element, width)
    s.write(d, joined([it.select(true, 0) for it in answers]))


@translates("selp")
def select(s: Step) -> None:
    type_, (d, a, b, condition) = s.take_type(), s.operands(4)
    s.write(d, s.read(condition, PRED).select(s.read(a, type_), s.read(b, type_)))


@translates("slct")
def select_by_sign(s: Step) -> None:
    type_, tested, (d, a, b, c) = s.take_type(), s.take_type("s32", "f32"), s.operands(4)
    if tested.is_float:
        is_first = read_lanes(s, c, tested, s.take("ftz"))[0].compare("oge", 0.0)
    else:
        is_first = s.read(c, tested).compare("sge", 0)
    s.write(d, is_first.select(s.read(a, type_), s.read(b, type_)))
