"""The algebra of online softmax: *payloads* are rescaled as their *key*, a running maximum, rises.

With key `k`, payload `t` and a scale `c`, the proof shows that an iteration adds only data to `t *
exp(c * k)`. That product is then a plain sum, so two pieces join as `t1 * exp(c * (k1 - k)) + t2 *
exp(c * (k2 - k))`. Each exponent must also be bounded, or a piece with a lower key could overflow
where the whole loop does not.

This algebra needs a finite key. `empty_rows.py` deals with a key of -inf.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from . import terms
from .monoids import operator_of
from .polynomials import Monomial, NoProofError, Polynomial, check_apart, expand
from .terms import (
    EQUAL,
    EXPONENTIALS,
    FALSE,
    GREATER,
    LESS,
    TRUE,
    Axis,
    Term,
    absorb,
    make,
    rewrite,
)

_MOST_CONDITIONS = 6
_LARGEST_EXPONENT = 16
"""A kernel may add a few units to each exponent, to use the range of a small float."""
_MAXIMA = ("maxnum", "maximum")
NOT_RESCALED = "is not rescaled by the rise of the running maximum, as an online softmax is"


class Update(NamedTuple):
    """One iteration's update of a payload and its key, for one setting of the data's conditions."""

    key: Term
    new_key: Term
    payload: Term
    new_payload: Term
    divisor: Term | None = None
    new_divisor: Term | None = None
    """`divisor` is another payload, by which the loop keeps this one divided."""

    def changed(self, change: Callable[[Term], Term]) -> "Update":
        new_divisor = self.new_divisor and change(self.new_divisor)
        return self._replace(
            new_key=change(self.new_key),
            new_payload=change(self.new_payload),
            new_divisor=new_divisor,
        )


@dataclass
class Rescaling:
    scale: Polynomial | None = None
    """The `c` of the module's docstring. It is None until an update reveals it."""
    scales_key: bool = False
    """Whether the key is scaled before the subtraction. That overflows for the lowest float."""


def cases(update: Update) -> Iterator[Update]:
    """The update under each setting of the conditions that are uniform over a row."""
    update = update.changed(lambda it: rewrite(it, rule=_as_maximum))
    chosen = (
        it for it in terms.stateful(update.new_key, update.new_payload) if it.operator == "select"
    )
    found = terms.subterms(*(it.operands[0] for it in chosen), within=lambda it: it.has_state)
    conditions = [it for it in found if it.type == terms.BOOLEAN and not it.has_state]
    conditions = [it for it in conditions if it.is_per_lane and it.number is None]
    if len(conditions) > _MOST_CONDITIONS:
        raise NoProofError("is updated under too many conditions", update.new_payload)
    for setting in itertools.product((TRUE, FALSE), repeat=len(conditions)):
        known = dict(zip(conditions, setting, strict=True))
        masked = [it for pair in known.items() if (it := _known_to_be_masked(*pair))]
        yield update.changed(partial(rewrite, known=known)).changed(
            partial(mask, candidates=masked)
        )


def _as_maximum(term: Term) -> Term:
    if term.operator == "select" and term.has_state and term.is_float:
        test, *arms = term.operands
        if test.operator == "compare" and set(test.operands) == set(arms):
            wins, loses = (GREATER, LESS) if test.operands[0] is arms[0] else (LESS, GREATER)
            if wins in test.detail[0] and loses not in test.detail[0]:
                return make("maxnum", *arms)
    return term


def selects_maximum(term: Term) -> bool:
    return rewrite(term, rule=_as_maximum) is not term


def _known_to_be_masked(condition: Term, truth: Term) -> Term | None:
    """The term `x`, if `condition` having the value `truth` means that `x` is -inf."""
    if condition.operator == "compare":
        for tested, other, above in zip(
            condition.operands, condition.operands[::-1], "><", strict=True
        ):
            holds = [(it in condition.detail[0]) == (truth is TRUE) for it in (EQUAL, above)]
            if other.number == -math.inf and holds == [True, False]:
                return tested
    return None


def mask(term: Term, candidates: Sequence[Term], number: float = -math.inf) -> Term:
    """Rewrite `term` with each of `candidates`, and the scores that it bounds, set to `number`."""
    if not candidates:
        return term
    known, unmasked, pending = dict[Term, Term](), dict[Term, Term](), list(candidates)
    powers = [it for it in terms.stateful(term) if it.operator in EXPONENTIALS]
    axes = {axis for it in powers for axis in it.axes}
    while pending:
        score = pending.pop()
        known[score] = terms.constant(number, score.type)
        if score.operator == "select":
            unmasked |= dict.fromkeys(_unmasked(score), known[score])
        else:
            pending += [it for it, _ in _below(score, {}, axes) if it not in known]
    # Where the kernel masks a score for the maximum, it masks that score's exponential too.
    known |= {it: rewrite(it, known | unmasked, absorb) for it in powers if unmasked}
    return rewrite(term, known, absorb)


