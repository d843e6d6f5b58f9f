"""Proves that a key and its payloads are an online softmax, and builds their starts and joins."""

import math
from collections.abc import Iterator, Mapping, Sequence

from ...ir.bindings import Operation
from . import empty_rows, rescaling, terms
from .empty_rows import Outcome
from .joins import Assumptions, Folds, Iteration, Spread, blaming
from .lifting import Element
from .polynomials import NoProofError, Polynomial, as_term
from .rescaling import Rescaling, Update
from .selections import OverrideFlag, later
from .terms import EQUAL, GREATER, Term, compare, constant, converted, make, select

SCALABLE_FLOOR = -(2.0**100)
"""A power of two, so that its product with a scale is exact, even where that product is fused."""
_LOWEST = {
    "f16": -65504.0,
    "bf16": -(2 - 2**-7) * 2.0**127,
    "f32": -(2 - 2**-23) * 2.0**127,
    "f64": -(2 - 2**-52) * 2.0**1023,
}
_MIXES_ROWS = "mixes the running values of several rows"


class Softmax:
    """Adds its results to `folds`. `needs` maps each state to the other states that it uses."""

    def __init__(
        self, key: Term, iterations: Sequence[Iteration], starts: Mapping[Term, Term],
        needs: Mapping[Term, list[Term]], folds: Folds,
    ) -> None:  # fmt: skip
        self._key, self._iterations, self._starts, self._needs = key, iterations, starts, needs
        self._folds, self._rescaling = folds, Rescaling()
        self._cases: dict[Term, list[Update]] = {}
        self._added: dict[Term, list[Polynomial]] = {}
        self._minus_infinity = constant(-math.inf, key.type)

    def prove(self, payloads: list[Term], assumptions: Assumptions) -> None:
        """With no payloads, this proves only that the key is a maximum with a guard against
        -inf."""
        key, folds = self._key, self._folds
        witnesses = [it for it in folds.joins if key in self._needs.get(it, ())]
        payloads = sorted(payloads, key=lambda it: len(self._needs[it]))
        for payload in payloads or [key]:
            with blaming(payload):
                self._cases[payload] = [
                    it for each in self._iterations for it in self._cases_of(each, payload)
                ]
                if payloads:
                    self._prove_payload(payload)
                else:
                    self._prove_key()
        folds.joins.setdefault(key, make("maxnum", key, later(key)))
        folds.operators.pop(key, None)
        floor, dropping = self._floor(assumptions)
        if floor is not None:
            folds.later_starts[key] = select(
                compare(EQUAL, self._starts[key], self._minus_infinity), floor, key
            )
            # A floor is not a real score, so it must not replace a key of -inf.
            folds.keeps |= dict.fromkeys((key, *witnesses), compare(EQUAL, later(key), floor))
        for payload in payloads:
            with blaming(payload):
                self._join(payload)
                if payload in dropping:
                    self._restore_nans(payload)
                if floor is not None and assumptions.floor is not None:
                    is_empty = compare(EQUAL, folds.join(key), self._minus_infinity)
                    folds.keeps[payload] = self._spread(is_empty, key, payload)

    def _divisor_of(self, payload: Term) -> Term | None:
        others = [it for it in self._needs[payload] if it is not self._key]
        if len(others) > 1 or (others and others[0] not in self._added.keys() - {payload}):
            raise NoProofError("depends on the running value of another variable")
        return others[0] if others else None

    def _place(self, payload: Term, other: Term) -> Term:
        """The element of another value that an element of the payload depends on."""
        updates = [it.update(payload) for it in self._iterations]
        if hidden := [
            it for it in terms.stateful(*updates) if it.operator in ("value", "function")
        ]:
            raise NoProofError("goes through a step that no online softmax has", hidden[-1])
        found = [it for it in terms.states(*updates) if it.detail[0] == other.detail[0]]
        if len(found) != 1 or not found[0].is_per_lane:
            raise NoProofError(_MIXES_ROWS)
        return found[0]

    def _cases_of(self, each: Iteration, payload: Term) -> Iterator[Update]:
        """One iteration's update of the payload, for each setting of its conditions."""
        if payload is self._key:
            zero = constant(0, payload.type)
            return rescaling.cases(Update(payload, each.update(payload), zero, zero))
        key = self._place(payload, self._key)
        update = Update(key, each.update(key), payload, each.update(payload))
        if divisor := self._divisor_of(payload):
            divisor = self._place(payload, divisor)
            update = update._replace(divisor=divisor, new_divisor=each.update(divisor))
        return rescaling.cases(update)

    def _finite(self, payload: Term) -> list[Update]:
        return list(map(rescaling.with_finite_key, self._cases[payload]))

    def _prove_key(self) -> None:
        keys = [it.new_key for it in self._finite(self._key)]
        steps = {it.operator for it in terms.stateful(*keys)}
        by_select = any(rescaling.selects_maximum(it.update(self._key)) for it in self._iterations)
        if steps != {"state", "maxnum"} or by_select or not all(it.has_state for it in keys):
            raise NoProofError()

    def _prove_payload(self, payload: Term) -> None:
        updates, found = self._finite(payload), self._rescaling
        for update in updates:
            rescaling.note_scale(update, found)
        if found.scale is None:
            raise NoProofError(rescaling.NOT_RESCALED)
        divisor = self._divisor_of(payload)
        self._added[payload] = [rescaling.prove_rescaled(it, found.scale) for it in updates]
        if divisor is not None:
            # A piece must never divide by zero where the whole loop does not.
            pairs = zip(self._finite(divisor), self._added[divisor], strict=True)
            is_positive = all(rescaling.is_sum_of_scores(*it, found.scale) for it in pairs)
            masked = (rescaling.mask(it.new_payload, rescaling.candidates_of(it)) for it in updates)
            if not is_positive or not all(map(rescaling.is_nan_constant, masked)):
                raise NoProofError(
                    "is divided in each iteration by a sum that may be zero in a piece"
                )

    def _floor(self, assumptions: Assumptions) -> tuple[Term | None, list[Term]]:
        """The later pieces' start, or None to keep the kernel's.

        Also the payloads that drop NaNs.
        """
        key, start = self._key, self._starts[self._key].number
        if start is not None and start != -math.inf:
            return None, []
        is_wanted, dropping = assumptions.floor is not None, []
        for payload, updates in self._cases.items():
            with blaming(payload):
                is_zero, seen = payload is key or self._starts[payload].number == 0, Outcome.REGULAR
                for update in updates:
                    seen |= empty_rows.outcomes(update, is_zero)
                is_wanted |= empty_rows.needs_floor(seen, assumptions.may_be_empty, is_zero)
                if Outcome.DROPS_NANS in seen:
                    dropping.append(payload)
        if not is_wanted:
            return None, dropping
        number = max(assumptions.floor or -math.inf, _LOWEST.get(key.type, 0))
        number = max(number, SCALABLE_FLOOR) if self._rescaling.scales_key else number
        with blaming(key):
            if dropping or any(key in terms.states(*it) for it in self._folds.flags.values()):
                raise NoProofError("is tested for -inf in a way that needs it to start from there")
            if not number or (self._rescaling.scales_key and number != SCALABLE_FLOOR):
                raise NoProofError("is too small a float to start a piece from; use float32")
        return constant(number, key.type), []

    def _weights(self, payload: Term) -> Iterator[Term]:
        """The factors that rescale the earlier and the later piece's payload in the join."""
        key, scale = self._key, self._rescaling.scale
        assert scale is not None
        top, wide = self._folds.join(key), "f64" if "f64" in (key.type, payload.type) else "f32"
        factor = as_term(scale.scaled(1 / math.log(2)), wide)
        for own in (key, later(key)):
            fall = make("sub", converted(own, wide), converted(top, wide))
            power = make("exp2", make("mul", fall, factor))
            weight = select(compare(EQUAL + GREATER, own, top), constant(1, wide), power)
            yield self._spread(converted(weight, payload.type), key, payload)

    def _spread(self, term: Term, source: Term, payload: Term) -> Term:
        """Broadcast a term from the shape of `source` to the payload's, as the loop's body does."""
        index = self._place(payload, source).detail[1]
        views: list[Operation] | None = None if source.detail[1] else []
        for each in self._iterations:
            start, end = each.arguments.get(source.detail[0]), each.updates.get(payload.detail[0])
            if views is None and start is not None and end is not None:
                views = each.lifter.views_between(
                    Element(start, index), Element(end, payload.detail[1])
                )
        if views is None:
            raise NoProofError(_MIXES_ROWS)
        return make("spread", term, detail=Spread(source, views))

    def _join(self, payload: Term) -> None:
        divisor = self._divisor_of(payload)
        weights = list(self._weights(divisor or payload))
        if divisor is not None:
            total, parts = (
                self._folds.joins[divisor],
                zip((divisor, later(divisor)), weights, strict=True),
            )
            shares = (converted(make("div", make("mul", *it), total), payload.type) for it in parts)
            weights = [self._spread(it, divisor, payload) for it in shares]
        first, second = zip((payload, later(payload)), weights, strict=True)
        self._folds.joins[payload] = make("add", make("mul", *first), make("mul", *second))
        self._folds.later_starts[payload] = constant(0, payload.type)

    def _restore_nans(self, payload: Term) -> None:
        """Make the join keep a NaN that the whole loop would keep.

        A guard drops a NaN that comes before a lane's first score, and a later piece cannot tell
        whether an earlier one had a score. So if each lane has one score in an iteration, a flag
        records the NaN.
        """
        key, folds, updates = self._key, self._folds, self._finite(payload)
        scores = [rescaling.candidates_of(it) for it in updates]
        is_lanewise = all(len(it) == 1 and it[0].operator != "reduce" for it in scores)
        if not is_lanewise or len(updates) != len(self._iterations) or updates[0].key is not key:
            return
        on_nan = (
            rescaling.mask(it.new_payload, own, math.nan)
            for it, own in zip(updates, scores, strict=True)
        )
        if all(map(rescaling.is_nan_constant, on_nan)):
            flag = terms.state(OverrideFlag(key.detail[0]), key.detail[1], terms.BOOLEAN)
            folds.flags[flag] = [make("or", flag, terms.is_nan(it)) for (it,) in scores]
            folds.joins[flag] = make("or", flag, later(flag))
            is_kept = make("and", later(flag), compare(GREATER, key, self._minus_infinity))
            nan = constant(math.nan, payload.type)
            folds.joins[payload] = select(
                self._spread(is_kept, key, payload), nan, folds.joins[payload]
            )
