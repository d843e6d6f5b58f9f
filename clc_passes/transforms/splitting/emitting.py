"""Emits terms as ops."""

from collections.abc import Mapping

from ...analysis.cuts.tile import TileAnalysis
from ...analysis.effects import OP_TABLE
from ...analysis.reductions import terms
from ...analysis.reductions.carried import element_type, is_shaped
from ...analysis.reductions.lifting import lanes
from ...analysis.reductions.terms import Term
from ...ir.bindings import Operation, Type, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import ancestors, defining_op
from .editing import Copies, copy_ops

_FLOAT_PREDICATES = {"": 0, "=": 1, ">": 2, "=>": 3, "<": 4, "<=": 5, "<>": 6, "<=>": 7, "?": 14}
_INTEGER_PREDICATES = {"=": 0, "<>": 1, "<": 2, "<=": 3, ">": 4, "=>": 5}
_UNORDERED, _UNSIGNED = 7, 4
_NAMES = {"exp2": "math.exp2", "select": "arith.select"}
_NAMES |= {it: f"arith.{it}" for it in terms.EXTREMES if it.endswith("i")}
_BITS = {"index": 64}


class UnavailableError(Exception):
    """A term needs a value that cannot be had where it is emitted."""

    def __init__(self, term: Term) -> None:
        super().__init__(term)
        self.term = term


def with_element(builder: Builder, type_: Type, element: str) -> Type:
    """A type of the same shape and layout."""
    text = str(type_)
    if not text.startswith(("tensor<", "vector<")):
        return builder.type(element)
    return builder.type(
        text.replace(f"x{type_.element_type}", f"x{element}", 1)
        if type_.shape
        else text.replace(f"<{type_.element_type}", f"<{element}", 1)
    )


def splat(builder: Builder, scalar: Value, like: Type) -> Value:
    type_ = with_element(builder, like, str(scalar.type))
    if type_ == scalar.type:
        return scalar
    return builder.expr(OP_TABLE.splats[str(type_).partition("<")[0]], [scalar], type_).value


def convert(builder: Builder, value: Value, element: str) -> Value:
    """Convert between float types, or between signed integer types."""
    own, type_ = element_type(value), with_element(builder, value.type, element)
    if own == element:
        return value
    if "index" in (own, element):
        return builder.expr("arith.index_cast", [value], type_).value
    before, wanted = (builder.type(it).width for it in (own, element))
    if not terms.is_float(own):
        return builder.expr(
            "arith.extsi" if wanted > before else "arith.trunci", [value], type_
        ).value
    if before == wanted:
        return convert(builder, convert(builder, value, "f32"), element)
    return builder.expr("arith.extf" if wanted > before else "arith.truncf", [value], type_).value


class Emitter:
    """Emits before `place`. A term takes the shape of the value that it is emitted `like`."""

    def __init__(self, tile: TileAnalysis, place: Operation, known: Mapping[Term, Value]) -> None:
        self.builder = Builder.before(place)
        self._origins, self._known = tile.vocabulary.origins, known
        self._is_pure = tile.is_pure
        self._blocks = [it.block for it in (place, *ancestors(place))[:-1]]
        self._emitted: dict[tuple[Term, str], Value] = {}
        self._copies: Copies = {}

    def emit(self, term: Term, like: Type) -> Value:
        key = term, str(with_element(self.builder, like, "i1"))
        if key not in self._emitted:
            self._emitted[key] = self._known.get(term) or self._emit(term, like)
        return self._emitted[key]

    def visible(self, value: Value) -> Value | None:
        """The value, or a copy of it if it is computed in a region from values outside that."""
        op = defining_op(value)
        block = value.owner if op is None else op.block
        if block in self._blocks or len(block.region.blocks) > 1:
            return value
        if value not in self._copies:
            if op is None or len(op.regions) or not self._is_pure(value):
                return None
            operands = unwrapped(op.operands)
            found = [self.visible(it) for it in operands]
            if any(it is None for it in found):
                return None
            self._copies.update(zip(operands, found, strict=True))
            copy_ops(self.builder, [op], self._copies)
        return self._copies[value]

    def _emit(self, term: Term, like: Type) -> Value:
        builder, operator = self.builder, term.operator
        type_ = with_element(builder, like, term.type)
        if term.number is not None:
            kind = builder.ir.FloatAttr if term.is_float else builder.ir.IntegerAttr
            with builder.location:
                number = kind.get(builder.type(term.type), term.number)
            return splat(
                builder, builder.expr("arith.constant", [], term.type, value=number).value, like
            )
        if operator == "spread":
            return self._spread(term, type_)
        if not term.has_state and (found := self._existing(term, type_)) is not None:
            return found
        if operator in ("value", "state", "function", "reduce", "iota", "sum"):
            raise UnavailableError(term)
        operands = [self.emit(it, like) for it in term.operands]
        if operator in ("convert", "widen", "round", "resize"):
            return convert(builder, operands[0], term.type)
        if operator == "compare":
            name = "arith.cmpf" if term.operands[0].is_float else "arith.cmpi"
            return builder.expr(name, operands, type_, predicate=str(_predicate(term))).value
        if operator == "abs":
            zero = self.emit(terms.constant(0, term.type), like)
            negated = builder.expr("arith.subi", [zero, operands[0]], type_)
            return builder.expr("arith.maxsi", [operands[0], negated], type_).value
        name = _NAMES.get(operator) or f"arith.{operator}{'f' if term.is_float else 'i'}"
        return builder.expr(name, operands, type_).value

    def _existing(self, term: Term, type_: Type) -> Value | None:
        for value, index in self._origins.get(term, ()):
            is_alike = value.type == type_ and index == lanes(value)
            if (is_alike or not is_shaped(value)) and (found := self.visible(value)) is not None:
                return found if is_alike else splat(self.builder, found, type_)
        return None

    def _spread(self, term: Term, type_: Type) -> Value:
        source, views = term.detail.source, term.detail.views
        value = self.emit(term.operands[0], self._known[source].type)
        if not is_shaped(value):
            return splat(self.builder, value, type_)
        for view in views:
            result = unwrapped(self.builder.copy(view, [value]).results)[0]
            result.set_type(with_element(self.builder, result.type, term.type))
            value = result
        return value


def _predicate(comparison: Term) -> int:
    outcomes, is_unsigned = comparison.detail
    ordered = "".join(sorted(outcomes - {terms.UNORDERED}))
    if not comparison.operands[0].is_float:
        code = _INTEGER_PREDICATES[ordered]
        return code + _UNSIGNED * (is_unsigned and code > 1)
    if terms.UNORDERED not in outcomes:
        return _FLOAT_PREDICATES[ordered]
    return {"": 14, "<=>": 15}.get(ordered) or _FLOAT_PREDICATES[ordered] + _UNORDERED