def _unmasked(score: Term) -> list[Term]:
    arms = score.operands[1:] if score.operator == "select" else ()
    return [it for it, other in zip(arms, arms[::-1], strict=True) if other.number == -math.inf]


def is_key(term: Term, key: Term) -> bool:
    """Whether the term is the key, or the maximum of the key and some data."""
    is_plain = all(it is key or it.operator in _MAXIMA for it in terms.stateful(term))
    return term.has_state and is_plain


def with_finite_key(update: Update) -> Update:
    """Simplify the update's guards against an infinite key, assuming that the key is finite."""

    def settle(term: Term) -> Term:
        if term.operator != "compare" or not term.has_state:
            return term
        numbers = [0 if is_key(it, update.key) else it.number for it in term.operands]
        is_guard = any(it.number in (math.inf, -math.inf) for it in term.operands)
        if None not in numbers and (is_guard or len(set(term.operands)) == 1):
            return TRUE if terms.outcome(*numbers) in term.detail[0] else FALSE
        return term

    return update.changed(lambda it: rewrite(it, rule=settle))


def candidates_of(update: Update) -> list[Term]:
    """The data that an update with a finite key takes the maximum of."""
    found = terms.subterms(update.new_key, within=lambda it: it.has_state)
    return [it for it in found if not it.has_state]


def note_scale(update: Update, found: Rescaling) -> None:
    """Record in `found` the scale that an update with a finite key uses."""
    if not is_key(update.new_key, update.key) or not operator_of(update.key, [update.new_key]):
        raise NoProofError("depends on a value that is no running maximum", update.new_payload)
    for ordered, *_ in _orders(update):
        found.scale = found.scale or _scale_in(ordered)
        found.scales_key |= scales_key(ordered.new_payload, update.key)


def prove_rescaled(update: Update, scale: Polynomial) -> Polynomial:
    """Prove that an update with a finite key adds only data to `t * exp(c * k)`.

    Return that data.
    """
    orders = _orders(update)
    first, *others = (_added(*it, scale) for it in orders)
    if not all(map(first.is_close, others)):
        raise NoProofError("gets other terms where the maximum rises than where it stays")
    return first


def _orders(update: Update) -> Iterator[tuple[Update, dict[Term, Polynomial], list[Term]]]:
    """Specialise an update that compares the key with the data, for each possible order of the two.

    Each result also has the value that the keys then equal, and the terms that equal the new key.
    """
    tests = [it for it in terms.stateful(update.new_payload) if it.operator == "compare"]
    if not tests:
        yield update, {}, []
        return
    key, new_key = update.key, update.new_key
    data, *others = candidates_of(update) or [key]
    for rank in (1, 0, -1):
        ranks = {key: 0, data: rank, new_key: max(rank, 0)}
        if others or not all(it in ranks for test in tests for it in test.operands):
            raise NoProofError("depends on how high the running maximum is so far", tests[0])
        holds = (
            terms.outcome(*map(ranks.__getitem__, it.operands)) in it.detail[0] for it in tests
        )
        known = {it: TRUE if truth else FALSE for it, truth in zip(tests, holds, strict=True)}
        tops = [it for it in ranks if ranks[it] == ranks[new_key]]
        equal = expand(data if rank >= 0 else key)
        ordered = update.changed(partial(rewrite, known=known))
        yield ordered, {it: equal for it in tops if it.has_state}, tops
    known = {it: TRUE if terms.UNORDERED in it.detail[0] else FALSE for it in tests}
    on_nan = mask(rewrite(update.new_payload, known), [data], math.nan)
    if on_nan is not update.payload and not is_nan_constant(on_nan):
        raise NoProofError("is changed by a NaN, and yet stays a number", update.new_payload)


def is_nan_constant(term: Term) -> bool:
    return term.number is not None and math.isnan(term.number)


def _scale_in(update: Update) -> Polynomial | None:
    """Read the scale from the old key's coefficient in the exponent that multiplies the payload."""
    for monomial in products(update):
        if (update.payload, 1) in monomial.powers:
            return Polynomial(monomial.exponent).coefficient(update.key) or None
    return None


def scales_key(term: Term, key: Term) -> bool:
    """Whether an exponent adds to a scaled key. With a very low key, that could give inf - inf.

    The factors of a whole exponent do not count. It is bounded, so it can only overflow to -inf.
    """

    def unscaled(exponent: Term) -> Term:
        inner = [it for it in exponent.operands if it.has_state]
        is_product = exponent.operator == "mul" and len(inner) == 1
        return unscaled(*inner) if is_product else exponent

    def follows_key(factor: Term) -> bool:
        linear = expand(factor)
        shifts = (linear.coefficient(it) for it in linear.atoms if is_key(it, key))
        return bool(sum(shifts, Polynomial()))

    powers = (it for it in terms.stateful(term) if it.operator in EXPONENTIALS)
    exponents = (unscaled(it.operands[0]) for it in powers)
    scalings = (it for it in terms.stateful(*exponents) if it.operator in ("mul", "div"))
    return any(follows_key(it) for scaling in scalings for it in scaling.operands if it.has_state)


