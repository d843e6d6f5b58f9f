"""The inputs and the results of a proof that a loop is a reduction."""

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


class Iteration(NamedTuple):
    """One loop's body. Both mappings are by *track*, the number of a value of the reduction."""

    lifter: Lifter
    arguments: Mapping[int, Value]
    updates: Mapping[int, Value]

    def update(self, own: Term) -> Term:
        """The term for a state's value after one iteration."""
        track, index = own.detail
        return self.lifter.term(self.updates[track], index) if track in self.updates else own


class UnprovedTrackError(Exception):
    def __init__(self, track: int, error: NoProofError) -> None:
        super().__init__(error.cause)
        self.track, self.cause, self.term = track, error.cause or _UNKNOWN, error.term


@dataclass(eq=False)
class Spread:
    """The detail of a `spread` term, which broadcasts `source` to a payload's shape by `views`."""

    source: Term
    views: list[Operation]


@dataclass
class Folds:
    """How the pieces join. Each mapping is by state."""

    joins: dict[Term, Term] = field(default_factory=dict)
    """The joined value, in terms of the earlier piece's states and their `later` counterparts."""
    later_starts: dict[Term, Term] = field(default_factory=dict)
    """The start of a later piece. Within it, the state itself means the first piece's start."""
    operators: dict[Term, str] = field(default_factory=dict)
    """The operator of each value that is a plain monoid, such as a sum."""
    flags: dict[Term, list[Term]] = field(default_factory=dict)
    """Extra booleans that the loops must carry, with each loop's update. They start false."""
    keeps: dict[Term, Term] = field(default_factory=dict)
    """The condition under which the earlier piece's value is kept unjoined. A floor needs this."""

    def needs(self, joined: Iterable[Term], other: Term) -> bool:
        """Whether the joins of some states use another."""
        return not {other, later(other)}.isdisjoint(terms.states(*map(self.join, joined)))

    def join(self, own: Term) -> Term:
        return select(self.keeps.get(own, terms.FALSE), own, self.joins[own])


class Assumptions(NamedTuple):
    may_be_empty: bool = False
    """Whether a piece may run no iteration in some thread."""
    floor: float | None = None
    """If set, every key gets a floor of at least this, since the user's `combine` may fail on
    -inf."""


def state_of(track: int, value: Value, type_: str) -> Term:
    return terms.state(track, lanes(value), type_)


@contextmanager
def blaming(own: Term) -> Iterator[None]:
    """Turn a failed proof in the `with` into an error about the track of this state."""
    try:
        yield
    except NoProofError as error:
        raise UnprovedTrackError(own.detail[0], error) from None
    except RecursionError:
        cause = NoProofError("has an update that is too long to analyse")
        raise UnprovedTrackError(own.detail[0], cause) from None
