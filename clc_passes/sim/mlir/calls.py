"""Builds the calls from a kernel's CPU code into the Python models."""

import re
from collections.abc import Sequence
from typing import Any

from ...ir.bindings import Attribute, Operation, Type, unwrapped
from ...ir.builder import Expr
from ...ir.traversal import attribute, attribute_names
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from ..models import warps
from ..models.registry import Model
from .builder import (
    LLVM,
    WORD_BITS,
    LlvmBuilder,
    address_space,
    bit_width,
    builder_before,
    ir,
    is_pointer,
)
from .uses import is_surely_stored

_SHUFFLES = warps.shuffle, warps.portable_shuffle, warps.broadcast
_FILE_LOCATION = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):(\d+)')
_ENUM = re.compile(r"#[\w.]+<(?:\w+ +)?([\w.]+)>")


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


class Calls:
    """Emits calls, and keeps alive the Python objects whose addresses they hold."""

    def __init__(self) -> None:
        self.arities: set[int] = set()
        self.sites: list[Site | None] = [None]
        self._objects: list[Any] = []

    def register_site(self, site: Site) -> None:
        """Give a number to an op that may touch global memory, or is an atomic update."""
        site.number = len(self.sites)
        self.sites.append(site)

    def emit(
        self,
        b: LlvmBuilder,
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
        if len(widths) > 1 or sum(widths) > WORD_BITS or any(len(group) != 1 for group in groups):
            model = adapted(model, [len(group) for group in groups], widths)
        answer = self._call(b, model, site, [word for group in groups for word in group], when)
        total = max(sum(widths), WORD_BITS)
        answer = b.resize(answer, total)
        for start in range(WORD_BITS, total, WORD_BITS):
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
        is_struct = len(results) == 1 and isinstance(results[0].type, LLVM.StructType)
        types = results[0].type.body if is_struct else [result.type for result in results]
        for type_ in (*types, *(it.type for it in operands if it is not None)):
            if not bit_width(type_):
                raise refusal(op, f"on '{type_}'")
        if any(is_pointer(it) and address_space(it) <= 1 for it in (x.type for x in op.operands)):
            self.register_site(site)
        if model in _SHUFFLES:
            site.attributes[warps.SURELY_USED] = is_surely_stored(results[0])
        values = self.emit(b, model, site, operands, types, when)
        if is_struct:
            values = [_struct(b, results[0].type, values)]
        for result, value in zip(results, values, strict=True):
            result.replace_all_uses_with(value.value)
        op.erase()

    def _call(
        self, b: LlvmBuilder, model: Model, site: Site, words: list[Expr], when: Expr | None
    ) -> Expr:
        self._objects += model, site
        self.arities.add(len(words))
        condition = b.word(1, "i1") if when is None else when
        operands = [condition, b.word(id(model)), b.word(id(site)), *words]
        return b.call_for(f"sim.call{len(words)}", operands, "i64")


def _words(b: LlvmBuilder, value: Expr) -> list[Expr]:
    bits = b.bits(value)
    return [b.field(bits, start, WORD_BITS) for start in range(0, bits.type.width, WORD_BITS)]


def _struct(b: LlvmBuilder, type_: Type, fields: Sequence[Expr]) -> Expr:
    struct = b.expr("llvm.mlir.poison", [], type_)
    for index, value in enumerate(fields):
        struct = b.expr("llvm.insertvalue", [struct, value], type_, position=f"array<i64: {index}>")
    return struct


def adapted(model: Model, word_counts: list[int], widths: list[int]) -> Model:
    """Wrap a model whose operands or results take other than one word each."""

    def call(thread: Thread, site: Site, *words: int) -> Any:
        operands, end = [], 0
        for count in word_counts:
            start, end = end, end + count
            operand = words[start] if count else None
            for index in range(1, count):
                operand |= words[start + index] << index * WORD_BITS  # type: ignore[operator]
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
    thread.answer >>= WORD_BITS
    return thread.answer
