"""Symbolic expressions for one element of a value. Equal terms are the same object."""

from __future__ import annotations

import functools
import itertools
import math
import operator as python
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

BOOLEAN = "i1"
MAXIMA = ("maxnum", "maximum", "maxsi", "maxui")
EXTREMES = (*MAXIMA, "minnum", "minimum", "minsi", "minui")
COMMUTATIVE = ("add", "mul", "and", "or", "xor", *EXTREMES)
_INDEXED = ("state", "value", "iota")
EXPONENTIALS = ("exp", "exp2")
LESS, EQUAL, GREATER, UNORDERED = "<=>?"
"""The outcomes of a comparison. A `compare` term lists the outcomes for which it is true."""


class Axis(NamedTuple):
    """An index variable for one dimension.

    An axis that a reduction runs over has a negative number.
    """

    extent: int
    number: int


Index: TypeAlias = tuple[Axis | None, ...]
"""One axis for each dimension, or None for a dimension of size 1."""


class Term:
    """An operator with its operands. A leaf is a `constant`, a `state`, an `iota` or an opaque
    `value`.

    A *state* is one element of a loop's carried value, and *data* is any term with no state in it.
    `detail` is the number of a constant, `(track, index)` of a state, `(source, index)` of a value,
    `(kind, axes)` of a `reduce`, and `(outcomes, is_unsigned)` of a `compare`.
    """

    _known: ClassVar[weakref.WeakValueDictionary[Any, Term]] = weakref.WeakValueDictionary()
    _serials = itertools.count()

    def __init__(self, operator: str, operands: tuple[Term, ...], type_: str, detail: Any) -> None:
        self.operator, self.operands, self.type, self.detail = operator, operands, type_, detail
        self.serial = next(self._serials)
        self.has_state: bool = operator == "state" or any(it.has_state for it in operands)
        axes = frozenset[Axis]().union(*(it.axes for it in operands))
        if operator in _INDEXED:
            axes |= frozenset(filter(None, detail[1]))
        self.axes: frozenset[Axis] = axes - detail[1] if operator == "reduce" else axes

    @property
    def number(self) -> Any:
        """A constant's value, or else None."""
        return self.detail if self.operator == "constant" else None

    @property
    def is_float(self) -> bool:
        return is_float(self.type)

    @property
    def is_per_lane(self) -> bool:
        """Whether the term uses no axis of an enclosing reduction."""
        return all(it.number >= 0 for it in self.axes)

    def __repr__(self) -> str:
        if not self.operands:
            return f"{self.operator}{self.serial}" if self.number is None else str(self.number)
        return f"{self.operator}({', '.join(map(repr, self.operands))})"


def is_float(type_: str) -> bool:
    return type_.startswith(("f", "bf", "tf"))


def is_narrow(type_: str) -> bool:
    """Whether it is an integer type that may wrap around. Those of 32 bits are taken not to."""
    return type_.startswith("i") and type_[1:].isdecimal() and int(type_[1:]) < 32


def _unique(operator: str, operands: tuple[Term, ...], type_: str, detail: Any) -> Term:
    key = operator, operands, type_, repr(detail) if operator == "constant" else detail
    return Term._known.get(key) or Term._known.setdefault(
        key, Term(operator, operands, type_, detail)
    )


def constant(number: float, type_: str) -> Term:
    number = float(number) + 0.0 if is_float(type_) else int(number)
    return _unique("constant", (), type_, int(number) & 1 if type_ == BOOLEAN else number)


TRUE, FALSE = constant(1, BOOLEAN), constant(0, BOOLEAN)


def state(track: object, index: Index, type_: str) -> Term:
    return _unique("state", (), type_, (track, index))


def make(operator: str, *operands: Term, type_: str | None = None, detail: Any = None) -> Term:
    """A term, with constants folded. It has its last operand's type, unless one is given."""
    type_ = type_ or operands[-1].type
    if operator in COMMUTATIVE:
        operands = tuple(sorted(operands, key=lambda it: (it.number is not None, it.serial)))
    return _folded(operator, operands, type_, detail) or _unique(operator, operands, type_, detail)


def compare(outcomes: str, left: Term, right: Term, is_unsigned: bool = False) -> Term:
    if left.type == BOOLEAN and set(outcomes) in ({EQUAL}, {LESS, GREATER}):
        differ = make("xor", left, right)
        return negation(differ) if EQUAL in outcomes else differ
    return make("compare", left, right, type_=BOOLEAN, detail=(frozenset(outcomes), is_unsigned))


def select(condition: Term, if_true: Term, if_false: Term) -> Term:
    return make("select", condition, if_true, if_false)


def negation(condition: Term) -> Term:
    return make("xor", condition, TRUE)


def converted(term: Term, type_: str) -> Term:
    """Convert between float types, or between signed integer types."""
    if term.number is not None:
        return constant(term.number, type_)
    return term if term.type == type_ else make("convert", term, type_=type_)


def is_nan(term: Term) -> Term:
    return compare(UNORDERED, term, term)


def outcome(left: float, right: float) -> str:
    if left == right:
        return EQUAL
    if left < right:
        return LESS
    return GREATER if left > right else UNORDERED


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.inf


