"""Builds the calls from host code into models."""

import math
import re
from collections.abc import Sequence
from typing import Any

from ...ir.bindings import UPSTREAM, Attribute, Block, Location, Operation, Type, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.traversal import attribute, attribute_names
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from ..models import warps
from ..models.registry import Model
from .uses import is_surely_stored

_WORD = 64
_SHUFFLES = warps.shuffle, warps.portable_shuffle, warps.broadcast
_FILE_LOCATION = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):(\d+)')
_ENUM = re.compile(r"#[\w.]+<(?:\w+ +)?([\w.]+)>")
_LLVM = UPSTREAM.submodule("dialects.llvm")
ir = UPSTREAM.ir


def site_of(op: Operation, name: str | None = None) -> Site:
    return Site(
        name or op.name,
        location_of(op),
        {key: _python_value(attribute(op, key)) for key in attribute_names(op)},
        tuple(str(operand.type) for operand in op.operands),
        any(True for result in unwrapped(op.results) for _ in result.uses),
    )


def location_of(op: Operation) -> str:
    if not (found := _FILE_LOCATION.search(str(op.location))):
        return "<unknown>"
    name = ir.Attribute.parse(f'"{found[1]}"', op.location.context).value
    return f"{name}:{found[2]}:{found[3]}"


def _python_value(value: Attribute) -> Any:
    if isinstance(value, ir.UnitAttr):
        return True
    if isinstance(value, ir.StringAttr):
        return value.value_bytes.decode(errors="replace")
    if isinstance(value, ir.BoolAttr | ir.IntegerAttr | ir.FlatSymbolRefAttr):
        return value.value
    if isinstance(value, ir.DenseI32ArrayAttr):
        return list(value)
    found = _ENUM.fullmatch(str(value))
    return found[1] if found else str(value)


def refusal(op: Operation, detail: str = "") -> RuleError:
    return RuleError("not-modelled", site_of(op), f"{detail} is not modelled".strip())


def is_pointer(type_: Type) -> bool:
    return str(type_).startswith("!llvm.ptr")


def address_space(type_: Type) -> int:
    """Of a pointer, or of a vector of pointers."""
    return int(found[1]) if (found := re.search(r"ptr<(\d+)>", str(type_))) else 0


def bit_width(type_: Type) -> int:
    """Of a scalar, a pointer or a vector of those; 0 for anything else."""
    if isinstance(type_, ir.VectorType):
        return math.prod(type_.shape) * bit_width(type_.element_type)
    if is_pointer(type_) or isinstance(type_, ir.IndexType):
        return _WORD
    return type_.width if isinstance(type_, ir.IntegerType | ir.FloatType) else 0


class HostBuilder(Builder):
    """Adds the `llvm` ops that move values in and out of models."""

    @classmethod
    def at_start(cls, block: Block, location: Location) -> "HostBuilder":
        return cls(location, ir.InsertionPoint.at_block_begin(block))

    def word(self, number: int, type_: Type | str = "i64") -> Expr:
        type_ = self.type(type_)
        return self.expr("llvm.mlir.constant", [], type_, value=ir.IntegerAttr.get(type_, number))

    def binary(self, name: str, left: Expr, right: Expr | int) -> Expr:
        other = self.word(right, left.type) if isinstance(right, int) else right
        return self.expr(f"llvm.{name}", [left, other], left.type)

    def compare(self, predicate: str, left: Expr, right: Expr | int) -> Expr:
        other = self.word(right, left.type) if isinstance(right, int) else right
        number = str(int(getattr(_LLVM.ICmpPredicate, predicate)))
        return self.expr("llvm.icmp", [left, other], like(left.type, "i1"), predicate=number)

    def call(self, callee: str, operands: Sequence[Expr], *results: str) -> Operation:
        return self.op(
            "llvm.call",
            operands,
            results,
            callee=ir.FlatSymbolRefAttr.get(callee, self.context),
            operandSegmentSizes=f"array<i32: {len(operands)}, 0>",
            op_bundle_sizes="array<i32>",
        )

    def call_for(self, callee: str, operands: Sequence[Expr], result: str) -> Expr:
        return self.wrap(self.call(callee, operands, result).results)[0]

    def size_of(self, type_: Type) -> Expr:
        null = self.expr("llvm.mlir.zero", [], "!llvm.ptr")
        element = ir.TypeAttr.get(type_, self.context)
        end = self.expr(
            "llvm.getelementptr",
            [null],
            "!llvm.ptr",
            elem_type=element,
            rawConstantIndices="array<i32: 1>",
        )
        return self.bits(end)

    def resize(self, integer: Expr, width: int) -> Expr:
        if integer.type.width == width:
            return integer
        name = "llvm.zext" if width > integer.type.width else "llvm.trunc"
        return self.expr(name, [integer], f"i{width}")

    def bits(self, value: Expr) -> Expr:
        """Any value that has a `bit_width`, as one integer."""
        if isinstance(value.type, ir.IndexType):
            return value.to("i64")
        if "!llvm.ptr" in str(value.type):
            value = self.expr("llvm.ptrtoint", [value], like(value.type, "i64"))
        if isinstance(value.type, ir.IntegerType):
            return value
        return self.expr("llvm.bitcast", [value], f"i{bit_width(value.type)}")

    def from_bits(self, bits: Expr, type_: Type) -> Expr:
        bits = self.resize(bits, bit_width(type_))
        if isinstance(type_, ir.IndexType):
            return bits.to(type_)
        holds_pointers = "!llvm.ptr" in str(type_)
        plain_type = self.type(like(type_, "i64")) if holds_pointers else type_
        value = bits if plain_type == bits.type else self.expr("llvm.bitcast", [bits], plain_type)
        return self.expr("llvm.inttoptr", [value], type_) if holds_pointers else value

    def field(self, bits: Expr, start: int, width: int) -> Expr:
        return self.resize(self.binary("lshr", bits, start) if start else bits, width)


