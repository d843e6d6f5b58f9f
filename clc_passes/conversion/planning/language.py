"""What a plan must do with the kernel's own ops and values, which a DSL may hold differently."""

import math
from collections.abc import Sequence

from ...contract.signature import ELEMENT_TYPES
from ...ir.bindings import Operation, Type, Value
from ...ir.builder import Builder, Expr, Exprs
from ...ir.traversal import attributes_of

GLOBAL = "!llvm.ptr<1>"
WIDEST_ACCESS_BYTES = 16


def pointer(address: Expr) -> Expr:
    return address.builder.expr("llvm.inttoptr", [address], GLOBAL)


class Language:
    """Upstream's dialects, in which each thread has values of its own."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def can_copy(self, op: Operation) -> bool:
        """Whether a slice may have the op."""
        return True

    def slice_input(self, parameter: Value) -> Expr:
        return Expr(self.builder, parameter)

    def slice_type(self, type_: Type) -> Type:
        return type_

    def copy(self, op: Operation, operands: Exprs) -> Operation | Exprs:
        """An op of a slice, with empty regions, or else what stands for its results."""
        if not len(op.regions):
            return self.builder.copy(op, operands)
        types, regions = [it.type for it in op.results], len(op.regions)
        return self.builder.op(op.name, operands, types, regions=regions, extra=attributes_of(op))

    def times(self, amount: Expr, count: Expr) -> Expr:
        """An integer of any type and shape, times a scalar one."""
        element = getattr(amount.type, "element_type", amount.type)
        factor = count.to(element)
        return amount * (factor if element == amount.type else self._spread(factor, amount.type))

    def _spread(self, scalar: Expr, type_: Type) -> Expr:
        return self.builder.expr("vector.broadcast", [scalar], type_)

    def byte_count(self, type_: Type, threads: int) -> int:
        """What a group of threads needs to store a value."""
        count, element = _shape(type_)
        return count * ELEMENT_TYPES[element][0] * threads

    def store(self, value: Expr, address: Expr, thread: Expr, threads: int) -> None:
        builder, (count, element) = self.builder, _shape(value.type)
        flat = builder.expr(_to_vector(value.type), [value], f"vector<{count}x{element}>")
        flat = (
            flat if element not in _STORED_AS else self._cast(flat, count, element, to_memory=True)
        )
        for first, chunk, place, alignment in self._chunks(value.type, address, thread, threads):
            part = builder.expr(
                "vector.extract_strided_slice", [flat], chunk,
                offsets=f"[{first}]", sizes=f"[{builder.type(chunk).shape[0]}]", strides="[1]",
            )  # fmt: skip
            builder.op("llvm.store", [part, place], alignment=alignment)

    def load(self, type_: Type, address: Expr, thread: Expr, threads: int) -> Expr:
        builder, (count, element) = self.builder, _shape(type_)
        stored = f"vector<{count}x{_STORED_AS.get(element, element)}>"
        flat = builder.expr("llvm.mlir.undef", [], stored)
        for first, chunk, place, alignment in self._chunks(type_, address, thread, threads):
            part = builder.expr("llvm.load", [place], chunk, alignment=alignment)
            flat = builder.expr(
                "vector.insert_strided_slice", [part, flat], stored,
                offsets=f"[{first}]", strides="[1]",
            )  # fmt: skip
        flat = (
            flat if element not in _STORED_AS else self._cast(flat, count, element, to_memory=False)
        )
        if hasattr(type_, "shape"):
            return builder.expr("vector.shape_cast", [flat], type_)
        return builder.expr("vector.extract", [flat], type_, static_position="array<i64: 0>")

    def _cast(self, flat: Expr, count: int, element: str, to_memory: bool) -> Expr:
        name = {"index": "index_cast", "i1": "extui" if to_memory else "trunci"}[element]
        wanted = _STORED_AS[element] if to_memory else element
        return self.builder.expr(f"arith.{name}", [flat], f"vector<{count}x{wanted}>")

    def _chunks(
        self, type_: Type, address: Expr, thread: Expr, threads: int
    ) -> Sequence[tuple[int, str, Expr, str]]:
        """The threads' chunks lie side by side, so that a warp's accesses coalesce."""
        count, element = _shape(type_)
        size = ELEMENT_TYPES[element][0]
        width = math.gcd(count, WIDEST_ACCESS_BYTES // size)
        own = self.builder.offset(pointer(address), thread * (width * size))
        chunk = f"vector<{width}x{_STORED_AS.get(element, element)}>"
        return [
            (first, chunk, self.builder.offset(own, first * size * threads), str(width * size))
            for first in range(0, count, width)
        ]


_STORED_AS = {"index": "i64", "i1": "i8"}


def _to_vector(type_: Type) -> str:
    return "vector.shape_cast" if hasattr(type_, "shape") else "vector.broadcast"


def _shape(type_: Type) -> tuple[int, str]:
    return math.prod(getattr(type_, "shape", ())), str(getattr(type_, "element_type", type_))