def _extreme(pick: Callable[..., float], keeps_nan: bool, *numbers: float) -> float:
    ordered = [it for it in numbers if not math.isnan(it)]
    return math.nan if not ordered or (keeps_nan and len(ordered) < 2) else pick(ordered)


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": python.add, "sub": python.sub, "mul": python.mul, "div": _divide, "neg": python.neg,
    "and": python.and_, "or": python.or_, "xor": python.xor, "abs": abs, "widen": float,
    "round": float, "resize": int, "maxsi": max, "minsi": min,
    "exp": lambda it: math.inf if it > 700 else math.exp(it),
    "exp2": lambda it: math.inf if it > 1000 else math.exp2(it),
    "maxnum": functools.partial(_extreme, max, False),
    "minnum": functools.partial(_extreme, min, False),
    "maximum": functools.partial(_extreme, max, True),
    "minimum": functools.partial(_extreme, min, True),
}  # fmt: skip


def _folded(operator: str, operands: tuple[Term, ...], type_: str, detail: Any) -> Term | None:
    numbers = [it.number for it in operands]
    if operator == "select":
        condition, if_true, if_false = operands
        if numbers[0] is not None or if_true is if_false:
            return if_true if numbers[0] else if_false
        if condition.operator == "xor" and condition.operands[1] is TRUE:
            return select(condition.operands[0], if_false, if_true)
    elif numbers and None not in numbers:
        if operator == "compare" and not (detail[1] and min(numbers) < 0):
            return constant(outcome(*numbers) in detail[0], BOOLEAN)
        if operator == "reduce" and detail[0] in EXTREMES:
            return operands[0]
        if operator in _ARITHMETIC and (operator != "resize" or operands[0].type != BOOLEAN):
            return constant(_ARITHMETIC[operator](*numbers), type_)
    elif type_ == BOOLEAN and operator in ("and", "or", "xor") and numbers[1] is not None:
        if operator != "xor" or not numbers[1]:
            return operands[0] if numbers[1] == (operator == "and") else operands[1]
        if operands[0].operator == "xor" and operands[0].operands[1] is TRUE:
            return operands[0].operands[0]
    elif (
        operator in _NEUTRAL and numbers[1] == _NEUTRAL[operator] and operands[0].type == type_
    ) or (operator in (*EXTREMES, "and", "or") and operands[0] is operands[1]):
        return operands[0]
    return None


def subterms(*roots: Term, within: Callable[[Term], bool] = lambda _: True) -> Iterator[Term]:
    """Each term once, parents first. The walk enters only those for which `within` holds."""
    pending, seen = list(reversed(roots)), set[Term]()
    while pending:
        if (term := pending.pop()) not in seen:
            seen.add(term)
            yield term
            pending += reversed(term.operands) if within(term) else ()


def stateful(*roots: Term) -> list[Term]:
    """The subterms that depend on a carried value."""
    return [it for it in subterms(*roots, within=lambda it: it.has_state) if it.has_state]


def states(*roots: Term) -> list[Term]:
    return [it for it in stateful(*roots) if it.operator == "state"]


def rewrite(
    term: Term,
    known: Mapping[Term, Term] | None = None,
    rule: Callable[[Term], Term] = lambda it: it,
) -> Term:
    """Replace the `known` terms, and apply `rule` to each other one after its operands."""
    done = dict(known or {})

    def visit(old: Term) -> Term:
        if old not in done:
            operands = tuple(map(visit, old.operands))
            is_same = operands == old.operands
            new = (
                old if is_same else make(old.operator, *operands, type_=old.type, detail=old.detail)
            )
            done[old] = rule(new)
        return done[old]

    return visit(term)


def renamed(term: Term, old: Axis, new: Axis) -> Term:
    """The same expression, for the element at `new` along an axis."""

    @functools.cache
    def visit(part: Term) -> Term:
        if old not in part.axes:
            return part
        detail = part.detail
        if part.operator in _INDEXED:
            detail = detail[0], tuple(new if it == old else it for it in detail[1])
        return make(part.operator, *map(visit, part.operands), type_=part.type, detail=detail)

    is_captured = any(
        it.operator == "reduce" and new in it.detail[1] and old in it.axes for it in subterms(term)
    )
    return term if is_captured else visit(term)


def absorb(term: Term) -> Term:
    """A rule for `rewrite` that folds zeros, infinities and NaNs. Other values count as finite.

    An unknown scale counts as positive, so an infinity keeps its sign.
    """
    operator, operands = term.operator, term.operands
    special = [it for it in operands if it.number is not None]
    if not special or operator == "select":
        return term
    fixed, other = special[-1], operands[0] if operands[0] is not special[-1] else operands[-1]
    number, is_left = fixed.number, fixed is operands[0]
    if operator == "reduce":
        return fixed if term.detail[0] == "add" and not (math.isfinite(number) and number) else term
    if math.isnan(number) and operator in ("add", "sub", "mul", "div", "maximum", "minimum"):
        return fixed
    if math.isnan(number) and operator in ("maxnum", "minnum"):
        return other
    if operator in ("add", "sub") and math.isinf(number):
        return fixed if operator == "add" or is_left else make("neg", fixed)
    if operator in ("add", "sub", "xor", "or") and number == 0:
        return make("neg", other) if operator == "sub" and is_left else other
    is_factor = operator == "mul" or (operator == "div" and is_left)
    if is_factor and (number == 0 or math.isinf(number)):
        return fixed
    if operator in EXTREMES and number == (-math.inf if operator in MAXIMA else math.inf):
        return other
    return term