def _added(
    update: Update, equal: dict[Term, Polynomial], tops: list[Term], scale: Polynomial
) -> Polynomial:
    def weighed(payload: Polynomial, key: Term, divisor: Term | None) -> Polynomial:
        weight = (scale * expand(key, equal)).exponential()
        return payload * weight * (Polynomial.of(divisor or 1))

    if any(it < 0 for it in scale.values()) or any(it.has_state for it in scale.atoms):
        raise NoProofError(NOT_RESCALED, update.new_payload)
    after = weighed(products(update, equal), update.new_key, update.new_divisor)
    added = after - weighed(Polynomial.of(update.payload), update.key, update.divisor)
    if any(it.has_state for it in added):
        raise NoProofError(NOT_RESCALED, update.new_payload)
    _check_bounded(update, tops, scale)
    return added


def products(update: Update, equal: dict[Term, Polynomial] | None = None) -> Polynomial:
    """The new payload as a sum of products, in which keys occur only in the exponents."""
    done: dict[Term, Polynomial] = {}

    def visit(term: Term) -> Polynomial:
        if term not in done:
            done[term] = expanded(term)
        return done[term]

    def expanded(term: Term) -> Polynomial:
        operator, operands = term.operator, term.operands
        if term in (update.payload, update.divisor, update.new_divisor):
            return Polynomial.of(term)
        if term.number is not None and math.isfinite(term.number):
            return Polynomial.of(term.number)
        if operator in EXPONENTIALS:
            if (chosen := _select_outside(term)) is not term:
                return visit(chosen)
            return exponent_of(term, equal).exponential()
        if operator == "mul":
            return visit(operands[0]) * visit(operands[1])
        if operator == "div" and (not operands[1].has_state or operands[1] is update.new_divisor):
            return visit(operands[0]) * (Polynomial.of(operands[1]).inverse() or Polynomial())
        if operator == "reduce" and term.detail[0] == "add":
            return _summed(visit(operands[0]), term)
        if operator == "widen" or (operator == "round" and not _coarsens(term, update.payload)):
            return visit(operands[0])
        if not term.has_state:
            return Polynomial.of(term)
        if operator in ("add", "sub"):
            left, right = map(visit, operands)
            check_apart(left, right, term)
            return left + right if operator == "add" else left - right
        if operator == "neg":
            return visit(operands[0]).scaled(-1)
        if operator == "select" and not operands[0].has_state:
            if_true, if_false = map(Polynomial.of, (operands[0], terms.negation(operands[0])))
            return if_true * visit(operands[1]) + if_false * visit(operands[2])
        raise NoProofError(NOT_RESCALED, term)

    return visit(update.new_payload)


def _coarsens(rounding: Term, payload: Term) -> bool:
    return rounding.type != payload.type and payload in terms.states(rounding)


def exponent_of(power: Term, equal: dict[Term, Polynomial] | None = None) -> Polynomial:
    """The exponent of an `exp` or `exp2` term, to the base e."""
    return expand(power.operands[0], equal).scaled(math.log(2) if power.operator == "exp2" else 1.0)


def _select_outside(power: Term) -> Term:
    """Rewrite an exponential of a select as a select of exponentials."""
    choice = next((it for it in terms.stateful(power) if it.operator == "select"), None)
    if choice is None:
        return power
    test = choice.operands[0]
    return terms.select(test, *(rewrite(power, {test: it}, absorb) for it in (TRUE, FALSE)))


def _summed(body: Polynomial, reduction: Term) -> Polynomial:
    """Sum `body` over a reduction's axes. Factors that vary along those axes must be data."""
    axes, found = reduction.detail[1], []

    def is_inner(monomial: Monomial) -> bool:
        return any(it.axes & axes for it in monomial.atoms)

    for monomial, coefficient in body.items():
        inner = Monomial(
            frozenset(it for it in monomial.powers if it[0].axes & axes),
            frozenset(it for it in monomial.exponent if is_inner(it[0])),
        )
        if inner.has_state:
            raise NoProofError("mixes the running values of several rows", reduction)
        total = make("sum", *inner.atoms, type_=reduction.type, detail=(inner, axes))
        outer = monomial.times(inner, -1).times(Monomial(frozenset([(total, 1)])))
        found.append((outer, coefficient))
    return Polynomial.total(found)


