"""A normal form for sums of products of terms and exponentials, in which equal sums compare
equal."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from .terms import Term, constant, converted, is_float, is_narrow, make

_TOLERANCE = 4e-7
"""Kernels spell log2(e) to about this precision."""
_MOST_MONOMIALS = 256


class NoProofError(Exception):
    """A proof failed. `term` is where it stopped, if that is known."""

    def __init__(self, cause: str = "", term: Term | None = None) -> None:
        super().__init__(cause)
        self.cause, self.term = cause, term


class Monomial(NamedTuple):
    powers: frozenset[tuple[Term, int]] = frozenset()
    exponent: frozenset[tuple[Monomial, float]] = frozenset()
    """The items of a polynomial, whose natural exponential is one more factor."""

    @property
    def atoms(self) -> list[Term]:
        inner = [atom for monomial, _ in self.exponent for atom in monomial.atoms]
        return [atom for atom, _ in self.powers] + inner

    @property
    def has_state(self) -> bool:
        return any(it.has_state for it in self.atoms)

    def times(self, other: Monomial, power: int = 1) -> Monomial:
        powers = Counter(dict(self.powers))
        powers.update({atom: count * power for atom, count in other.powers})
        exponent = Polynomial(self.exponent) + Polynomial(other.exponent).scaled(power)
        return Monomial(
            frozenset(it for it in powers.items() if it[1]), frozenset(exponent.items())
        )


ONE = Monomial()


class Polynomial(dict[Monomial, float]):
    """Maps monomials to coefficients. Integer coefficients compare exactly, and floats closely."""

    @classmethod
    def of(cls, atom: Term | float) -> Polynomial:
        if isinstance(atom, Term):
            return cls({Monomial(frozenset([(atom, 1)])): 1})
        return cls({ONE: atom} if atom else {})

    @classmethod
    def total(cls, items: Iterable[tuple[Monomial, float]]) -> Polynomial:
        found = cls()
        for monomial, coefficient in items:
            before = found.pop(monomial, 0)
            if not _are_close(before, -coefficient):
                found[monomial] = before + coefficient
        if len(found) > _MOST_MONOMIALS:
            raise NoProofError("has an update that is too long to analyse")
        return found

    def __add__(self, other: Polynomial) -> Polynomial:
        return self.total([*self.items(), *other.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other.scaled(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return self.total((a.times(b), x * y) for a, x in self.items() for b, y in other.items())

    def scaled(self, factor: float) -> Polynomial:
        return self.total((monomial, it * factor) for monomial, it in self.items())

    def inverse(self) -> Polynomial | None:
        """The reciprocal, or None unless the polynomial is a single product."""
        if len(self) != 1:
            return None
        ((monomial, coefficient),) = self.items()
        return Polynomial({ONE.times(monomial, -1): 1 / coefficient})

    def exponential(self) -> Polynomial:
        return Polynomial({Monomial(exponent=frozenset(self.items())): 1})

    def part(self, wanted: Callable[[Monomial], bool]) -> Polynomial:
        return Polynomial({monomial: it for monomial, it in self.items() if wanted(monomial)})

    def coefficient(self, atom: Term) -> Polynomial:
        """The polynomial that multiplies the first power of `atom`."""
        inverse = Polynomial({Monomial(frozenset([(atom, -1)])): 1})
        return self.part(lambda it: (atom, 1) in it.powers) * inverse

    @property
    def atoms(self) -> list[Term]:
        found = {atom for monomial in self for atom in monomial.atoms}
        return sorted(found, key=lambda it: it.serial)

    @property
    def number(self) -> float | None:
        return self.get(ONE, 0) if self.keys() <= {ONE} else None

    def is_close(self, other: Polynomial) -> bool:
        def matches(one: tuple[Monomial, float], two: tuple[Monomial, float]) -> bool:
            exponents = Polynomial(one[0].exponent) - Polynomial(two[0].exponent)
            return one[0].powers == two[0].powers and _are_close(one[1], two[1]) and not exponents

        found = (any(matches(it, its) for its in other.items()) for it in self.items())
        return len(self) == len(other) and all(found)


def _are_close(one: float, other: float) -> bool:
    are_exact = isinstance(one, int) and isinstance(other, int)
    return one == other if are_exact else math.isclose(one, other, rel_tol=_TOLERANCE)


def expand(term: Term, known: Mapping[Term, Polynomial] | None = None) -> Polynomial:
    """Multiply out the sums and products at the top of a term. The other subterms become atoms.

    Raises if a carried float is added to itself, since floats do not cancel as real numbers do.
    """
    done = dict(known or {})

    def visit(term: Term) -> Polynomial:
        if term not in done:
            try:
                done[term] = expanded(term)
            except NoProofError:
                if term.has_state:
                    raise
                done[term] = Polynomial.of(term)
        return done[term]

    def expanded(term: Term) -> Polynomial:
        operator, operands = term.operator, term.operands
        if term.number is not None and math.isfinite(term.number):
            return Polynomial.of(term.number)
        if is_narrow(term.type):
            return Polynomial.of(term)
        if operator in ("add", "sub", "offset"):
            left, right = map(visit, operands)
            if term.is_float and not known:
                check_apart(left, right, term)
            return left - right if operator == "sub" else left + right
        if operator == "mul":
            return visit(operands[0]) * visit(operands[1])
        if operator == "div" and not operands[1].has_state:
            inverse = visit(operands[1]).inverse() or Polynomial.of(operands[1]).inverse()
            assert inverse is not None
            return visit(operands[0]) * inverse
        if operator in ("neg", "widen", "resize"):
            return visit(operands[0]).scaled(-1 if operator == "neg" else 1)
        return Polynomial.of(term)

    return visit(term)


def check_apart(left: Polynomial, right: Polynomial, term: Term) -> None:
    if any(atom.has_state for it in left.keys() & right.keys() for atom, _ in it.powers):
        raise NoProofError("is added to itself, or taken from itself", term)


def as_term(polynomial: Polynomial, type_: str) -> Term:
    """Convert a polynomial that has no exponentials back to a term."""
    total = constant(0, type_)
    for monomial, coefficient in polynomial.items():
        product = constant(
            1 if is_float(type_) and _are_close(coefficient, 1.0) else coefficient, type_
        )
        for atom, power in sorted(monomial.powers, key=lambda it: it[0].serial):
            for _ in range(abs(power)):
                product = make("mul" if power > 0 else "div", product, converted(atom, type_))
        total = make("add", total, product)
    return total
