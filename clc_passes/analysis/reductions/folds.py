"""Sorts a reduction's carried values by the algebra that proves each, and gathers their joins."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir.bindings import Operation, Value
from . import empty_rows, rescaling, terms
from .empty_rows import Outcome
from .lifting import Element, Lifter, lanes
from .monoids import IDENTITIES, operator_of
from .polynomials import NoProofError, Polynomial
from .rescaling import Rescaling, Update
from .selections import later, only_selects, prove_selection
from .terms import EQUAL, GREATER, Index, Term, compare, constant, make, select

_LOWEST = {"f16": -65504.0, "bf16": -(2 - 2**-7) * 2.0**127, "f32": -(2 - 2**-23) * 2.0**127}
_LOWEST["f64"] = -(2 - 2**-52) * 2.0**1023
SCALABLE_FLOOR = -(2.0**100)
"""A power of two, so that its product with a scale is exact, even where that product is fused."""
_UNKNOWN = "is not a sum, a product, a maximum or an online softmax of the loop's data"


class Round(NamedTuple):
    """One loop's body. Each of the reduction's values has a number, its *track*."""

    lifter: Lifter
    arguments: Mapping[int, Value]
    updates: Mapping[int, Value]

    def update(self, own: Term) -> Term:
        track, index = own.detail
        return self.lifter.term(self.updates[track], index) if track in self.updates else own


class UnprovedTrackError(Exception):
    def __init__(self, track: int, error: NoProofError) -> None:
        super().__init__(error.cause)
        self.track, self.cause, self.term = track, error.cause or _UNKNOWN, error.term


class Spread(NamedTuple):
    """The detail of a `spread` term, which gives a key's value the shape of a payload."""

    key: Term
    views: tuple[Operation, ...]


@dataclass
class Folds:
    """Each entry is for a state. A join is in terms of the states and their `later` ones."""

    joins: dict[Term, Term] = field(default_factory=dict)
    later_starts: dict[Term, Term] = field(default_factory=dict)
    """In terms of the state, which there means the first piece's start."""
    operators: dict[Term, str] = field(default_factory=dict)
    """Of the values that one operator folds."""
    flags: dict[Term, list[Term]] = field(default_factory=dict)
    """Values that the loops must carry besides, with each loop's update. They start false."""
    keeps: dict[Term, Term] = field(default_factory=dict)
    """When the earlier piece's value stands, whatever the join says. A floor needs that."""

    def join(self, own: Term, joined: Term | None = None) -> Term:
        """`joined` is for a `combine` of the kernel's own."""
        return select(self.keeps.get(own, terms.FALSE), own, joined or self.joins[own])


class Assumptions(NamedTuple):
    may_be_empty: bool = False
    """Whether a piece may run no round in some thread."""
    floor: float | None = None
    """Set if every key is to have a floor, for a `combine` that may not bear -inf."""


def prove_folds(
    rounds: Sequence[Round], starts: Mapping[Term, Term], assumptions: Assumptions
) -> Folds:
    """`starts` has each state's start where that is a constant, and else the state itself."""
    return _Prover(rounds, starts, assumptions).prove()


def state_of(track: int, value: Value, type_: str) -> Term:
    return terms.state(track, lanes(value), type_)


@contextmanager
def _blaming(own: Term) -> Iterator[None]:
    try:
        yield
    except NoProofError as error:
        raise UnprovedTrackError(own.detail[0], error) from None
    except RecursionError:
        cause = NoProofError("has an update that is too long to analyse")
        raise UnprovedTrackError(own.detail[0], cause) from None


