"""How a plan copies, stores and loads a kernel's own values. A DSL overrides what differs."""

import math
from collections.abc import Sequence
from typing import ClassVar

from ...contract.signature import ELEMENT_TYPES
from ...ir.bindings import Operation, Type, Value, unwrapped
from ...ir.builder import Builder, Expr, Exprs
from ...ir.traversal import attributes_of

GLOBAL = "!llvm.ptr<1>"
WIDEST_ACCESS_BYTES = 16


def pointer(address: Expr) -> Expr:
    return address.builder.expr("llvm.inttoptr", [address], GLOBAL)


class Language:
    """The default is for upstream's dialects, in which each thread has its own values."""

    shares_slots: ClassVar[bool] = False
    """Whether a value is the whole cluster's, so that one thread may load what another stored."""

    def __init__(self, builder: Builder, saves_registers: bool = False) -> None:
        """With `saves_registers`, a join loads fewer pieces at a time."""
        self.builder, self.saves_registers = builder, saves_registers

    def can_copy(self, op: Operation) -> bool:
        """Whether the op may be copied into the slice that computes a cost."""
        return True

    def slice_input(self, parameter: Value) -> Expr:
        return Expr(self.builder, parameter)

    def slice_type(self, type_: Type) -> Type:
        return type_

    def copy(self, op: Operation, operands: Exprs) -> Operation | Exprs:
        """Copy an op of a slice, with empty regions. A DSL may return its results instead."""
        if not len(op.regions):
            return self.builder.copy(op, operands)
        types, regions = [it.type for it in op.results], len(op.regions)
        return self.builder.op(op.name, operands, types, regions=regions, extra=attributes_of(op))

    def address_of(self, parameter: Value) -> Expr | None:
        """The address in a kernel's parameter, as an i64, if it is of a type that has one."""
        spelling, builder = str(parameter.type), self.builder
        if spelling.startswith("memref"):
            name = "memref.extract_aligned_pointer_as_index"
            return builder.expr(name, [parameter], "index").to("i64")
        is_pointer = spelling.startswith("!llvm.ptr")
        return builder.expr("llvm.ptrtoint", [parameter], "i64") if is_pointer else None

    def bytes_loaded(self, load: Operation, threads: int) -> int:
        """The bytes that a group of threads gets from one load, or 0 if its types do not say."""
        types = (it.type for it in unwrapped(load.results))
        return sum(self.byte_count(it, threads) for it in types if _shape(it)[1] in ELEMENT_TYPES)

    def placeholder(self, type_: Type) -> Expr | None:
        """Emit a dummy value of this type, or return None if the type has none."""
        if str(type_).startswith("!llvm."):
            return self.builder.expr("llvm.mlir.undef", [], type_)
        if (element := _shape(type_)[1]) not in ELEMENT_TYPES or "memref" in str(type_):
            return None
        zero = "0.0" if "f" in element else "0"
        value = f"dense<{zero}>" if hasattr(type_, "shape") else zero
        return self.builder.expr("arith.constant", [], type_, value=f"{value} : {type_}")

    def discard(self, ops: Sequence[Operation]) -> None:
        """Remove ops that only use each other's results."""
        for op in reversed(ops):
            op.erase()

    def like(self, type_: Type, element: str) -> str:
        """A type of the same shape, with another element type."""
        shape = "".join(f"{it}x" for it in getattr(type_, "shape", ()))
        return f"vector<{shape}{element}>" if shape else element

    def spread(self, scalar: Expr, type_: Type | str) -> Expr:
        return self.builder.expr("vector.broadcast", [scalar], type_)

    def widened(self, offset: Expr) -> Expr:
        """Sign-extend an integer of any shape to 64 bits, for use as a pointer's offset."""
        wide = self.builder.type(self.like(offset.type, "i64"))
        return offset if offset.type == wide else self.builder.expr("arith.extsi", [offset], wide)

    def times(self, amount: Expr, count: Expr) -> Expr:
        """Multiply an integer of any type and shape by a scalar."""
        element = getattr(amount.type, "element_type", amount.type)
        factor = count.to(element)
        return amount * (factor if element == amount.type else self.spread(factor, amount.type))

    def byte_count(self, type_: Type, threads: int) -> int:
        """The bytes that a group of threads needs to store a value."""
        count, element = _shape(type_)
        return count * ELEMENT_TYPES[element][0] * threads

    def store(self, value: Expr, address: Expr, thread: Expr, threads: int) -> None:
        builder, (count, element) = self.builder, _shape(value.type)
        flat = self._cast(self._reshaped(value, _flat(count, element)), element, to_memory=True)
        for indices, place, alignment in self._chunks(value.type, address, thread, threads):
            part = flat if len(indices) == count else self._pick(flat, flat, indices)
            builder.op("llvm.store", [part, place], alignment=alignment)

    def load(self, type_: Type, address: Expr, thread: Expr, threads: int) -> Expr:
        builder, (count, element) = self.builder, _shape(type_)
        stored, parts = _STORED_AS.get(element, element), []
        for indices, place, alignment in self._chunks(type_, address, thread, threads):
            chunk = f"vector<{len(indices)}x{stored}>" if count > 1 else stored
            parts.append(builder.expr("llvm.load", [place], chunk, alignment=alignment))
        while len(parts) > 1:  # Join them in pairs. An odd one is padded with itself.
            pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
            indices = range(min(2 * _shape(parts[0].type)[0], count))
            parts = [self._pick(a, b, indices) for a, b in pairs]
        return self._reshaped(self._cast(parts[0], element, to_memory=False), type_)

    def _pick(self, a: Expr, b: Expr, indices: range) -> Expr:
        type_ = f"vector<{len(indices)}x{_shape(a.type)[1]}>"
        mask = f"array<i32: {', '.join(map(str, indices))}>"
        return self.builder.expr("llvm.shufflevector", [a, b], type_, mask=mask)

    def _reshaped(self, value: Expr, type_: Type | str) -> Expr:
        wanted = self.builder.type(type_)
        if value.type == wanted:
            return value
        if not hasattr(value.type, "shape"):
            return self.spread(value, wanted)
        if hasattr(wanted, "shape"):
            return self.builder.expr("vector.shape_cast", [value], wanted)
        first = f"array<i64: {', '.join('0' * len(value.type.shape))}>"
        return self.builder.expr("vector.extract", [value], wanted, static_position=first)

    def _cast(self, flat: Expr, element: str, to_memory: bool) -> Expr:
        if element not in _STORED_AS:
            return flat
        name = {"index": "index_cast", "i1": "extui" if to_memory else "trunci"}[element]
        wanted = _STORED_AS[element] if to_memory else element
        return self.builder.expr(f"arith.{name}", [flat], _flat(_shape(flat.type)[0], wanted))

    def _chunks(
        self, type_: Type, address: Expr, thread: Expr, threads: int
    ) -> Sequence[tuple[range, Expr, str]]:
        """The threads' chunks lie side by side, so that a warp's accesses coalesce."""
        count, element = _shape(type_)
        size = ELEMENT_TYPES[element][0]
        width = math.gcd(count, WIDEST_ACCESS_BYTES // size)
        own = self.builder.offset(pointer(address), thread * (width * size))
        return [
            (
                range(first, first + width),
                self.builder.offset(own, first * size * threads),
                str(width * size),
            )
            for first in range(0, count, width)
        ]


_STORED_AS = {"index": "i64", "i1": "i8"}


def _flat(count: int, element: str) -> str:
    return f"vector<{count}x{element}>" if count > 1 else element


def _shape(type_: Type) -> tuple[int, str]:
    return math.prod(getattr(type_, "shape", ())), str(getattr(type_, "element_type", type_))
