"""Turns IR values into terms. Broadcasts and transposes become index changes at the leaves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.symbols import referenced_symbol
from ...ir.traversal import attribute, defining_op, ops_of, own_name, terminator
from ..effects import OP_TABLE, Trait
from ..effects.accesses import keyword
from ..footprints import Footprints
from . import terms
from .carried import Carried, element_type, is_plain_step, shape_of
from .monoids import operator_of
from .terms import Axis, Index, Term, make
from .value_numbering import ValueNumbering

VIEWS = ("broadcast", "reshape", "transpose")
_ELEMENTWISE = (*terms.COMMUTATIVE, *terms.EXPONENTIALS, "sub", "div", "neg", "widen", "round")
_ORDERS = ("=", ">", ">=", "<", "<=", "<>")
_FLOAT_PREDICATES = ("", *_ORDERS, "<=>", *(f"{it}?" for it in _ORDERS), "?", "<=>?")
_INTEGER_PREDICATES = ("=", "<>", *("<", "<=", ">", ">=") * 2)
_FIRST_UNSIGNED = 6
_REDUCTION_KINDS = {"maxnumf": "maxnum", "minnumf": "minnum", "maximumf": "maximum"}
_REDUCTION_KINDS |= {"minimumf": "minimum"}
_TALLEST_DATA = 40
"""A longer chain of ops that no carried value feeds becomes a leaf, to bound the recursion."""


class Source:
    """Stands for a value in a term. It compares by identity, so terms of two analyses never mix."""

    def __init__(self, *values: Value) -> None:
        self.values = values
        """The value itself. For a part of an op's result, the values that the part is computed
        from."""


class Element(NamedTuple):
    value: Value
    place: Index


def lanes(value: Value) -> Index:
    """The index that stands for an arbitrary element of the value."""
    return tuple(Axis(it, at) if it > 1 else None for at, it in enumerate(shape_of(value)))


class Vocabulary:
    """What the lifters of one kernel share, so that their terms can be compared."""

    def __init__(self, footprints: Footprints) -> None:
        self.footprints, self.value_numbers = footprints, ValueNumbering(footprints)
        self.origins: dict[Term, list[Element]] = {}
        """The elements that each term was lifted from."""
        self._sources: dict[Value, Source] = {}
        self._heights: dict[Value, int] = {}

    def source(self, value: Value) -> Source:
        return self._sources.setdefault(value, Source(value))

    def is_too_tall(self, value: Value) -> bool:
        """Whether a chain of pure ops is cut off at this value."""
        pending = [value]
        while pending:
            op = defining_op(top := pending[-1])
            is_open = op is not None and self.footprints.only_computes(op)
            operands = unwrapped(op.operands) if op is not None and is_open else []
            if missing := [it for it in operands if it not in self._heights]:
                pending += missing
                continue
            below = (self._heights[it] % _TALLEST_DATA for it in operands)
            self._heights[top] = 1 + max(below, default=0)
            pending.pop()
        return self._heights[value] == _TALLEST_DATA


class Lifter:
    """Lifts the values of one iteration of `carried`, or of code outside any loop.

    `tracks` maps the values that become `state` terms to their track.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        carried: Carried | None = None,
        tracks: Mapping[Value, object] | None = None,
    ) -> None:
        self.vocabulary, self.carried, self._tracks = vocabulary, carried, tracks or {}
        self._terms: dict[Element, Term] = {}
        self._inputs: dict[Element, list[Element]] = {}
        self._users: list[list[Element]] = [[]]

    def term(self, value: Value, index: Index | None = None) -> Term:
        """The term for one element of a value."""
        element = Element(value, lanes(value) if index is None else index)
        self._users[-1].append(element)
        if element not in self._terms:
            self._users.append([])
            found = self._terms[element] = self._lift(*element) or self._opaque(*element)
            self._inputs[element] = self._users.pop()
            self.vocabulary.origins.setdefault(found, []).append(element)
        return self._terms[element]

    def views_between(self, start: Element, end: Element) -> list[Operation] | None:
        """The broadcasts and reshapes, in order, that carry the element `start` to its use in
        `end`."""
        pending, seen = [(end, list[Operation]())], {end}
        while pending:
            element, views = pending.pop()
            if element == start:
                return views
            op = defining_op(element.value)
            is_view = op is not None and OP_TABLE.operator(op) in VIEWS
            for before in self._inputs[element]:
                if before not in seen and (is_view or before.place == element.place):
                    seen.add(before)
                    pending.append((before, [op, *views] if is_view else views))
        return None

    def _states_in(self, value: Value) -> list[Value]:
        if self.carried is not None:
            arguments = (self.carried.arguments[at] for at in sorted(self.carried.sources(value)))
            return [it for it in arguments if it in self._tracks]
        return self.vocabulary.footprints.among_inputs(value, self._tracks) if self._tracks else []

    def _opaque(self, value: Value, index: Index) -> Term:
        hidden = [terms.state(self._tracks[it], (), "") for it in self._states_in(value)]
        is_in_loop = self.carried is not None and self.carried.is_inside(value)
        first = self.vocabulary.value_numbers.first_of(value) if is_in_loop else value
        detail = self.vocabulary.source(first), index
        return make("value", *hidden, type_=element_type(value), detail=detail)

    def _lift(self, value: Value, index: Index) -> Term | None:
        type_ = element_type(value)
        if value in self._tracks:
            return terms.state(self._tracks[value], index, type_)
        if (op := defining_op(value)) is None:
            return None
        operator, operands = OP_TABLE.operator(op), unwrapped(op.operands)
        if operator == "constant":
            number = number_in(op.attributes["value"])
            return None if number is None else terms.constant(number, type_)
        if operator in VIEWS:
            before = _before_view(op, operator, index)
            return None if before is None else self.term(operands[0], before)
        if self.vocabulary.is_too_tall(value) and not self._states_in(value):
            return None
        if own_name(op) == "scf.if":
            position = unwrapped(op.results).index(value)
            arms = [unwrapped(terminator(it.blocks[0]).operands)[position] for it in op.regions]
            return terms.select(self.term(operands[0], ()), *(self.term(it, index) for it in arms))
        if own_name(op) == "scf.for":
            return self._inner_loop(op, value, index) if self._states_in(value) else None
        special = {
            "reduce": self._reduce, "dot": self._dot, "accumulate": self._accumulate,
            "extract": self._extract, "iota": self._iota, "pass_on": self._pass_on,
        }  # fmt: skip
        if operator in special:
            return special[operator](op, value, index)
        if len(op.results) > 1 or len(op.regions):
            return None
        return self._elementwise(op, operator, value, index)

    def _elementwise(
        self, op: Operation, operator: str | None, value: Value, index: Index
    ) -> Term | None:
        is_function = own_name(op).startswith(("arith.", "math.")) or OP_TABLE.has(
            op, Trait.ELEMENTWISE
        )
        is_known = operator or (is_function and self.vocabulary.footprints.only_computes(op))
        if not is_known or not len(op.operands) or not is_plain_step(op):
            return None
        inputs = [self.term(it, index if shape_of(it) else ()) for it in unwrapped(op.operands)]
        type_ = element_type(value)
        if operator in ("cmpf", "cmpi"):
            code, (left, right) = op.attributes["predicate"].value, inputs
            if operator == "cmpf":
                return terms.compare(_FLOAT_PREDICATES[code], left, right)
            return terms.compare(_INTEGER_PREDICATES[code], left, right, code >= _FIRST_UNSIGNED)
        if operator == "fma":
            return make("add", make("mul", *inputs[:2]), inputs[2])
        if operator == "resize_unsigned" and not terms.is_narrow(inputs[0].type):
            operator = "resize"
        # An attribute could turn a maximum into one that keeps NaNs, or change an offset's unit.
        unit = attribute(op, "elem_type")
        is_usual = "nan" not in op.attributes and (unit is None or self._is_only_unit(unit))
        if operator in (*_ELEMENTWISE, "select", "resize", "offset") and is_usual:
            return make(operator, *inputs, type_=type_)
        detail = own_name(op), referenced_symbol(op), str(unit)
        return make("function", *inputs, type_=type_, detail=detail)

    def _is_only_unit(self, unit: Any) -> bool:
        """Whether all of the kernel's offsets and stores of untyped pointers use this element
        type."""
        return self.vocabulary.footprints.pointer_units == {str(unit)}

    def _reduce(self, op: Operation, value: Value, index: Index) -> Term | None:
        source, *start = unwrapped(op.operands)
        if (kind := reduction_kind(op)) is None:
            return None
        axis = attribute(op, "axis")
        dimensions = list(attribute(op, "reduction_dims") or [0 if axis is None else axis.value])
        shape, maker = shape_of(source), defining_op(source)
        if len(shape) == 1 and maker is not None and OP_TABLE.operator(maker) == "reshape":
            source = unwrapped(maker.operands)[0]
            shape = shape_of(source)
            dimensions = list(range(len(shape)))
        inner = list(index)
        for dimension in sorted(dimensions):
            inner.insert(dimension, _new_axis(shape[dimension], tuple(inner)))
        found = _reduction(kind, self.term(source, tuple(inner)), set(inner) - set(index))
        return make(kind, found, self.term(start[0], index)) if start else found

    def _dot(self, op: Operation, value: Value, index: Index) -> Term | None:
        left, right, start = unwrapped(op.operands)
        *batch, row, column = index
        depth, type_ = _new_axis(shape_of(left)[-1], index), element_type(value)
        if self._states_in(left) or self._states_in(right):
            factors = (
                self.term(left, (*batch, row, depth)),
                self.term(right, (*batch, depth, column)),
            )
            product = _reduction("add", make("mul", *factors, type_=type_), {depth})
            return make("add", self.term(start, index), product)
        return self._accumulate(op, value, index)

    def _accumulate(self, op: Operation, value: Value, index: Index) -> Term | None:
        """Lift an op that adds a product of its other operands to its third."""
        others = unwrapped(op.operands)
        if len(others) < 3 or keyword(attribute(op, "kind") or "add") != "add":
            return None
        start = others.pop(2)
        switches = (it for it in others if str(it.type) == terms.BOOLEAN)
        if any(map(self._states_in, others)) or not all(map(self._is_on, switches)):
            return None
        return make("add", self.term(start, index), _part_of(value, index, others))

    def _is_on(self, switch: Value) -> bool:
        """Whether a matmul's "use the accumulator" flag is true, at least after the first
        iteration.

        A flag that is false in the first iteration only drops the start, as a later piece does too.
        """
        if self.carried is not None and switch in self.carried.arguments:
            switch = self.carried.updates[self.carried.arguments.index(switch)]
        return self.term(switch) is terms.TRUE

    def _pass_on(self, op: Operation, value: Value, index: Index) -> Term:
        return self.term(unwrapped(op.operands)[unwrapped(op.results).index(value)], index)

    def _extract(self, op: Operation, value: Value, index: Index) -> Term | None:
        source = unwrapped(op.operands)[0]
        dropped = len(shape_of(source)) - len(index)
        is_whole = set(shape_of(source)[:dropped]) <= {1}
        return self.term(source, (*[None] * dropped, *index)) if is_whole else None

    def _iota(self, op: Operation, value: Value, index: Index) -> Term:
        type_, first = element_type(value), attribute(op, "start")
        start = terms.constant(0 if first is None else first.value, type_)
        if index[0] is None:
            return start
        return make("add", make("iota", type_=type_, detail=(None, index)), start)

    def _inner_loop(self, loop: Operation, value: Value, index: Index) -> Term | None:
        """Lift an inner loop that folds data into one value, as its start folded with that data."""
        inner = Carried(loop, self.vocabulary.footprints)
        position = inner.results.index(value)
        argument, own = inner.arguments[position], object()
        update = Lifter(self.vocabulary, inner, {argument: own}).term(
            inner.updates[position], index
        )
        operator = operator_of(terms.state(own, index, update.type), [update])
        leaves = (it.detail[0] for it in terms.subterms(update) if it.operator == "value")
        inputs = [*inner.bounds, *(it for source in leaves for it in source.values)]
        if operator is None or any(map(self._states_in, inputs)):
            return None
        start = self.term(inner.starts[position], index)
        return make(operator, start, _part_of(value, index, inputs))


