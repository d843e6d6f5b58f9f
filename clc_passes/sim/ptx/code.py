"""Writes functions of the `llvm` dialect as text, which is far quicker than building their ops.

Each instruction becomes an entry of a table: a small function, and its arguments. Those hold what
differs between instructions, such as where their registers lie. So instructions of one kind share
their function, and the compiler's work grows only with the kinds. Branches are entries too, since
LLVM takes more than linear time over a function that has many.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ..models.registry import Model

POINTER = "!llvm.ptr"
ENTRY_HEADER = 2
"""An entry's words before its arguments: its size in bytes, and its function."""
_JUMPS = 2**64 - 1
"""In the place of the size, if the function returns the address of the entry to go on with."""

_RUN = """llvm.func internal @run(%file: i64, %first: i64) {
  %zero = llvm.mlir.constant(0 : i64) : i64
  llvm.br ^next(%first : i64)
^next(%at: i64):
  %entry = llvm.inttoptr %at : i64 to !llvm.ptr
  %size = llvm.load %entry : !llvm.ptr -> i64
  %is_over = llvm.icmp "eq" %size, %zero : i64
  llvm.cond_br %is_over, ^done, ^call
^call:
  %function_at = llvm.getelementptr %entry[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %function = llvm.load %function_at : !llvm.ptr -> !llvm.ptr
  %arguments_at = llvm.getelementptr %entry[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %arguments = llvm.ptrtoint %arguments_at : !llvm.ptr to i64
  %jumps = llvm.icmp "slt" %size, %zero : i64
  llvm.cond_br %jumps, ^jump, ^step
^jump:
  %target = llvm.call %function(%file, %arguments) : !llvm.ptr, (i64, i64) -> i64
  llvm.br ^next(%target : i64)
^step:
  llvm.call %function(%file, %arguments) : !llvm.ptr, (i64, i64) -> ()
  %following = llvm.add %at, %size : i64
  llvm.br ^next(%following : i64)
^done:
  llvm.return
}"""


def _binary(integer: str, real: str = "") -> Callable[[Value, Value | float], Value]:
    return lambda left, right: left.binary(real if left.is_float else integer, right)


class Value:
    """An integer or a float. Operators read integers as unsigned."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, name: str, type_: str) -> None:
        self.code, self.name, self.type = code, name, type_

    @property
    def width(self) -> int:
        return int(self.type[1:])

    @property
    def is_float(self) -> bool:
        return self.type[0] == "f"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.code.constant(other, self.type)

    def binary(self, name: str, other: Value | float) -> Value:
        text = f"llvm.{name} {self.name}, {self.like(other).name} : {self.type}"
        return self.code.define(text, self.type)

    __add__, __sub__ = _binary("add", "fadd"), _binary("sub", "fsub")
    __mul__, __truediv__ = _binary("mul", "fmul"), _binary("udiv", "fdiv")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.like(-0.0 if self.is_float else 0) - self

    def compare(self, predicate: str, other: Value | float) -> Value:
        name = "fcmp" if self.is_float else "icmp"
        text = f'llvm.{name} "{predicate}" {self.name}, {self.like(other).name} : {self.type}'
        return self.code.define(text, "i1")

    def select(self, yes: Value | float, no: Value | float) -> Value:
        """One of the two must be a `Value`."""
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        names = f"{self.name}, {model.like(yes).name}, {model.like(no).name}"
        return self.code.define(f"llvm.select {names} : i1, {model.type}", model.type)

    def cast(self, name: str, type_: str) -> Value:
        if type_ == self.type:
            return self
        return self.code.define(f"llvm.{name} {self.name} : {self.type} to {type_}", type_)

    def resize(self, width: int, is_signed: bool = False) -> Value:
        name = "trunc" if width < self.width else "sext" if is_signed else "zext"
        return self.cast(name, f"i{width}")

    def bits(self) -> Value:
        return self.cast("bitcast", f"i{self.width}")

    def real(self) -> Value:
        return self.cast("bitcast", f"f{self.width}")

    def field(self, start: int, width: int) -> Value:
        return (self >> start if start else self).resize(width)

    def split(self, count: int) -> list[Value]:
        """Equal parts, from the lowest."""
        width = self.width // count
        return [self.field(index * width, width) for index in range(count)]

    def apply(self, name: str, *others: Value | float, type_: str | None = None) -> Value:
        """One of LLVM's intrinsics, such as "umin"."""
        return self.code.intrinsic(name, [self, *map(self.like, others)], type_ or self.type)

    def is_nan(self) -> Value:
        return self.compare("uno", self)


def joined(parts: Sequence[Value]) -> Value:
    """The opposite of `Value.split`."""
    whole = parts[0].resize(sum(part.width for part in parts))
    for index, part in enumerate(parts[1:], 1):
        whole |= part.resize(whole.width) << index * part.width
    return whole


