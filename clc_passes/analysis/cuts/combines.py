"""Checks a join that the author wrote. Its `combine` is trusted only to fold two pieces."""

import math
from collections.abc import Callable, Container, Iterator, Sequence

from ...ir.bindings import Operation, unwrapped
from ...ir.traversal import children, terminator
from ..reductions import terms
from ..reductions.carried import element_type
from ..reductions.joins import state_of
from ..reductions.lifting import Lifter
from ..reductions.selections import Later, later, only_selects
from ..reductions.softmax import SCALABLE_FLOOR
from ..reductions.terms import Term, absorb, make, rewrite
from .refusal import CannotCutError
from .tile import TileAnalysis

_CASTS = ("widen", "round", "resize")
_ON_CONSTANTS: dict[str, Callable[..., float]] = {
    "arith.sitofp": float, "arith.uitofp": float, "arith.remsi": math.fmod, "math.sqrt": math.sqrt,
    "arith.remui": math.fmod, "arith.shli": int.__lshift__, "math.absf": abs,
}  # fmt: skip


class Combine:
    """A join's region as terms. Each joined value's track is its position among the operands."""

    def __init__(self, tile: TileAnalysis, join: Operation) -> None:
        self.join, operands = join, unwrapped(join.operands)
        count = len(operands)
        if list(children(join)):
            block = join.regions[0].blocks[0]
            names = [*range(count), *map(Later, range(count))]
            lifter = Lifter(
                tile.vocabulary, None, dict(zip(unwrapped(block.arguments), names, strict=True))
            )
            self.own = [lifter.term(it) for it in unwrapped(block.arguments)[:count]]
            self.results = [lifter.term(it) for it in unwrapped(terminator(block).operands)]
        else:
            self.own = [state_of(at, it, element_type(it)) for at, it in enumerate(operands)]
            self.results = [make("add", it, later(it)) for it in self.own]

    def adds(self, position: int) -> bool:
        own = self.own[position]
        return self.results[position] is make("add", own, later(own))

    @property
    def only_adds(self) -> bool:
        return all(map(self.adds, range(len(self.own))))

    @property
    def floor(self) -> float:
        """The lowest start of a running maximum that is safe in this `combine`.

        If it multiplies the maximum by a scale, the lowest float would overflow.
        """
        products = (it for it in terms.stateful(*self.results) if it.operator in ("mul", "div"))
        powers = [it for it in terms.stateful(*self.results) if it.operator in terms.EXPONENTIALS]
        inside = terms.stateful(*powers)
        factors = [it for each in products if each in inside for it in each.operands]
        return (
            SCALABLE_FLOOR
            if any(it.has_state and only_selects(it) for it in factors)
            else -math.inf
        )

    def changed_starts(self, starts: Sequence[Term]) -> Iterator[int]:
        """The positions of the values for which joining two empty pieces does not give the
        start."""
        for position, (start, result) in enumerate(zip(starts, self.results, strict=True)):
            tracks = {it: it.detail[0] for it in terms.states(result)}
            known = {own: starts[getattr(it, "track", it)] for own, it in tracks.items()}
            found = rewrite(result, known, _evaluated)
            if found is not start and not (found.number is not None and math.isnan(found.number)):
                yield position


def _evaluated(term: Term) -> Term:
    numbers = [it.number for it in term.operands]
    if term.operator == "function" and term.detail[0] in _ON_CONSTANTS and None not in numbers:
        try:
            return terms.constant(_ON_CONSTANTS[term.detail[0]](*numbers), term.type)
        except ValueError:
            return term
    return absorb(term)


def nonlinear_part(term: Term, sums: Container[object], may_hide: bool) -> Term | None:
    """The subterm that keeps `term` from being a sum over the pieces, or None.

    `sums` are the tracks that are joined by addition. With `may_hide`, opaque ops are accepted,
    because the caller will move the join ahead of them.
    """
    pending, seen = [term], set[Term]()
    while pending:
        if (part := pending.pop()) in seen or part.number == 0:
            continue
        seen.add(part)
        operator, carrying = part.operator, [it.has_state for it in part.operands]
        if operator == "state" and part.detail[0] in sums:
            continue
        if operator == "value" and part.has_state and may_hide:
            continue
        if (
            operator in ("add", "sub", "neg")
            or (operator == "reduce" and part.detail[0] == "add")
            or (operator in _CASTS and (may_hide or operator != "resize"))
        ):
            pending += part.operands
        elif operator == "select" and not carrying[0]:
            pending += part.operands[1:]
        elif (operator == "mul" and sum(carrying) == 1) or (
            operator == "div" and carrying == [True, False]
        ):
            pending.append(part.operands[carrying.index(True)])
        else:
            return part
    return None


def not_a_sum(op: Operation, name: str) -> CannotCutError:
    return CannotCutError(
        op,
        f"the pieces' values are added, but {name} is not a sum over the range",
        "join the loop's own values, with a `combine` that does as the loop does, "
        "and compute the rest after the join",
    )
