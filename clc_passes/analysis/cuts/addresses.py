"""Proves that the order of a loop's iterations does not matter to the memory that they write.

Atomics of one kind commute. Stores must go to different addresses in each iteration. If that
depends on a stride that is known only at run time, the proof is a condition, and a tile is cut only
when the condition holds.
"""

import functools
from typing import NamedTuple

from ...dialect.kernel import block_size
from ...dialect.loop import options_of
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import ancestors, defining_op
from ..effects import OP_TABLE, Effect
from ..effects.accesses import address_and_masks, stored, write_operator
from ..grid_ids import gpu_axis
from ..reductions import terms
from ..reductions.carried import shape_of
from ..reductions.polynomials import Monomial, Polynomial, as_term, expand
from ..reductions.terms import FALSE, TRUE, Term, make
from ..uniformity import Group
from .reduction import CutLoop
from .refusal import CannotCutError
from .tile import TileAnalysis

WIDE = "i64"
_ITERATION = make("iteration number", type_=WIDE)


def trips(number: int) -> Term:
    """The term that stands for the trip count of the loop with this number."""
    return make("trips", type_=WIDE, detail=number)


def condition_for_writes(tile: TileAnalysis, loops: list[CutLoop]) -> Term:
    """The run-time condition under which the loops' iterations may write in any order."""
    footprints, condition = tile.footprints, TRUE
    accesses = [
        (loop, op)
        for loop in loops
        for op in footprints.accesses(loop.carried.loop, Effect.READS | Effect.WRITES)
    ]
    for number, loop in enumerate(loops):
        for write in footprints.global_writes(loop.carried.loop):
            written, operator = footprints.objects(write, Effect.WRITES), write_operator(write)
            aliasing = [
                it
                for it in accesses
                if footprints.may_overlap(written, tile.memory.touched_by(it[1]))
            ]
            if operator in terms.COMMUTATIVE:
                others = [op for _, op in aliasing if write_operator(op) != operator]
                holds = FALSE if others else TRUE
            elif operator == "assign" and all(it is loop for it, _ in aliasing):
                holds = _Addresses(tile, loop, trips(number)).are_apart(
                    write, [op for _, op in aliasing]
                )
            else:
                holds = FALSE
            if holds is FALSE:
                raise CannotCutError(
                    write,
                    "this write is not proved to be apart from what other iterations read or write",
                )
            condition = make("and", condition, holds)
    return condition


def moves_with(tile: TileAnalysis, loop: CutLoop, position: int, start: Value) -> bool:
    """Whether a carried value that is initialized from `start` advances in step with the index."""
    lift, carried = tile.lifter.term, loop.carried
    found = _Addresses(tile, loop, _ITERATION).moving(lift(carried.arguments[position]))
    if found is None or any(lift(start) in list(terms.subterms(it))[1:] for it in found.atoms):
        return False
    return found.coefficient(lift(start)) * expand(lift(carried.bounds[2])) == found.coefficient(
        _ITERATION
    )


class _Linear(NamedTuple):
    """An integer as `base` plus a multiple of each variable: the iteration number and the lanes."""

    base: Polynomial
    factors: dict[object, Polynomial]


