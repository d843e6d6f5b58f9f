"""Teaches the planning code to copy Triton's scalar ops, and to store and load its tensors."""

import math
import re
from typing import Any

from ...analysis.grid_ids import grid_id
from ...frontend import WIDEST_ACCESS_BYTES, Language, pointer
from ...ir.bindings import Operation, Type, Value, unwrapped
from ...ir.builder import Builder, Expr, Exprs
from ...ir.traversal import own_name
from . import ttir

_POINTER = re.compile(r"!tt\.ptr<(\w+|!tt\.ptr<\w+>)>")
_NUMBER = re.compile(r"i\d+|f32|f64|index")
_SAME_ADDRESS = ("tt.ptr_to_int", "tt.int_to_ptr", "tt.bitcast")
_COPYABLE_OPS = (
    *("arith.", "scf.", "math.abs", "math.floor", "math.ceil"),
    *("tt.addptr", "tt.load", "ub.poison", "llvm.intr.assume"),
)
_PROPERTIES = ("value", "predicate")


class TritonLanguage(Language):
    """A slice, the scalar code for a tile's range or cost, is copied into a library function.

    So the copy uses upstream's ops, and integers in place of Triton's pointers.
    """

    shares_slots = True

    def can_copy(self, op: Operation) -> bool:
        types = [str(it.type) for it in (*unwrapped(op.operands), *unwrapped(op.results))]
        are_scalars = all(_NUMBER.fullmatch(it) or _POINTER.fullmatch(it) for it in types)
        if own_name(op) == "tt.bitcast":
            return all(map(_POINTER.fullmatch, types))
        is_known = own_name(op).startswith(_COPYABLE_OPS + _SAME_ADDRESS) or bool(grid_id(op))
        return are_scalars and is_known

    def slice_input(self, parameter: Value) -> Expr:
        if not _POINTER.fullmatch(str(parameter.type)):
            return Expr(self.builder, parameter)
        outside = Builder.at_start(parameter.owner, self.builder.location)
        address = outside.expr(ttir.opaque("tt.ptr_to_int"), [parameter], "i64")
        return Expr(self.builder, address.value)

    def address_of(self, parameter: Value) -> Expr | None:
        return self.slice_input(parameter) if _POINTER.fullmatch(str(parameter.type)) else None

    def bytes_loaded(self, load: Operation, threads: int) -> int:
        return sum(self.byte_count(it.type, threads) for it in unwrapped(load.results))

    def placeholder(self, type_: Type) -> Expr:
        return self.builder.expr(ttir.POISON, [], type_)

    def slice_type(self, type_: Type) -> Type:
        return self.builder.type("i64") if _POINTER.fullmatch(str(type_)) else type_

    def copy(self, op: Operation, operands: Exprs) -> Operation | Exprs:
        builder, name = self.builder, own_name(op)
        types = [self.slice_type(it.type) for it in op.results]
        if name in _SAME_ADDRESS:
            return list(operands)
        if name == "llvm.intr.assume":
            return []
        if name == "ub.poison":
            return [builder.expr("llvm.mlir.zero", [], types[0])]
        if name == "tt.addptr":
            pointee = _POINTER.fullmatch(str(op.result.type))
            assert pointee is not None
            return [operands[0] + self.widened(operands[1]) * _element_bytes(pointee[1])]
        if name == "tt.load":
            return self._scalar_load(types[0], *operands)
        kept = {it: op.attributes[it] for it in _PROPERTIES if it in op.attributes}
        return builder.op(name, operands, types, regions=len(op.regions), extra=kept)

    def _scalar_load(self, type_: Type, address: Expr, *masking: Expr) -> Exprs:
        def load() -> Exprs:
            return [self.builder.expr("llvm.load", [pointer(address)], type_)]

        if not masking:
            return load()
        mask, *other = masking
        unset = other or [self.builder.expr("llvm.mlir.zero", [], type_)]
        return self.builder.update_if(mask, load, unset)

    def like(self, type_: Type, element: str) -> str:
        return _spelling(_shape(type_), element, getattr(type_, "encoding", None))

    def spread(self, scalar: Expr, type_: Type | str) -> Expr:
        return self.builder.expr(ttir.opaque("tt.splat"), [scalar], type_)

    def byte_count(self, type_: Type, threads: int) -> int:
        return math.prod(_shape(type_)) * _element_bytes(_stored(type_))

    def store(self, value: Expr, address: Expr, thread: Expr, threads: int) -> None:
        stored = self.builder.type(self.like(value.type, _stored(value.type)))
        if stored != value.type:
            value = self.builder.expr("arith.extui", [value], stored)
        self.builder.op(ttir.opaque("tt.store"), [self._pointers(stored, address), value])

    def load(self, type_: Type, address: Expr, thread: Expr, threads: int) -> Expr:
        builder = self.builder
        stored = builder.type(self.like(type_, _stored(type_)))
        pointers, groups = self._pointers(stored, address), "array<i32: 1, 0, 0>"
        value = builder.expr(ttir.opaque("tt.load"), [pointers], stored, operandSegmentSizes=groups)
        return value if stored == type_ else builder.expr("arith.trunci", [value], type_)

    def _pointers(self, type_: Type, address: Expr) -> Expr:
        """Return pointers to the elements of a row-major tensor at `address`."""
        builder, shape, element = self.builder, _shape(type_), f"!tt.ptr<{_stored(type_)}>"
        aligned = {"tt.divisibility": f"dense<{WIDEST_ACCESS_BYTES}> : tensor<1xi32>"}
        first = builder.expr(ttir.opaque("tt.int_to_ptr"), [address], element, extra=aligned)
        if not shape:
            return first
        offsets = self._indices(type_, 0)
        for axis, size in enumerate(shape[1:], 1):
            offsets = self.times(offsets, builder.const(size)) + self._indices(type_, axis)
        spread = self.spread(first, self.like(type_, element))
        return builder.expr(ttir.opaque("tt.addptr"), [spread, offsets], spread.type)

    def _indices(self, type_: Type, axis: int) -> Expr:
        """Each element's index along an axis. In Gluon, each lower rank needs a sliced layout."""
        builder, shape = self.builder, _shape(type_)
        sizes = [size if at == axis else 1 for at, size in enumerate(shape)]
        layout, steps = getattr(type_, "encoding", None), []
        for other in (it for it in reversed(range(len(shape))) if it != axis):
            steps.append((other, _spelling(sizes, "i32", layout)))
            del sizes[other]
            layout = layout and f"#ttg.slice<{{dim = {other}, parent = {layout}}}>"
        bounds = {"start": "0 : i32", "end": f"{shape[axis]} : i32"}
        line = _spelling(sizes, "i32", layout)
        indices = builder.expr(ttir.opaque("tt.make_range"), [], line, **bounds)
        for other, wider in reversed(steps):
            expand = ttir.opaque("tt.expand_dims")
            indices = builder.expr(expand, [indices], wider, axis=f"{other} : i32")
        return builder.expr(ttir.opaque("tt.broadcast"), [indices], self.like(type_, "i32"))


def _shape(type_: Type) -> list[int]:
    return list(getattr(type_, "shape", ()))


def _spelling(shape: list[int], element: str, layout: Any) -> str:
    if not shape:
        return element
    return f"tensor<{'x'.join(map(str, shape))}x{element}{f', {layout}' if layout else ''}>"


def _stored(type_: Type) -> str:
    element = str(getattr(type_, "element_type", type_))
    return "i8" if element == "i1" else element


def _element_bytes(element: str) -> int:
    bits = re.match(r"[a-z]+(\d+)", element)
    return -(-int(bits[1]) // 8) if bits else 8
