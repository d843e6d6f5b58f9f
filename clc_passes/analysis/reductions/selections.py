"""Proves values that only comparisons and selects update, such as an argmax or a last value.

Such an update sees only the order of its inputs, so a few small numbers can stand for all inputs.
The candidate join is the update itself, with the later piece's values as its data. Trying every
order of the inputs, including NaNs and ties, then proves or refutes the laws of a join.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from . import terms
from .terms import BOOLEAN, EXTREMES, FALSE, TRUE, Term, make, rewrite, select

_MOST_CASES = 4_000_000
_MOST_GUARDS = 5
_LOGIC = ("and", "or", "xor")

Updates: TypeAlias = Mapping[Term, Term]
"""For each state, its value after an iteration."""


class OverrideFlag(NamedTuple):
    """The track of an added boolean, which says that a piece's `track` overrides earlier ones."""

    track: object


class Later(NamedTuple):
    """The track that stands, in a join, for the later piece's value of `track`."""

    track: object


def later(own: Term) -> Term:
    """The later piece's counterpart of a state."""
    return terms.state(Later(own.detail[0]), own.detail[1], own.type)


@dataclass(frozen=True)
class Selection:
    iterations: list[dict[Term, Term]]
    """Each loop's updates, including that of the flag if there is one."""
    join: dict[Term, Term]
    later_starts: dict[Term, Term]
    """The later pieces' starts, where they differ from the first piece's."""
    flag: Term | None = None


def only_selects(*updates: Term) -> bool:
    return all(
        it.operator in ("state", "select", "compare", *EXTREMES)
        or (it.operator in _LOGIC and it.type == BOOLEAN)
        for it in terms.stateful(*updates)
    )


def prove_selection(
    iterations: list[Updates], starts: Mapping[Term, Term], may_be_empty: bool
) -> Selection | None:
    """Find a join for the updates. A start that is the state itself stands for any value."""
    for candidate in _candidates(iterations):
        if all(_Model(candidate, it, starts).holds(may_be_empty) for it in candidate.iterations):
            return candidate
    return None


def _data(updates: Updates) -> list[Term]:
    """The terms that the model treats as free inputs. It evaluates boolean logic on them itself."""

    def is_modelled(term: Term) -> bool:
        return term.has_state or (term.type == BOOLEAN and term.operator in ("select", *_LOGIC))

    return [
        it for it in terms.subterms(*updates.values(), within=is_modelled) if not is_modelled(it)
    ]


def _choices(update: Term) -> Iterator[Term]:
    """The terms among which an update selects."""
    if not update.has_state or update.operator not in ("select", *EXTREMES):
        yield update
    else:
        for operand in update.operands[-2:]:
            yield from _choices(operand)


def _joins(updates: Updates) -> Iterator[dict[Term, Term]]:
    """Candidate joins: the updates with the later piece's values as data, for each setting of
    guards."""
    given: dict[Term, Term] = {}
    tests = (it for it in terms.stateful(*updates.values()) if it.operator != "select")
    compared = {it for test in tests for it in test.operands}
    for own in sorted(updates, key=lambda it: it in compared):
        given |= {it: later(own) for it in _choices(updates[own]) if not it.has_state}
    others = [it for it in _data(updates) if it not in given and it.number is None]
    if len(others) <= _MOST_GUARDS and all(it.type == BOOLEAN for it in others):
        for setting in itertools.product((TRUE, FALSE), repeat=len(others)):
            known = given | dict(zip(others, setting, strict=True))
            yield {own: rewrite(it, known) for own, it in updates.items()}