def like(type_: Type, element: str) -> str:
    """`element`, or a vector of it as long as `type_`."""
    return f"vector<{type_.shape[0]}x{element}>" if isinstance(type_, ir.VectorType) else element


def builder_before(op: Operation) -> HostBuilder:
    return HostBuilder(op.location, ir.InsertionPoint(op))


class Calls:
    """Emits calls, and keeps alive the Python objects whose addresses they hold."""

    def __init__(self) -> None:
        self.arities: set[int] = set()
        self.sites: list[Site | None] = [None]
        self._objects: list[Any] = []

    def enlist(self, site: Site) -> None:
        """Give a number to an op that may touch global memory, or is an atomic update."""
        site.number = len(self.sites)
        self.sites.append(site)

    def emit(
        self,
        b: HostBuilder,
        model: Model,
        site: Site,
        operands: Sequence[Expr | None] = (),
        results: Sequence[Type | str] = (),
        when: Expr | None = None,
    ) -> list[Expr]:
        """Call `model`, if `when`; the results are zero otherwise."""
        types = [b.type(result) for result in results]
        groups = [[] if it is None else _words(b, it) for it in operands]
        widths = [bit_width(type_) for type_ in types]
        if len(widths) > 1 or sum(widths) > _WORD or any(len(group) != 1 for group in groups):
            model = adapted(model, [len(group) for group in groups], widths)
        answer = self._call(b, model, site, [word for group in groups for word in group], when)
        total = max(sum(widths), _WORD)
        answer = b.resize(answer, total)
        for start in range(_WORD, total, _WORD):
            word = b.resize(self._call(b, next_word, site, [], when), total)
            answer = b.binary("or", answer, b.binary("shl", word, start))
        starts = [sum(widths[:index]) for index in range(len(widths))]
        return [
            b.from_bits(b.field(answer, start, width), type_)
            for start, width, type_ in zip(starts, widths, types, strict=True)
        ]

    def replace(
        self,
        op: Operation,
        model: Model,
        site: Site,
        operands: Sequence[Expr | None],
        when: Expr | None = None,
    ) -> None:
        """Put a call of `model` in the place of `op`."""
        b, results = builder_before(op), unwrapped(op.results)
        is_struct = len(results) == 1 and isinstance(results[0].type, _LLVM.StructType)
        types = results[0].type.body if is_struct else [result.type for result in results]
        for type_ in (*types, *(it.type for it in operands if it is not None)):
            if not bit_width(type_):
                raise refusal(op, f"on '{type_}'")
        if any(is_pointer(it) and address_space(it) <= 1 for it in (x.type for x in op.operands)):
            self.enlist(site)
        if model in _SHUFFLES:
            site.attributes[warps.SURELY_USED] = is_surely_stored(results[0])
        values = self.emit(b, model, site, operands, types, when)
        if is_struct:
            values = [_struct(b, results[0].type, values)]
        for result, value in zip(results, values, strict=True):
            result.replace_all_uses_with(value.value)
        op.erase()

    def _call(
        self, b: HostBuilder, model: Model, site: Site, words: list[Expr], when: Expr | None
    ) -> Expr:
        self._objects += model, site
        self.arities.add(len(words))
        condition = b.word(1, "i1") if when is None else when
        operands = [condition, b.word(id(model)), b.word(id(site)), *words]
        return b.call_for(f"sim.call{len(words)}", operands, "i64")


def _words(b: HostBuilder, value: Expr) -> list[Expr]:
    bits = b.bits(value)
    return [b.field(bits, start, _WORD) for start in range(0, bits.type.width, _WORD)]


def _struct(b: HostBuilder, type_: Type, fields: Sequence[Expr]) -> Expr:
    struct = b.expr("llvm.mlir.poison", [], type_)
    for index, value in enumerate(fields):
        struct = b.expr("llvm.insertvalue", [struct, value], type_, position=f"array<i64: {index}>")
    return struct


def adapted(model: Model, word_counts: list[int], widths: list[int]) -> Model:
    """`model` for operands and results that are not one word each."""

    def call(thread: Thread, site: Site, *words: int) -> Any:
        operands, end = [], 0
        for count in word_counts:
            start, end = end, end + count
            operand = words[start] if count else None
            for index in range(1, count):
                operand |= words[start + index] << index * _WORD  # type: ignore[operator]
            operands.append(operand)
        answer = model(thread, site, *operands)
        if type(answer) is tuple:
            fields, answer = answer, 0
            for bits, width in zip(reversed(fields), reversed(widths), strict=True):
                answer = answer << width | bits & (1 << width) - 1
        thread.answer = answer
        return answer

    return call


def next_word(thread: Thread, site: Site) -> int:
    thread.answer >>= _WORD
    return thread.answer