class _Addresses:
    def __init__(self, tile: TileAnalysis, loop: CutLoop, trip_count: Term) -> None:
        self._tile, self._loop, self._carried, self._trip_count = (
            tile,
            loop,
            loop.carried,
            trip_count,
        )
        self._extents: dict[object, Term] = {}

    def are_apart(self, write: Operation, accesses: list[Operation]) -> Term:
        """The condition under which no two iterations touch the same address that `write` writes.

        `accesses` are the ops that may alias it. Each must use the same address as the write.
        """
        lift, value = self._tile.lifter.term, stored(write)
        address, _ = address_and_masks(write)
        is_mapped = any(it in write.attributes for it in ("map", "permutation_map"))
        if value is None or is_mapped or self._carried.loop not in ancestors(write):
            return FALSE
        limits = None
        for op in accesses:
            own, masks = address_and_masks(op)
            moved = stored(op) or next(iter(unwrapped(op.results)), None)
            shape = None if moved is None else shape_of(moved)
            is_same_address = list(map(lift, own[: len(address)])) == list(map(lift, address))
            if not is_same_address or shape != shape_of(value):
                return FALSE
            found = (
                terms.subterms(lift(it), within=lambda it: it.operator == "and") for it in masks
            )
            conjuncts = {it for each in found for it in each}
            limits = conjuncts if limits is None else limits & conjuncts
        known = [
            it for it in map(self._limit, sorted(limits or (), key=lambda it: it.serial)) if it
        ]
        base, *indices = address
        if not indices:
            return self._differs(base, 1, known)
        if not self._carried.is_fixed(base) or any(map(shape_of, indices)):
            return FALSE
        extents = (*[1] * len(indices), *shape_of(value))[-len(indices) :]
        differences = (self._differs(*it, known) for it in zip(indices, extents, strict=True))
        return functools.reduce(functools.partial(make, "or"), differences)

    def _limit(self, test: Term) -> _Linear | None:
        """Rewrite a mask's comparison as `expression < 0`, and return the expression."""
        if test.operator != "compare" or test.operands[0].is_float or test.detail[1]:
            return None
        outcomes = test.detail[0]
        if (terms.LESS in outcomes) == (terms.GREATER in outcomes):
            return None
        low, high = test.operands if terms.LESS in outcomes else test.operands[::-1]
        slack = terms.constant(terms.EQUAL in outcomes, low.type)
        return self._linear(make("sub", make("sub", low, high), slack))

    def _differs(self, place: Value, width: int, limits: list[_Linear]) -> Term:
        """The condition under which an index differs between any two iterations, for any two lanes.

        It holds if the lanes of one iteration span less than the index advances in an iteration.
        One *major* variable, such as a row, is exempt if its stride exceeds what all the others
        span over the whole loop.
        """
        found = self._linear(self._tile.lifter.term(place))
        if found is None or _ITERATION not in found.factors:
            return FALSE
        factors = dict(found.factors)
        stride, holds = _size(factors.pop(_ITERATION)), FALSE
        if (unmasked := self._span(factors, [], width)) is not None:
            holds = terms.compare(terms.LESS, unmasked, stride)
        widest = (it for it, factor in factors.items() if _may_exceed(_size(factor), stride))
        for major in (None, *widest):
            minor = {it: factor for it, factor in factors.items() if it is not major}
            if (span := self._span(minor, limits, width)) is None:
                continue
            fits = terms.compare(terms.LESS, span, stride)
            if major is not None:
                total = make("add", span, make("mul", stride, _less_one(self._trip_count)))
                for limited in self._limited_spans(found.factors, minor, limits, width):
                    total = make("minsi", total, limited)
                fits = make("and", fits, terms.compare(terms.LESS, total, _size(factors[major])))
            holds = make("or", holds, fits)
        return holds

    def _span(
        self, factors: dict[object, Polynomial], limits: list[_Linear], width: int
    ) -> Term | None:
        """The distance from the lowest to the highest index, or None if a variable's extent is
        unknown."""
        span = terms.constant(width - 1, WIDE)
        for variable, factor in factors.items():
            if (extent := self._extents.get(variable)) is None:
                return None
            for limit in (it for it in limits if it.factors == {variable: Polynomial.of(1)}):
                extent = make("minsi", extent, as_term(limit.base.scaled(-1), WIDE))
            span = make("add", span, make("mul", _size(factor), _less_one(extent)))
        return span

    def _limited_spans(
        self,
        factors: dict[object, Polynomial],
        minor: dict[object, Polynomial],
        limits: list[_Linear],
        width: int,
    ) -> list[Term]:
        """Bounds on the span over the whole loop, from masks such as `start + lanes < n`."""
        found = []
        for limit in (it for it in limits if _ITERATION in it.factors):
            numbers = [it.number or 0 for it in limit.factors.values()]
            if min(numbers) <= 0 or not limit.factors.keys() <= {_ITERATION, *minor}:
                continue
            unit = next((factors[it] for it, own in limit.factors.items() if own.number == 1), None)
            if unit is not None and all(
                factors[it] == unit * own for it, own in limit.factors.items()
            ):
                rest = {it: factor for it, factor in minor.items() if it not in limit.factors}
                covered = make("mul", _size(unit), _less_one(as_term(limit.base.scaled(-1), WIDE)))
                if (span := self._span(rest, limits, width)) is not None:
                    found.append(make("add", covered, span))
        return found

    def _linear(self, term: Term) -> _Linear | None:
        """The term as a linear function of the iteration number and the lanes, if it is one."""
        moving = {it: self.moving(it) for it in terms.subterms(term) if it.operator == "value"}
        base, factors = Polynomial(), dict[object, Polynomial]()
        known = {
            leaf: it
            for leaf, it in moving.items()
            if it is not None and not terms.is_narrow(leaf.type)
        }
        for monomial, coefficient in expand(term, known).items():
            if not all(it is _ITERATION or self._is_fixed(it) for it in monomial.atoms):
                return None
            varying = frozenset(it for it in monomial.powers if self._varies(it[0]))
            factor = Polynomial({Monomial(monomial.powers - varying): coefficient})
            if not varying:
                base += factor
                continue
            (atom, power), *others = varying
            if (others or power != 1) and _ITERATION in dict(varying):
                return None
            variable = varying if others or power != 1 else atom
            factors[variable] = factors.get(variable, Polynomial()) + factor
            if variable is atom and (extent := self._extent(atom)):
                self._extents[atom] = terms.constant(extent, WIDE)
        return _Linear(base, factors)

    def moving(self, leaf: Term) -> Polynomial | None:
        """The loop's index, or a value that advances by a fixed amount, in terms of the
        iteration."""
        carried, lift, (source, index) = self._carried, self._tile.lifter.term, leaf.detail
        value = source.values[0] if len(source.values) == 1 else None
        if value is not None and value == carried.index:
            start, _, step = (expand(lift(it)) for it in carried.bounds)
            return start + step * Polynomial.of(_ITERATION)
        for position, steps in self._loop.steps.items():
            if value is not None and value == carried.arguments[position]:
                moved = Polynomial()
                for op, at in steps:
                    if len(op.operands) != 2 or OP_TABLE.operator(op) == "advance":
                        return None
                    amount = expand(lift(unwrapped(op.operands)[1 - at], index))
                    moved += amount.scaled(-1 if OP_TABLE.operator(op) == "sub" else 1)
                return expand(lift(carried.starts[position], index)) + moved * Polynomial.of(
                    _ITERATION
                )
        return None

    def _leaves(self, term: Term) -> list[Value]:
        found = (it.detail[0] for it in terms.subterms(term) if it.operator == "value")
        return [it for source in found for it in source.values]

    def _is_fixed(self, atom: Term) -> bool:
        return all(map(self._carried.is_fixed, self._leaves(atom)))

    def _varies(self, atom: Term) -> bool:
        """Whether it may differ between iterations, lanes or threads."""
        if atom is _ITERATION or atom.axes:
            return True
        threads, leaves = self._tile.threads, self._leaves(atom)
        if options_of(self._tile.loop).warps:  # Only part of the block computes a role's values.
            return any(map(threads.differ_on, leaves))
        return not threads.agree_on(leaves, Group.BLOCK)

    def _extent(self, atom: Term) -> int | None:
        """How many values a lane or thread index takes. It counts from zero."""
        if atom.operator == "iota":
            return next(iter(atom.axes)).extent
        op = defining_op(self._leaves(atom)[0]) if atom.operator == "value" else None
        block = block_size(self._tile.code.kernel)
        if op is None or block is None:
            return None
        if op.name.startswith("nvvm.read.ptx.sreg.tid."):
            return block["xyz".index(op.name[-1])]
        return block[gpu_axis(op)] if op.name == "gpu.thread_id" else None


def _size(factor: Polynomial) -> Term:
    return make("abs", as_term(factor, WIDE))


def _may_exceed(size: Term, other: Term) -> bool:
    return size.number is None or size.number > (other.number or 1)


def _less_one(term: Term) -> Term:
    return make("sub", term, terms.constant(1, WIDE))
