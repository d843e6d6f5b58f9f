"""Writes functions of the `llvm` dialect as text, which is far quicker than building their ops."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

POINTER = "!llvm.ptr"


class Function(NamedTuple):
    """A generated function. Its name is a hash of its text, so kernels can share it."""

    name: str
    type: str
    result: str
    body: str
    callees: tuple[Function, ...]


def _binary(integer: str, real: str = "") -> Callable[[Value, Value | float], Value]:
    return lambda left, right: left.binary(real if left.is_float else integer, right)


def _spelled(type_: str, lanes: int) -> str:
    return f"vector<{lanes}x{type_}>" if lanes else type_


class Value:
    """An integer or a float, or a vector of `lanes` of them. Operators read integers as unsigned.

    Where a vector meets a scalar, the scalar stands for a vector of copies.
    """

    __slots__ = ("code", "lanes", "name", "type")

    def __init__(self, code: Code, name: str, type_: str, lanes: int = 0) -> None:
        self.code, self.name, self.type, self.lanes = code, name, type_, lanes

    @property
    def width(self) -> int:
        return int(self.type[1:])

    @property
    def is_float(self) -> bool:
        return self.type[0] == "f"

    @property
    def spelling(self) -> str:
        return _spelled(self.type, self.lanes)

    def like(self, other: Value | float) -> Value:
        if isinstance(other, Value):
            return other
        return self.code.constant(other, self.type, self.lanes)

    def spread(self, lanes: int) -> Value:
        if self.lanes or not lanes:
            return self
        code, one = self.code, _spelled(self.type, 1)
        empty, zero = code.define(f"llvm.mlir.poison : {one}", self.type, 1), code.word(0)
        text = f"llvm.insertelement {self.name}, {empty.name}[{zero.name} : i64] : {one}"
        return code.define(text, self.type, 1).permuted([0] * lanes)

    def permuted(self, indices: Sequence[int]) -> Value:
        text = f"llvm.shufflevector {self.name}, {self.name} {list(indices)} : {self.spelling}"
        return self.code.define(text, self.type, len(indices))

    def _with(self, *others: Value | float) -> list[Value]:
        values = [self, *map(self.like, others)]
        lanes = max([it.lanes for it in values])
        return [self.code.own(it).spread(lanes) for it in values]

    def binary(self, name: str, other: Value | float) -> Value:
        a, b = self._with(other)
        return self.code.define(f"llvm.{name} {a.name}, {b.name} : {a.spelling}", a.type, a.lanes)

    __add__, __sub__ = _binary("add", "fadd"), _binary("sub", "fsub")
    __mul__, __truediv__ = _binary("mul", "fmul"), _binary("udiv", "fdiv")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.like(-0.0 if self.is_float else 0) - self

    def compare(self, predicate: str, other: Value | float) -> Value:
        (a, b), name = self._with(other), "fcmp" if self.is_float else "icmp"
        text = f'llvm.{name} "{predicate}" {a.name}, {b.name} : {a.spelling}'
        return self.code.define(text, "i1", a.lanes)

    def is_set(self) -> Value:
        return self.compare("ne", 0)

    def select(self, yes: Value | float, no: Value | float) -> Value:
        """One of the two must be a `Value`."""
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        test, a, b = self._with(model.like(yes), model.like(no))
        text = f"llvm.select {test.name}, {a.name}, {b.name} : {test.spelling}, {a.spelling}"
        return self.code.define(text, a.type, a.lanes)

    def cast(self, name: str, type_: str, lanes: int | None = None) -> Value:
        lanes = self.lanes if lanes is None else lanes
        if type_ == self.type and lanes == self.lanes:
            return self
        text = f"llvm.{name} {self.name} : {self.spelling} to {_spelled(type_, lanes)}"
        return self.code.define(text, type_, lanes)

    def resize(self, width: int, is_signed: bool = False) -> Value:
        name = "trunc" if width < self.width else "sext" if is_signed else "zext"
        return self.cast(name, f"i{width}")

    def bits(self) -> Value:
        return self.cast("bitcast", f"i{self.width}")

    def real(self) -> Value:
        return self.cast("bitcast", f"f{self.width}")

    def packed(self) -> Value:
        """Pack a vector of booleans into one integer, with a bit for each."""
        return self.cast("bitcast", f"i{self.lanes}", 0)

    def unpacked(self) -> Value:
        return self.cast("bitcast", "i1", self.width)

    def field(self, start: int, width: int) -> Value:
        return (self >> start if start else self).resize(width)

    def split(self, count: int) -> list[Value]:
        """Split the bits into `count` equal parts, from the lowest."""
        width = self.width // count
        return [self.field(index * width, width) for index in range(count)]

    def apply(self, name: str, *others: Value | float, type_: str | None = None) -> Value:
        """One of LLVM's intrinsics that work lane by lane, such as "umin"."""
        operands = self._with(*others)
        return self.code.intrinsic(name, operands, type_ or self.type, operands[0].lanes)

    def zeroes(self, end: str) -> Value:
        """How many bits are 0 at one end: "l" for the leading one, or "t" for the trailing one."""
        operands = [self, self.code.constant(0, "i1")]
        return self.code.intrinsic(f"ct{end}z", operands, self.type, self.lanes)

    def is_nan(self) -> Value:
        return self.compare("uno", self)

    def __getitem__(self, field: Any) -> Value:
        """A field of the C struct at this address."""
        return self.code.load(self + field.offset, 8 * field.size)

    def __setitem__(self, field: Any, value: Value | int) -> None:
        if not isinstance(value, Value):
            value = self.code.constant(value, f"i{8 * field.size}")
        self.code.store(self + field.offset, value.resize(8 * field.size))