class Unit:
    """The functions of one kernel, and the Python objects whose addresses they hold."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        """Of the functions, by their text."""
        self.subroutines: dict[object, tuple[str, str]] = {}
        self.arities: set[int] = set()
        self.models: dict[object, Model] = {}
        self.objects: list[Any] = []
        self.table: list[int | str] = []
        """Functions stand in it by name. A word of 0 ends a run of entries."""
        self.labels: dict[Hashable, int] = {}
        """The word of the table at which each stands."""
        self._references: list[tuple[int, int, Hashable]] = []

    def mark(self, label: Hashable) -> None:
        self.labels[label] = len(self.table)

    def add_entry(
        self, function: str, arguments: Sequence[int], targets: Mapping[int, Hashable], jumps: bool
    ) -> None:
        """`targets` are the arguments that are to hold a label's distance from the first one."""
        first = len(self.table) + ENTRY_HEADER
        self._references += [(first, index, label) for index, label in targets.items()]
        size = _JUMPS if jumps else 8 * (ENTRY_HEADER + len(arguments))
        self.table += [size, function, *arguments]

    def link(self) -> None:
        for first, index, label in self._references:
            self.table[first + index] = 8 * (self.labels[label] - first) % 2**64

    def text(self) -> str:
        functions = (f"llvm.func internal @{name}{text}" for text, name in self.names.items())
        return "\n".join((_RUN, *functions))


class Code:
    """The body of one function."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.lines: list[str] = []
        self.parameters: list[str] = []

    def parameter(self, type_: str) -> Value:
        name = f"%a{len(self.parameters)}"
        self.parameters.append(f"{name}: {type_}")
        return Value(self, name, type_)

    def define(self, text: str, type_: str) -> Value:
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(self, name, type_)

    def constant(self, number: float, type_: str) -> Value:
        width = int(type_[1:])
        if type_[0] == "f":
            text = "0x" + struct.pack(">f" if width == 32 else ">d", number).hex()
        else:
            text = hex(int(number) % (1 << width))
        return self.define(f"llvm.mlir.constant({text} : {type_}) : {type_}", type_)

    def _invoke(self, callee: str, operands: Sequence[Value], result: str) -> Value:
        names, types = ", ".join(it.name for it in operands), ", ".join(it.type for it in operands)
        text = f"{callee}({names}) : ({types}) -> {result or '()'}"
        if result:
            return self.define(text, result)
        self.lines.append(text)
        return Value(self, "", "")

    def call(self, function: str, operands: Sequence[Value], result: str = "") -> Value:
        return self._invoke(f"llvm.call @{function}", operands, result)

    def intrinsic(self, name: str, operands: Sequence[Value], result: str = "") -> Value:
        return self._invoke(f'llvm.call_intrinsic "llvm.{name}"', operands, result)

    def subroutine(self, build: Callable[..., Value], operand: Value, *settings: object) -> Value:
        """`build(operand, *settings)`, in a function that is written only once."""
        key = build, operand.type, settings
        if key not in self.unit.subroutines:
            code = Code(self.unit)
            result = build(code.parameter(operand.type), *settings)
            self.unit.subroutines[key] = code.finish(result), result.type
        name, type_ = self.unit.subroutines[key]
        return self.call(name, [operand], type_)

    def load(self, address: Value, width: int) -> Value:
        pointer = address.cast("inttoptr", POINTER).name
        text = f"llvm.load {pointer} {{alignment = 1 : i64}} : {POINTER} -> i{width}"
        return self.define(text, f"i{width}")

    def store(self, address: Value, value: Value) -> None:
        names = f"{value.name}, {address.cast('inttoptr', POINTER).name}"
        self.lines.append(f"llvm.store {names} {{alignment = 1 : i64}} : {value.type}, {POINTER}")

    def clear(self, address: Value, size: Value) -> None:
        fill, is_volatile = self.constant(0, "i8"), self.constant(0, "i1")
        self.intrinsic("memset", [address.cast("inttoptr", POINTER), fill, size, is_volatile])

    def copy(self, to: Value, source: Value, size: int) -> None:
        pointers = [it.cast("inttoptr", POINTER) for it in (to, source)]
        self.intrinsic("memmove", [*pointers, self.constant(size, "i64"), self.constant(0, "i1")])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        number = len(self.lines)
        self.lines.append(f"llvm.cond_br {condition.name}, ^then{number}, ^end{number}")
        self.lines.append(f"^then{number}:")
        yield
        self.lines.append(f"llvm.br ^end{number}\n^end{number}:")

    def finish(self, result: Value | None = None) -> str:
        """Add the function to the unit, unless it has one like it. Returns its name."""
        arrow = f" -> {result.type}" if result else ""
        returned = f" {result.name} : {result.type}" if result else ""
        body = "\n".join(self.lines)
        text = f"({', '.join(self.parameters)}){arrow} {{\n{body}\nllvm.return{returned}\n}}"
        return self.unit.names.setdefault(text, f"step{len(self.unit.names)}")