def _part_of(value: Value, index: Index, inputs: list[Value]) -> Term:
    """An opaque term for the data that the op of `value` folds into its start."""
    return make("value", type_=element_type(value), detail=(Source(*inputs), index))


def number_in(value: Any) -> float | None:
    if getattr(value, "is_splat", False):
        value = value.get_splat_value()
    number = getattr(value, "value", None)
    return number if isinstance(number, int | float) else None


def _before_view(op: Operation, operator: str, index: Index) -> Index | None:
    shape = shape_of(unwrapped(op.operands)[0])
    if operator == "broadcast":
        own = (*[None] * len(shape), *index)[len(index) :]
        return tuple(it if extent > 1 else None for it, extent in zip(own, shape, strict=True))
    if operator == "transpose":
        order = list(attribute(op, "order") or op.attributes["permutation"])
        return tuple(index[order.index(at)] for at in range(len(order)))
    axes, extents = list(filter(None, index)), [it for it in shape if it > 1]
    if [it.extent for it in axes] != extents or (axes and "allow_reorder" in op.attributes):
        return None
    return tuple(axes.pop(0) if it > 1 else None for it in shape)


def _new_axis(extent: int, beside: Index) -> Axis | None:
    """An axis to reduce over.

    Equal extents get equal axes, so a max and a sum name elements alike.
    """
    number = -1
    while Axis(extent, number) in beside:
        number -= 1
    return Axis(extent, number) if extent > 1 else None


def _reduction(kind: str, body: Term, axes: set[Axis | None]) -> Term:
    bound = frozenset(filter(None, axes))
    return make("reduce", body, detail=(kind, bound)) if bound else body


def reduction_kind(reduction: Operation) -> str | None:
    """The operator by which a reduction op combines one value, or None."""
    if not len(reduction.regions):
        name = keyword(reduction.attributes["kind"])
        return _REDUCTION_KINDS.get(name, name)
    block = reduction.regions[0].blocks[0]
    step, end = ops_of(block)[0], terminator(block)
    combines = set(unwrapped(step.operands)) == set(unwrapped(block.arguments))
    is_all = combines and unwrapped(end.operands) == unwrapped(step.results)
    kind = OP_TABLE.operator(step)
    return kind if is_all and kind in terms.COMMUTATIVE else None
