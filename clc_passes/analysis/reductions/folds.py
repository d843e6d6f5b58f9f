"""Picks the kind of proof for each carried value of a reduction, and gathers their joins."""

from collections.abc import Mapping, Sequence

from . import terms
from .joins import Assumptions, Folds, Iteration, UnprovedTrackError, blaming
from .monoids import IDENTITIES, operator_of
from .polynomials import NoProofError
from .selections import later, only_selects, prove_selection
from .softmax import Softmax
from .terms import Term, constant, make


def prove_folds(
    iterations: Sequence[Iteration], starts: Mapping[Term, Term], assumptions: Assumptions
) -> Folds:
    """`starts` maps each state to its initial value if that is a constant, and else to itself."""
    return _Prover(iterations, starts, assumptions).prove()


class _Prover:
    def __init__(
        self, iterations: Sequence[Iteration], starts: Mapping[Term, Term], assumptions: Assumptions
    ) -> None:
        self._iterations, self._starts, self._assumptions = iterations, starts, assumptions
        self._folds = Folds()
        self._updates: dict[Term, list[Term]] = {}
        self._needs: dict[Term, list[Term]] = {}
        for own in starts:
            with blaming(own):
                self._updates[own] = [it.update(own) for it in iterations]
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
            Softmax(key, self._iterations, self._starts, self._needs, folds).prove(
                own_payloads, self._assumptions
            )
        return folds

    def _key_of(self, payload: Term) -> Term:
        """The running maximum by which a payload is rescaled."""
        keys = [it for it in self._needs[payload] if only_selects(*self._updates[it])]
        is_running = len(keys) == 1 and terms.states(*self._updates[keys[0]]) == keys
        if is_running and keys[0].is_float and payload.is_float:
            return keys[0]
        cause = "depends on the running value of another variable" if self._needs[payload] else ""
        raise UnprovedTrackError(payload.detail[0], NoProofError(cause))

    def _groups(self, chosen: list[Term]) -> list[list[Term]]:
        """Group the values that selects update with the values that they are compared by."""
        groups: list[set[Term]] = []
        for own in chosen:
            group = {own, *self._needs[own]}
            groups = [it for it in groups if not it & group] + [
                group.union(*(it for it in groups if it & group))
            ]
        return [sorted(group, key=lambda it: len(self._needs[it])) for group in groups]

    def _selects(self, group: list[Term]) -> bool:
        """Try to prove a group as a selection. If that succeeds, record its joins."""
        iterations = [
            {own: self._updates[own][at] for own in group} for at in range(len(self._iterations))
        ]
        updates = [it for own in group for it in self._updates[own]]
        is_closed = set(terms.states(*updates)) <= set(group) and only_selects(*updates)
        if not is_closed or len({it.detail[1] for it in group}) > 1:
            return False
        starts = {own: self._starts[own] for own in group}
        if (
            found := prove_selection(list(iterations), starts, self._assumptions.may_be_empty)
        ) is None:
            return False
        self._folds.joins |= found.join
        self._folds.later_starts |= found.later_starts
        if found.flag is not None:
            self._folds.flags[found.flag] = [it[found.flag] for it in found.iterations]
        return True