def _candidates(iterations: list[Updates]) -> Iterator[Selection]:
    joins = [it for updates in iterations for it in _joins(updates)]
    joins = list({tuple(it.values()): it for it in joins}.values())
    plain = [dict(it) for it in iterations]
    yield from (Selection(plain, join, {}) for join in joins)
    for join, own in itertools.product(joins, iterations[0]):
        flag = terms.state(OverrideFlag(own.detail[0]), own.detail[1], BOOLEAN)
        either = {flag: make("or", flag, later(flag))}
        # A piece that has never set the value must not override those before it.
        flagged = [it | {flag: make("or", flag, _is_set(it[own]))} for it in plain]
        guarded = join | {own: select(later(flag), join[own], own)}
        yield Selection(flagged, guarded | either, {flag: FALSE}, flag)
        if own.is_float:  # `where(top > x, top, x)` forgets all that came before a NaN.
            flagged = [it | {flag: make("or", flag, terms.is_nan(it[own]))} for it in plain]
            fresh = {each: select(later(flag), later(each), it) for each, it in join.items()}
            starts = {flag: FALSE, own: terms.constant(math.nan, own.type)}
            yield Selection(flagged, fresh | either, starts, flag)


def _is_set(update: Term) -> Term:
    if update.has_state and update.operator == "select":
        return select(update.operands[0], *map(_is_set, update.operands[1:]))
    return FALSE if update.operator == "state" else TRUE


class _Model:
    """Checks the laws of a join by brute force, with an array axis for each free input."""

    def __init__(self, selection: Selection, updates: Updates, starts: Mapping[Term, Term]) -> None:
        self._selection, self._updates = selection, updates
        self._starts = {own: starts.get(own, FALSE) for own in updates}
        self._roots: dict[Term, Term] = {}
        self._compared: list[Term] = []

    def holds(self, may_be_empty: bool) -> bool:
        import numpy as np  # Only this proof needs it, and the passes may run without.

        if (values := self._settings()) is None:
            return False
        own, selection = list(self._updates), self._selection
        a, b = ({it: values[it, piece] for it in own} for piece in "ab")
        fixed = {term: it for (term, piece), it in values.items() if piece == "data"}
        first: dict[Term, Any]
        first = {it: values.get((it, "start"), fixed.get(self._starts[it])) for it in own}
        rest = first | {it: np.float32(its.number) for it, its in selection.later_starts.items()}
        shown = [it for it in own if it is not selection.flag]

        def step(state: dict[Term, Any]) -> dict[Term, Any]:
            return _evaluate(self._updates, fixed | state)

        def join(left: dict[Term, Any], right: dict[Term, Any]) -> dict[Term, Any]:
            return _evaluate(selection.join, fixed | left | {later(it): right[it] for it in own})

        def same(left: dict[Term, Any], right: dict[Term, Any], among: list[Term] = own) -> Any:
            found = np.True_
            for x, y in ((left[it], right[it]) for it in among):
                found = found & ((x == y) | (np.isnan(x) & np.isnan(y)))
            return found

        is_step = same(join(a, step(b)), step(join(a, b)))
        if (flag := selection.flag) is not None and selection.later_starts.keys() - {flag}:
            # The later pieces' start is then no identity, but their first iteration discards it.
            (key,) = selection.later_starts.keys() - {flag}
            is_first = same(join(a, step(rest)), step(a), shown)
            is_unreached = np.isnan(b[key]) & (b[flag] == 0)
            return not may_be_empty and bool(np.all(is_first & (is_step | is_unreached)))

        def is_reached(state: dict[Term, Any]) -> Any:
            """An invariant of every state that a piece can have.

            The last lines check the induction.
            """
            found = same(join(state, rest), state)
            if flag is not None:
                found = found & ((state[flag] != 0) | same(state, first, shown))
            for it in kept:
                found = found & (np.isnan(state[it]) == np.isnan(first[it]))
            return found

        kept = [it for it in own if np.all(np.isnan(step(a)[it]) == np.isnan(a[it]))]
        kept += [
            it
            for it in own
            if not np.any(np.isnan(first[it]))
            and not np.any(np.isnan(step(a)[it]) > np.isnan(a[it]))
        ]
        keeps = ~is_reached(a) | (is_reached(step(a)) & (~is_reached(b) | is_step))
        return bool(np.all(is_reached(first)) and np.all(keeps))

    def _root(self, term: Term) -> Term:
        """Union-find: terms with one root may be compared with each other, or assigned to each
        other."""
        while self._roots.get(term, term) is not term:
            term = self._roots[term]
        return term

    def _unite(self, first: Term, *others: Term) -> None:
        for other in others:
            self._roots[self._root(other)] = self._root(first)

    def _settings(self) -> dict[tuple[Term, str], Any] | None:
        import numpy as np

        signs = set[bool]()
        for own, update in self._updates.items():
            self._unite(own, update, self._starts[own], later(own), self._selection.join[own])
        for term in terms.stateful(*self._updates.values(), *self._selection.join.values()):
            if term.operator == "compare" or term.operator in EXTREMES:
                self._compared.append(term.operands[0])
                is_compare = term.operator == "compare"
                if not term.operands[0].is_float and not (is_compare and _ignores_sign(term)):
                    signs.add(term.detail[1] if is_compare else term.operator.endswith("ui"))
            if term.operator == "compare":
                self._unite(*term.operands)
            elif term.operands:
                self._unite(*term.operands[-2:], term)
        symbols = [(own, piece) for own in self._updates for piece in "ab"]
        symbols += [(own, "start") for own, start in self._starts.items() if start is own]
        constants = [it for it in self._starts.values() if it.number is not None]
        data = _data(self._updates) + _data(self._selection.join) + constants
        symbols += [(it, "data") for it in dict.fromkeys(data)]
        domains = [self._domain(*it, symbols) for it in symbols]
        if len(signs) > 1 or len(symbols) > 32 or math.prod(map(len, domains)) > _MOST_CASES:
            return None
        axes = np.meshgrid(
            *(np.array(it, np.float32) for it in domains), indexing="ij", sparse=True
        )
        return dict(zip(symbols, axes, strict=True))

    def _domain(self, term: Term, role: str, symbols: list[tuple[Term, str]]) -> list[float]:
        if term.number is not None and (term.type == BOOLEAN or not math.isfinite(term.number)):
            return [term.number]
        root = self._root(term)
        if term.type == BOOLEAN or all(self._root(it) is not root for it in self._compared):
            return [0, 1]
        peers = [it for it, _ in symbols if self._root(it) is root]
        infinite = {it.number for it in peers if it.number in (math.inf, -math.inf)}
        ranks: list[float] = list(range(len(peers) - len(infinite)))
        if term.number is not None:
            return ranks
        return [*ranks, *infinite, math.nan] if term.is_float else [*ranks, *infinite]


