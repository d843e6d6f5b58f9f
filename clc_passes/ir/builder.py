"""Builds IR in any MLIR package, with Python's operators and `with` blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from .bindings import Attribute, Block, Location, Operation, Type, Value, bindings_of, unwrapped

DYNAMIC_INDEX = -(2**31)
"""Stands for an operand among the constant indices of a `getelementptr`."""
_PREDICATES = {"eq": 0, "ne": 1, "slt": 2, "ult": 6, "ule": 7, "ugt": 8, "uge": 9}


class Expr:
    """An SSA value with operators. Integer arithmetic is unsigned, and ints become constants."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value

    @property
    def type(self) -> Type:
        return self.value.type

    def _binary(self, name: str, other: Expr | int, identity: int | None = None) -> Expr:
        if isinstance(other, int) and other == identity:
            return self
        return self.builder.expr(name, [self, self.builder.coerce(other, self.type)], self.type)

    def _compare(self, predicate: str, other: Expr | int) -> Expr:
        operands = [self, self.builder.coerce(other, self.type)]
        return self.builder.expr(
            "arith.cmpi", operands, "i1", predicate=str(_PREDICATES[predicate])
        )

    def __add__(self, other: Expr | int) -> Expr:
        return self._binary("arith.addi", other, identity=0)

    def __sub__(self, other: Expr | int) -> Expr:
        return self._binary("arith.subi", other, identity=0)

    def __mul__(self, other: Expr | int) -> Expr:
        return self._binary("arith.muli", other, identity=1)

    def __floordiv__(self, other: Expr | int) -> Expr:
        return self._binary("arith.divui", other, identity=1)

    def __mod__(self, other: Expr | int) -> Expr:
        return self._binary("arith.remui", other)

    def __and__(self, other: Expr | int) -> Expr:
        return self._binary("arith.andi", other)

    def __or__(self, other: Expr | int) -> Expr:
        return self._binary("arith.ori", other, identity=0)

    def __xor__(self, other: Expr | int) -> Expr:
        return self._binary("arith.xori", other, identity=0)

    def __lshift__(self, other: Expr | int) -> Expr:
        return self._binary("arith.shli", other, identity=0)

    def __rshift__(self, other: Expr | int) -> Expr:
        return self._binary("arith.shrui", other, identity=0)

    def __lt__(self, other: Expr | int) -> Expr:
        return self._compare("ult", other)

    def __le__(self, other: Expr | int) -> Expr:
        return self._compare("ule", other)

    def __gt__(self, other: Expr | int) -> Expr:
        return self._compare("ugt", other)

    def __ge__(self, other: Expr | int) -> Expr:
        return self._compare("uge", other)

    def __bool__(self) -> bool:
        raise TypeError("an SSA value has no truth value while building; use Builder.when")

    def eq(self, other: Expr | int) -> Expr:
        return self._compare("eq", other)

    def ne(self, other: Expr | int) -> Expr:
        return self._compare("ne", other)

    def is_below_signed(self, other: Expr) -> Expr:
        return self._compare("slt", other)

    def min(self, other: Expr | int) -> Expr:
        return self._binary("arith.minui", other)

    def max(self, other: Expr | int) -> Expr:
        return self._binary("arith.maxui", other)

    def select(self, if_true: Expr, if_false: Expr | int) -> Expr:
        operands = [self, if_true, self.builder.coerce(if_false, if_true.type)]
        return self.builder.expr("arith.select", operands, if_true.type)

    def to(self, type_: Type | str) -> Expr:
        """This integer or index, zero-extended or truncated to another."""
        wanted = self.builder.type(type_)
        if wanted == self.type:
            return self
        if "index" in (str(wanted), str(self.type)):
            return self.builder.expr("arith.index_castui", [self], wanted)
        name = "arith.extui" if wanted.width > self.type.width else "arith.trunci"
        return self.builder.expr(name, [self], wanted)


Operand: TypeAlias = Expr | Value
Exprs: TypeAlias = Sequence[Expr]