class _Prover:
    def __init__(
        self, rounds: Sequence[Round], starts: Mapping[Term, Term], assumptions: Assumptions
    ) -> None:
        self._rounds, self._starts, self._assumptions = rounds, starts, assumptions
        self._by_track = {own.detail[0]: own for own in starts}
        self._folds = Folds()
        self._updates: dict[Term, list[Term]] = {}
        self._needs: dict[Term, list[Term]] = {}
        for own in starts:
            with _blaming(own):
                self._updates[own] = [it.update(own) for it in rounds]
            tracks = {it.detail[0] for it in terms.states(*self._updates[own])}
            self._needs[own] = [it for it in starts if it.detail[0] in tracks and it is not own]

    def prove(self) -> Folds:
        folds, others = self._folds, []
        for own, updates in self._updates.items():
            if operator := operator_of(own, updates):
                folds.operators[own], folds.joins[own] = operator, make(operator, own, later(own))
                if operator in IDENTITIES:
                    folds.later_starts[own] = constant(IDENTITIES[operator], own.type)
            else:
                others.append(own)
        chosen = [it for it in others if only_selects(*self._updates[it])]
        payloads: dict[Term, list[Term]] = {}
        for own in (it for it in others if it not in chosen):
            payloads.setdefault(self._key_of(own), []).append(own)
        for group in self._groups(chosen):
            if not (len(group) == 1 and group[0] in payloads) and not self._selects(group):
                if len(group) > 1 or not group[0].is_float:
                    culprit = next(it for it in reversed(group) if it in chosen)
                    raise UnprovedTrackError(culprit.detail[0], NoProofError())
                payloads[group[0]] = []
        for key, own_payloads in payloads.items():
            self._rescales(key, own_payloads)
        return folds

    def _key_of(self, payload: Term) -> Term:
        keys = [it for it in self._needs[payload] if only_selects(*self._updates[it])]
        if len(keys) == 1 and keys[0].is_float and payload.is_float and not self._needs[keys[0]]:
            return keys[0]
        cause = "depends on the running value of another variable" if self._needs[payload] else ""
        raise UnprovedTrackError(payload.detail[0], NoProofError(cause))

    def _groups(self, chosen: list[Term]) -> list[list[Term]]:
        """The selected values, together with those that they are compared by."""
        groups: list[set[Term]] = []
        for own in chosen:
            group = {own, *self._needs[own]}
            groups = [it for it in groups if not it & group] + [
                group.union(*(it for it in groups if it & group))
            ]
        return [sorted(group, key=lambda it: len(self._needs[it])) for group in groups]

    def _selects(self, group: list[Term]) -> bool:
        rounds = [{own: self._updates[own][at] for own in group} for at in range(len(self._rounds))]
        updates = [it for own in group for it in self._updates[own]]
        is_closed = set(terms.states(*updates)) <= set(group) and only_selects(*updates)
        if not is_closed or len({it.detail[1] for it in group}) > 1:
            return False
        starts = {own: self._starts[own] for own in group}
        if (found := prove_selection(list(rounds), starts, self._assumptions.may_be_empty)) is None:
            return False
        self._folds.joins |= found.join
        self._folds.later_starts |= found.later_starts
        if found.flag is not None:
            self._folds.flags[found.flag] = [it[found.flag] for it in found.rounds]
        return True

    def _rescales(self, key: Term, payloads: list[Term]) -> None:
        folds, found = self._folds, Rescaling()
        cases: dict[Term, list[Update]] = {}
        added: dict[Term, list[Polynomial]] = {}
        for payload in sorted(payloads, key=lambda it: len(self._needs[it])) or [key]:
            with _blaming(payload):
                cases[payload] = [
                    it for each in self._rounds for it in self._cases(each, key, payload)
                ]
                finite = list(map(rescaling.with_finite_key, cases[payload]))
                self._prove_finite(key, payload, finite, found, added, cases)
        witnesses = [it for it in folds.joins if key in self._needs.get(it, ())]
        with _blaming(key):
            if any(key in terms.states(*it) for it in folds.flags.values()):
                raise NoProofError("is both a softmax's maximum and that of a last argmax")
        folds.joins.setdefault(key, make("maxnum", key, later(key)))
        folds.operators.pop(key, None)
        floor, dropping = self._choose_floor(key, cases, found)
        if floor is not None:
            is_bottom = compare(EQUAL, self._starts[key], constant(-math.inf, key.type))
            folds.later_starts[key] = select(is_bottom, floor, key)
            # A floor is no score, so it must not replace a key of -inf.
            folds.keeps |= dict.fromkeys((key, *witnesses), compare(EQUAL, later(key), floor))
        is_empty = compare(EQUAL, folds.join(key), constant(-math.inf, key.type))
        for payload in (it for it in cases if it is not key):
            with _blaming(payload):
                assert found.scale is not None
                self._join_payload(key, payload, found.scale)
                if payload in dropping:
                    folds.keeps[payload] = self._spread(is_empty, key, payload)

    def _divisor_of(self, payload: Term, key: Term) -> Term | None:
        others = [it for it in self._needs[payload] if it is not key]
        if len(others) > 1 or (others and self._needs[others[0]] != [key]):
            raise NoProofError("depends on the running value of another variable")
        return others[0] if others else None

    def _place(self, payload: Term, other: Term) -> Term:
        """The element of another value that an element of the payload depends on."""
        used = terms.states(*self._updates[payload])
        found = [it for it in used if it.detail[0] == other.detail[0]]
        if not all(it.type for it in found):
            hidden = (
                it for it in terms.stateful(*self._updates[payload]) if it.operator == "value"
            )
            raise NoProofError("goes through an op that is not understood", next(hidden))
        if len(found) != 1 or not found[0].is_per_lane:
            raise NoProofError("mixes the running values of several rows")
        return found[0]

    def _cases(self, each: Round, key: Term, payload: Term) -> Iterator[Update]:
        if payload is key:
            zero = constant(0, key.type)
            return rescaling.cases(Update(key, each.update(key), zero, zero))
        own = self._place(payload, key)
        update = Update(own, each.update(own), payload, each.update(payload))
        if divisor := self._divisor_of(payload, key):
            divisor = self._place(payload, divisor)
            update = update._replace(divisor=divisor, new_divisor=each.update(divisor))
        return rescaling.cases(update)

    def _prove_finite(
        self,
        key: Term,
        payload: Term,
        updates: list[Update],
        found: Rescaling,
        added: dict[Term, list[Polynomial]],
        cases: dict[Term, list[Update]],
    ) -> None:
        if payload is key:
            steps = {it.operator for each in updates for it in terms.stateful(each.new_key)}
            is_plain = "maxnum" in {it.operator for it in terms.stateful(*self._updates[key])}
            is_plain &= not any(map(rescaling.selects_maximum, self._updates[key]))
            if steps - {"state", "maxnum"} or not (
                is_plain and all(it.new_key.has_state for it in updates)
            ):
                raise NoProofError()
            return
        # An update in which the key moves shows the scale, so those go first.
        for update in sorted(updates, key=lambda it: it.new_key is it.key):
            rescaling.prove_rescaled(update, found)
        added[payload] = [rescaling.prove_rescaled(it, found) for it in updates]
        if found.scale is None:
            raise NoProofError()
        if divisor := self._divisor_of(payload, key):
            # A piece must never divide by zero where the whole loop does not.
            pairs = zip(map(rescaling.with_finite_key, cases[divisor]), added[divisor], strict=True)
            is_positive = all(rescaling.is_sum_of_scores(*it, found.scale) for it in pairs)
            masked = (rescaling.mask(it.new_payload, rescaling.candidates_of(it)) for it in updates)
            if not is_positive or not all(map(rescaling.is_nan, masked)):
                raise NoProofError("is divided in each round by a sum that may be zero in a piece")

    def _choose_floor(
        self, key: Term, cases: dict[Term, list[Update]], found: Rescaling
    ) -> tuple[Term | None, list[Term]]:
        """With the payloads that a piece without a score must leave as they are."""
        start = self._starts[key].number
        if start is not None and start != -math.inf:
            return None, []
        wanted = is_given = self._assumptions.floor is not None
        dropping = []
        for payload, updates in cases.items():
            with _blaming(payload):
                is_zero, seen = payload is key or self._starts[payload].number == 0, Outcome.REGULAR
                for update in updates:
                    seen |= empty_rows.outcomes(update, is_zero)
                wanted |= empty_rows.needs_floor(seen, self._assumptions.may_be_empty, is_zero)
                dropping += [payload] * (is_given or Outcome.DROPS_NANS in seen)
        if not wanted:
            return None, []
        number = max(self._assumptions.floor or -math.inf, _LOWEST.get(key.type, 0))
        number = max(number, SCALABLE_FLOOR) if found.scales_key else number
        if not number or (found.scales_key and number != SCALABLE_FLOOR):
            cause = NoProofError("is too small a float to start a piece from; use float32")
            raise UnprovedTrackError(key.detail[0], cause)
        return constant(number, key.type), dropping

    def _weighed(self, key: Term, payload: Term, scale: Polynomial) -> Iterator[Term]:
        """The factors of the earlier and the later piece's payload."""
        top, wide = self._folds.join(key), "f64" if "f64" in (key.type, payload.type) else "f32"
        factor = as_term(scale.scaled(1 / math.log(2)), wide)
        for own in (key, later(key)):
            rise = make("sub", converted(own, wide), converted(top, wide))
            power = make("exp2", terms.absorb(make("mul", rise, factor)))
            weight = select(compare(EQUAL + GREATER, own, top), constant(1, wide), power)
            yield self._spread(converted(weight, payload.type), key, payload)

    def _spread(self, term: Term, source: Term, payload: Term) -> Term:
        index: Index = self._place(payload, source).detail[1]
        views: list[Operation] | None = [] if not source.detail[1] else None
        for each in self._rounds:
            start, end = each.arguments.get(source.detail[0]), each.updates.get(payload.detail[0])
            if views is None and start is not None and end is not None:
                ends = Element(start, index), Element(end, payload.detail[1])
                views = each.lifter.views_between(*ends)
        if views is None:
            raise NoProofError("mixes the running values of several rows")
        return make("spread", term, detail=Spread(source, tuple(views)))

    def _join_payload(self, key: Term, payload: Term, scale: Polynomial) -> None:
        divisor = self._divisor_of(payload, key)
        weights = list(self._weighed(key, divisor or payload, scale))
        if divisor is not None:
            total, parts = self._folds.joins[divisor], (divisor, later(divisor))
            shares = (
                make("div", make("mul", *it), total) for it in zip(parts, weights, strict=True)
            )
            weights = [self._spread(converted(it, payload.type), divisor, payload) for it in shares]
        first, second = (
            make("mul", *it) for it in zip((payload, later(payload)), weights, strict=True)
        )
        self._folds.joins[payload] = make("add", first, second)
        self._folds.later_starts[payload] = constant(0, payload.type)


def converted(term: Term, type_: str) -> Term:
    if term.type == type_:
        return term
    return (
        make("convert", term, type_=type_) if term.number is None else constant(term.number, type_)
    )


def as_term(polynomial: Polynomial, type_: str) -> Term:
    """Of one that has no exponentials."""
    total = constant(0, type_)
    for monomial, coefficient in polynomial.items():
        is_one = terms.is_float(type_) and math.isclose(coefficient, 1, rel_tol=4e-7)
        product = constant(1 if is_one else coefficient, type_)
        for atom, power in sorted(monomial.powers, key=lambda it: it[0].serial):
            for _ in range(abs(power)):
                step = make("mul" if power > 0 else "div", product, converted(atom, type_))
                product = terms.absorb(step)
        total = terms.absorb(make("add", total, product))
    return total