def _ignores_sign(comparison: Term) -> bool:
    return (terms.LESS in comparison.detail[0]) == (terms.GREATER in comparison.detail[0])


@functools.cache
def _functions() -> dict[str, Any]:
    """NumPy's function for each operator, and for each outcome of a comparison."""
    import numpy as np

    return {
        "<": np.less, "=": np.equal, ">": np.greater, "?": lambda a, b: np.isnan(a) | np.isnan(b),
        "count": lambda outcomes: sum(outcomes, np.float32(0)),
        "select": lambda condition, a, b: np.where(condition != 0, a, b),
        "and": np.minimum, "or": np.maximum, "xor": lambda a, b: abs(a - b),
        "maximum": np.maximum, "minimum": np.minimum,
        **dict.fromkeys(("maxnum", "maxsi", "maxui"), np.fmax),
        **dict.fromkeys(("minnum", "minsi", "minui"), np.fmin),
    }  # fmt: skip


def _evaluate(updates: Updates, known: dict[Term, Any]) -> dict[Term, Any]:
    functions = _functions()

    def value(term: Term) -> Any:
        if term not in known:
            inputs = list(map(value, term.operands))
            if term.operator == "compare":
                known[term] = functions["count"](functions[it](*inputs) for it in term.detail[0])
            else:
                known[term] = functions[term.operator](*inputs)
        return known[term]

    return {own: value(it) for own, it in updates.items()}