class Builder:
    """Creates ops at one insertion point, all at one source location.

    Types and attributes are given as objects or as MLIR text. Never put a user's text into such a
    string: pass it through `string`, which escapes it.
    """

    def __init__(self, location: Location, insertion_point: Any) -> None:
        self.bindings = bindings_of(location)
        self.ir = self.bindings.ir
        self.context = location.context
        self.location = location
        self._insertion_point = insertion_point

    @classmethod
    def before(cls, op: Operation) -> Builder:
        return cls(op.location, bindings_of(op).ir.InsertionPoint(op))

    @classmethod
    def at_start(cls, block: Block, location: Location) -> Builder:
        return cls(location, bindings_of(location).ir.InsertionPoint.at_block_begin(block))

    @contextmanager
    def at(self, place: Block | Operation) -> Iterator[None]:
        """Build at the end of a block, or before an op, until the `with` ends."""
        saved, self._insertion_point = self._insertion_point, self.ir.InsertionPoint(place)
        try:
            yield
        finally:
            self._insertion_point = saved

    def move_here(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            self._insertion_point.insert(op.detach_from_parent())

    def type(self, type_: Type | str) -> Type:
        return self.ir.Type.parse(type_, self.context) if isinstance(type_, str) else type_

    def attribute(self, spelling: Attribute | str) -> Attribute:
        if isinstance(spelling, str):
            return self.bindings.attribute(spelling, self.context)
        return spelling

    def string(self, text: str) -> Attribute:
        return self.ir.StringAttr.get(text, self.context)

    def wrap(self, values: Any) -> list[Expr]:
        return [Expr(self, value) for value in unwrapped(values)]

    def op(
        self,
        name: str,
        operands: Sequence[Operand] = (),
        results: Sequence[Type | str] = (),
        /,
        *,
        regions: int = 0,
        successors: Sequence[Block] = (),
        extra: Mapping[str, Attribute | str] | None = None,
        **attributes: Attribute | str | None,
    ) -> Operation:
        """Create an op. Attributes that are None are left out; `extra` holds dotted names.

        Where an op has optional operands, those given fill the leading groups.
        """
        stated = {key: it for key, it in attributes.items() if it is not None}
        given = {**stated, **(extra or {})}
        op = self.ir.Operation.create(
            self.bindings.op_name(name, self.context),
            results=[self.type(result) for result in results],
            operands=[item.value if isinstance(item, Expr) else item for item in operands],
            attributes={key: self.attribute(it) for key, it in given.items() if it is not None},
            successors=list(successors),
            regions=regions,
            loc=self.location,
            ip=self._insertion_point,
        ).operation
        self.bindings.complete(op, tuple(stated))
        return op

    def has_op(self, name: str) -> bool:
        return self.bindings.has_op(name, self.context)

    def expr(
        self, name: str, operands: Sequence[Operand], result: Type | str, /, **attributes: Any
    ) -> Expr:
        """Create an op with one result, and return that."""
        return self.wrap(self.op(name, operands, [result], **attributes).results)[0]

    def copy(self, op: Operation, operands: Sequence[Operand]) -> Operation:
        """A copy of an op, with other operands."""
        copy = op.clone(self._insertion_point).operation
        for index, item in enumerate(operands):
            copy.operands[index] = item.value if isinstance(item, Expr) else item
        return copy

    def const(self, number: int, type_: Type | str = "i32") -> Expr:
        type_ = self.type(type_)
        return self.expr("arith.constant", [], type_, value=self.ir.IntegerAttr.get(type_, number))

    def coerce(self, item: Expr | int, type_: Type | str = "i32") -> Expr:
        return self.const(item, type_) if isinstance(item, int) else item

    def block(self, op: Operation, types: Sequence[Type | str] = (), region: int = 0) -> Block:
        """Append a block to a region of `op`."""
        argument_types = [self.type(type_) for type_ in types]
        with self.location:
            return op.regions[region].blocks.append(*argument_types)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """An `scf.if` without results."""
        with self.at(self.block(self.op("scf.if", [condition], regions=2))):
            yield
            self.op("scf.yield")

    def update_if(self, condition: Expr, then: Callable[[], Exprs], otherwise: Exprs) -> list[Expr]:
        """An `scf.if` that gives what `then` builds, or else the existing values `otherwise`."""
        branch = self.op("scf.if", [condition], [item.type for item in otherwise], regions=2)
        with self.at(self.block(branch)):
            self.op("scf.yield", then())
        if otherwise:
            with self.at(self.block(branch, region=1)):
                self.op("scf.yield", otherwise)
        return self.wrap(branch.results)

    def either(
        self, condition: Expr, then: Callable[[], Exprs], otherwise: Callable[[], Exprs],
        types: Sequence[Type | str],
    ) -> list[Expr]:  # fmt: skip
        """An `scf.if` that builds both of its arms."""
        branch = self.op("scf.if", [condition], types, regions=2)
        for region, build in enumerate((then, otherwise)):
            with self.at(self.block(branch, region=region)):
                self.op("scf.yield", build())
        return self.wrap(branch.results)

    def repeat(self, initial: Exprs, step: Callable[[Exprs], tuple[Expr, Exprs]]) -> list[Expr]:
        """A do-while loop. `step` returns whether to run again, and the next values."""
        types = [item.type for item in initial]
        loop = self.op("scf.while", initial, types, regions=2)
        body, back_edge = self.block(loop, types), self.block(loop, types, region=1)
        with self.at(body):
            again, following = step(self.wrap(body.arguments))
            self.op("scf.condition", [again, *following])
        with self.at(back_edge):
            self.op("scf.yield", self.wrap(back_edge.arguments))
        return self.wrap(loop.results)

    def count(
        self,
        start: Expr,
        end: Expr,
        step: int,
        initial: Exprs,
        body: Callable[[Expr, Exprs], Exprs],
    ) -> list[Expr]:
        """An `scf.for`, whose bounds are signed. `body` gives the next values."""
        types = [item.type for item in initial]
        bounds = start, end, self.const(step, start.type)
        loop = self.op("scf.for", [*bounds, *initial], types, regions=1)
        with self.at(block := self.block(loop, [start.type, *types])):
            index, *values = self.wrap(block.arguments)
            self.op("scf.yield", body(index, values))
        return self.wrap(loop.results)

    def repeat_while(
        self, initial: Exprs, goes_on: Callable[[Exprs], Expr], step: Callable[[Exprs], Exprs]
    ) -> list[Expr]:
        """A while loop. `step` gives the next values."""
        types = [item.type for item in initial]
        loop = self.op("scf.while", initial, types, regions=2)
        test, body = self.block(loop, types), self.block(loop, types, region=1)
        with self.at(test):
            values = self.wrap(test.arguments)
            self.op("scf.condition", [goes_on(values), *values])
        with self.at(body):
            self.op("scf.yield", step(self.wrap(body.arguments)))
        return self.wrap(loop.results)

    def offset(self, pointer: Expr, byte_count: Expr | int) -> Expr:
        """`pointer` plus a number of bytes."""
        if isinstance(byte_count, int) and byte_count == 0:
            return pointer
        dynamic = [] if isinstance(byte_count, int) else [byte_count]
        return self.expr(
            "llvm.getelementptr",
            [pointer, *dynamic],
            pointer.type,
            elem_type="i8",
            rawConstantIndices=f"array<i32: {DYNAMIC_INDEX if dynamic else byte_count}>",
        )
