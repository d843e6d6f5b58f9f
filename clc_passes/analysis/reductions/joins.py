"""What a proof of a reduction is given, and what it gives."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir.bindings import Operation, Value
from . import terms
from .lifting import Lifter, lanes
from .polynomials import NoProofError
from .selections import later
from .terms import Term, select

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


@dataclass(eq=False)
class Spread:
    """The detail of a `spread` term, which gives one value's lanes the shape of a payload."""

    source: Term
    views: list[Operation]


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

    def needs(self, joined: Iterable[Term], other: Term) -> bool:
        """Whether the joins of some states use another."""
        return not {other, later(other)}.isdisjoint(terms.states(*map(self.join, joined)))

    def join(self, own: Term) -> Term:
        return select(self.keeps.get(own, terms.FALSE), own, self.joins[own])


class Assumptions(NamedTuple):
    may_be_empty: bool = False
    """Whether a piece may run no round in some thread."""
    floor: float | None = None
    """Set if every key is to have a floor, for a `combine` that may not bear -inf."""


def state_of(track: int, value: Value, type_: str) -> Term:
    return terms.state(track, lanes(value), type_)


@contextmanager
def blaming(own: Term) -> Iterator[None]:
    try:
        yield
    except NoProofError as error:
        raise UnprovedTrackError(own.detail[0], error) from None
    except RecursionError:
        cause = NoProofError("has an update that is too long to analyse")
        raise UnprovedTrackError(own.detail[0], cause) from None
