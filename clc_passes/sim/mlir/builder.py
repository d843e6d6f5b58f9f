"""Builds ops of the `llvm` dialect, and converts values to and from plain bits."""

import math
import re
from collections.abc import Sequence

from ...ir.bindings import UPSTREAM, Block, Location, Operation, Type
from ...ir.builder import Builder, Expr

WORD_BITS = 64
LLVM = UPSTREAM.submodule("dialects.llvm")
ir = UPSTREAM.ir


def is_pointer(type_: Type) -> bool:
    return str(type_).startswith("!llvm.ptr")


def address_space(type_: Type) -> int:
    """The address space of a pointer, or of a vector of pointers."""
    return int(found[1]) if (found := re.search(r"ptr<(\d+)>", str(type_))) else 0


def bit_width(type_: Type) -> int:
    """The width of a scalar, a pointer or a vector of those, and 0 for any other type."""
    if isinstance(type_, ir.VectorType):
        return math.prod(type_.shape) * bit_width(type_.element_type)
    if is_pointer(type_) or isinstance(type_, ir.IndexType):
        return WORD_BITS
    return type_.width if isinstance(type_, ir.IntegerType | ir.FloatType) else 0


class LlvmBuilder(Builder):
    """Adds the `llvm` ops that move values in and out of models."""

    @classmethod
    def at_start(cls, block: Block, location: Location) -> "LlvmBuilder":
        return cls(location, ir.InsertionPoint.at_block_begin(block))

    def word(self, number: int, type_: Type | str = "i64") -> Expr:
        type_ = self.type(type_)
        return self.expr("llvm.mlir.constant", [], type_, value=ir.IntegerAttr.get(type_, number))

    def binary(self, name: str, left: Expr, right: Expr | int) -> Expr:
        other = self.word(right, left.type) if isinstance(right, int) else right
        return self.expr(f"llvm.{name}", [left, other], left.type)

    def compare(self, predicate: str, left: Expr, right: Expr | int) -> Expr:
        other = self.word(right, left.type) if isinstance(right, int) else right
        number = str(int(getattr(LLVM.ICmpPredicate, predicate)))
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
        """Reinterpret a value as one integer. Its type must have a `bit_width`."""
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


def builder_before(op: Operation) -> LlvmBuilder:
    return LlvmBuilder(op.location, ir.InsertionPoint(op))