def joined(parts: Sequence[Value]) -> Value:
    """The opposite of `Value.split`."""
    whole = parts[0].resize(sum(part.width for part in parts))
    for index, part in enumerate(parts[1:], 1):
        whole |= part.resize(whole.width) << index * part.width
    return whole


class Variable:
    """A value that loops and branches can change."""

    def __init__(self, first: Value) -> None:
        self._model = first
        self._pointer = first.code.allocate(1, first.spelling)
        self.set(first)

    def get(self) -> Value:
        model = self._model
        text = f"llvm.load {self._pointer.name} : {POINTER} -> {model.spelling}"
        return model.code.define(text, model.type, model.lanes)

    def set(self, value: Value | float) -> None:
        value, pointer = self._model.like(value), self._pointer.name
        value.code.lines.append(f"llvm.store {value.name}, {pointer} : {value.spelling}, {POINTER}")


class Code:
    """The body of one function. Addresses are `i64`s."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._parameters: list[Value] = []
        self._allocations: list[str] = []
        self._callees: dict[str, Function] = {}

    def own(self, value: Value) -> Value:
        assert value.code is self, "a value cannot pass from one function to another"
        return value

    def parameter(self, type_: str = "i64") -> Value:
        self._parameters.append(Value(self, f"%a{len(self._parameters)}", type_))
        return self._parameters[-1]

    def define(self, text: str, type_: str, lanes: int = 0) -> Value:
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(self, name, type_, lanes)

    def constant(self, number: float, type_: str, lanes: int = 0) -> Value:
        width, spelling = int(type_[1:]), _spelled(type_, lanes)
        if type_[0] == "f":
            text = "0x" + struct.pack(">f" if width == 32 else ">d", number).hex()
        else:
            text = hex(int(number) % (1 << width))
        text = f"dense<{text}>" if lanes else text
        return self.define(f"llvm.mlir.constant({text} : {spelling}) : {spelling}", type_, lanes)

    def word(self, number: int) -> Value:
        return self.constant(number, "i64")

    def sequence(self, count: int, type_: str) -> Value:
        """The vector of 0, 1, 2 and so on."""
        spelling = _spelled(type_, count)
        text = f"llvm.mlir.constant(dense<{list(range(count))}> : {spelling}) : {spelling}"
        return self.define(text, type_, count)

    def allocate(self, count: int, spelling: str) -> Value:
        """A pointer to room on the stack."""
        name = f"%s{len(self._allocations)}"
        self._allocations.append(
            f"{name}n = llvm.mlir.constant({count} : i32) : i32\n{name} = llvm.alloca {name}n x "
            f"{spelling} {{alignment = 64}} : (i32) -> {POINTER}"
        )
        return Value(self, name, POINTER)

    def _invoke(self, start: str, operands: Sequence[Value], result: str, lanes: int = 0) -> Value:
        """Emit a call-like op. `start` is its text, with `{}` in place of the operands."""
        names = ", ".join([self.own(it).name for it in operands])
        types = ", ".join([it.spelling for it in operands])
        text = f"{start.format(names)} ({types}) -> {_spelled(result, lanes) or '()'}"
        if result:
            return self.define(text, result, lanes)
        self.lines.append(text)
        return Value(self, "", "")

    def call(self, function: Function, *operands: Value) -> Value:
        self._callees[function.name] = function
        return self._invoke(f"llvm.call @{function.name}({{}}) :", operands, function.result)

    def call_at(self, address: Value, operands: Sequence[Value], result: str = "") -> Value:
        pointer = address.cast("inttoptr", POINTER).name
        return self._invoke(f"llvm.call {pointer}({{}}) : {POINTER},", operands, result)

    def intrinsic(
        self, name: str, operands: Sequence[Value], result: str = "", lanes: int = 0
    ) -> Value:
        return self._invoke(f'llvm.call_intrinsic "llvm.{name}"({{}}) :', operands, result, lanes)

    def load(self, address: Value, width: int, lanes: int = 0, is_fixed: bool = False) -> Value:
        """`lanes` consecutive elements, or one from each of a vector of addresses."""
        pointer, type_ = self.own(address).cast("inttoptr", POINTER), f"i{width}"
        if address.lanes:
            operands = [pointer, self.constant(1, "i1", address.lanes)]
            start = "llvm.intr.masked.gather {} {{alignment = 1 : i32}} :"
            return self._invoke(start, operands, type_, address.lanes)
        text = f"llvm.load {pointer.name}{' invariant' * is_fixed} {{alignment = 1 : i64}}"
        return self.define(f"{text} : {POINTER} -> {_spelled(type_, lanes)}", type_, lanes)

    def store(self, address: Value, value: Value) -> None:
        pointer = self.own(address).cast("inttoptr", POINTER)
        names, types = f"{self.own(value).name}, {pointer.name}", value.spelling
        if address.lanes:
            every = self.constant(1, "i1", address.lanes)
            self.lines.append(
                f"llvm.intr.masked.scatter {names}, {every.name} {{alignment = 1 : i32}} : "
                f"{types}, {every.spelling} into {pointer.spelling}"
            )
        else:
            self.lines.append(f"llvm.store {names} {{alignment = 1 : i64}} : {types}, {POINTER}")

    def clear(self, address: Value, size: Value) -> None:
        fill, is_volatile = self.constant(0, "i8"), self.constant(0, "i1")
        self.intrinsic("memset", [address.cast("inttoptr", POINTER), fill, size, is_volatile])

    def copy(self, to: Value, source: Value, size: Value | int) -> None:
        pointers = [it.cast("inttoptr", POINTER) for it in (to, source)]
        self.intrinsic("memmove", [*pointers, to.like(size), self.constant(0, "i1")])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        number = len(self.lines)
        self.lines.append(f"llvm.cond_br {self.own(condition).name}, ^then{number}, ^end{number}")
        self.lines.append(f"^then{number}:")
        yield
        self.lines.append(f"llvm.br ^end{number}\n^end{number}:")

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeats its body. It gives a function that leaves the loop unless a condition holds."""
        number = len(self.lines)

        def go_on_if(condition: Value) -> None:
            label = f"^on{len(self.lines)}"
            self.lines.append(f"llvm.cond_br {condition.name}, {label}, ^end{number}\n{label}:")

        self.lines.append(f"llvm.br ^loop{number}\n^loop{number}:")
        yield go_on_if
        self.lines.append(f"llvm.br ^loop{number}\n^end{number}:")

    @contextmanager
    def steps(self, start: Value | int, end: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter = Variable(self.word(0).like(start))
        with self.loop() as go_on_if:
            number = counter.get()
            go_on_if(number.compare("ult", end))
            yield number
            counter.set(number + step)

    @contextmanager
    def each_bit(self, mask: Value) -> Iterator[Value]:
        """Repeats its body with the number of each bit that is set."""
        left = Variable(mask)
        with self.loop() as go_on_if:
            bits = left.get()
            go_on_if(bits.is_set())
            yield bits.zeroes("t").resize(64)
            left.set(bits & bits - 1)

    def leave(self, result: Value | None = None) -> None:
        """Return from the function."""
        returned = f" {self.own(result).name} : {result.spelling}" if result else ""
        self.lines.append(f"llvm.return{returned}\n^after{len(self.lines)}:")

    def finish(self, result: Value | None = None) -> Function:
        arrow = f" -> {result.type}" if result else ""
        returned = f" {self.own(result).name} : {result.type}" if result else ""
        parameters = ", ".join([f"{it.name}: {it.type}" for it in self._parameters])
        lines = "\n".join([*self._allocations, *self.lines])
        body = f"({parameters}){arrow} {{\n{lines}\nllvm.return{returned}\n}}"
        if body not in _functions:
            name = "f" + hashlib.sha256(body.encode()).hexdigest()[:24]
            type_ = f"({', '.join(it.type for it in self._parameters)}){arrow}"
            callees = tuple(self._callees.values())
            _functions[body] = Function(name, type_, result.type if result else "", body, callees)
        return _functions[body]


_functions: dict[str, Function] = {}
"""The generated functions, by their text. The number of kinds of instruction bounds this."""