def _check_bounded(update: Update, tops: list[Term], scale: Polynomial) -> None:
    """Check that each exponent is `c * (x - top)`, where `top` is a maximum that bounds `x`."""
    seen = set[object]()

    def visit(term: Term, known: dict[Term, Term]) -> None:
        if not term.has_state or (place := (term, *known.items())) in seen:
            return
        seen.add(place)
        if term.operator == "select":
            for arm, truth in zip(term.operands[1:], (TRUE, FALSE), strict=True):
                visit(arm, known | dict.fromkeys(_implied(term.operands[0], truth), truth))
        elif term.operator not in EXPONENTIALS:
            for operand in term.operands:
                visit(operand, known)
        elif (chosen := _select_outside(term)) is not term:
            visit(chosen, known)
        elif not is_bounded(term, known):
            raise NoProofError(
                "takes an exponential that the running maximum is not proved to bound", term
            )

    def is_bounded(power: Term, known: dict[Term, Term], depth: int = 3) -> bool:
        if power.operator not in EXPONENTIALS:
            return power.number == 0
        exponent = exponent_of(power)
        for top in tops or [it for it in exponent.atoms if is_key(it, update.key)]:
            for _, score in _below(update.new_key if tops else top, known, power.axes):
                excess = (exponent - scale * (score - expand(top))).number
                if excess is not None and excess <= _LARGEST_EXPONENT:
                    return True
        test = next((it.operands[0] for it in exponent.atoms if it.operator == "select"), None)
        if test is None or not depth:
            return False
        return all(
            is_bounded(rewrite(power, {test: it}, absorb), known | {test: it}, depth - 1)
            for it in (TRUE, FALSE)
        )

    visit(update.new_payload, {})


def _implied(condition: Term, truth: Term) -> list[Term]:
    """The conditions that must have the value `truth` if `condition` has it."""
    operator = "and" if truth is TRUE else "or"
    return list(terms.subterms(condition, within=lambda it: it.operator == operator))


def _below(
    top: Term, known: dict[Term, Term], axes: Collection[Axis] = ()
) -> Iterator[tuple[Term, Polynomial]]:
    """Yield the terms inside the maximum `top`, each with a polynomial that is at most `top`.

    A maximum along one axis also bounds the element at any of `axes` that has the same extent.
    """
    yield top, expand(top)
    operator, operands = top.operator, top.operands
    if operator in (*_MAXIMA, "widen"):
        for operand in operands:
            yield from _below(operand, known, axes)
    elif operator == "reduce" and top.detail[0] in _MAXIMA:
        bodies = {operands[0]: None}
        for old, new in itertools.product(sorted(top.detail[1]), sorted(axes)):
            if old.extent == new.extent and new not in top.axes:
                bodies |= {terms.renamed(it, old, new): None for it in bodies}
        for body in bodies:
            yield from _below(body, known, axes)
    elif operator == "select":
        test, *arms = operands
        for arm, truth in zip(arms, (TRUE, FALSE), strict=True):
            is_chosen = _is_implied(test, truth, known)
            if is_chosen or arm is _known_to_be_masked(test, terms.negation(truth)):
                yield from _below(arm, known, axes)
    elif operator in ("mul", "div", "add", "sub"):
        orders = [operands, operands[::-1]] if operator in ("mul", "add") else [operands]
        for inner, other in orders:
            is_falling = operator in ("mul", "div") and any(it < 0 for it in expand(other).values())
            if not is_falling and _holds_maximum(inner):
                for part, score in itertools.islice(_below(inner, known, axes), 1, None):
                    yield part, expand(top, {inner: score})


def _is_implied(test: Term, truth: Term, known: dict[Term, Term]) -> bool:
    operator = "and" if truth is TRUE else "or"
    parts = (it for it in _implied(test, truth) if it.operator != operator)
    return all(known.get(it) is truth for it in parts)


def _holds_maximum(term: Term) -> bool:
    inside = terms.subterms(
        term, within=lambda it: it.operator in ("mul", "div", "add", "sub", "widen")
    )
    return any(it.operator in ("reduce", *_MAXIMA) for it in inside)


def is_sum_of_scores(update: Update, added: Polynomial, scale: Polynomial) -> bool:
    """Whether an iteration adds the exponential of every score, including the highest one."""
    if len(added) != 1 or min(added.values()) <= 0:
        return False
    ((powers, items),) = added
    exponent = Polynomial(items)
    for total, power in powers:
        if total.operator != "sum" or power != 1 or len(powers) > 1 or total.detail[0].powers:
            return False
        exponent += Polynomial(total.detail[0].exponent)
    scores = [pair for it in candidates_of(update) for pair in _below(it, {})]
    maxima = (it for it, _ in scores if it.operator != "reduce")
    return any(it.is_close(exponent) for it in (scale * score for _, score in scores)) and (
        len(set(maxima)) == 1
    )
