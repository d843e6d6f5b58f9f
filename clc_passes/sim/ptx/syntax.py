"""What the parser makes of a PTX file."""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import CompileError
from ...hardware.limits import Dim3

_LIBRARIES = (
    re.compile(r"(site|dist)-packages|[/\\](include|clc_passes)[/\\]"),
    re.compile(r"[/\\](triton[/\\](language|experimental)|include|clc_passes)[/\\]"),
)
"""Match the files that are not the author's. The second serves a kernel in an installed package."""
_NUMBERED = re.compile(r"(.*[^0-9])(0|[1-9][0-9]{0,9})")


class Type(NamedTuple):
    """A PTX type, such as `u32`, or `f16x2`, which has two lanes of the element `f16`."""

    element: str
    width: int
    """The bits of all lanes together."""
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return "f" in self.element or "m" in self.element

    @property
    def is_signed(self) -> bool:
        return self.element[0] == "s"

    @property
    def size(self) -> int:
        return (self.width + 7) // 8


TYPES = {
    "pred": Type("pred", 1),
    "b128": Type("b128", 128),
    **{f"{kind}{bits}": Type(f"{kind}{bits}", bits) for kind in "bsu" for bits in (8, 16, 32, 64)},
    **{name: Type(name, int(name[-2:])) for name in ("f16", "bf16", "tf32", "f32", "f64")},
    **{f"{it}x2": Type(it, 2 * int(it[-2:]), 2) for it in ("f16", "bf16", "f32", "s16", "u16")},
    **{f"{it}x2": Type(it, 16, 2) for it in ("e4m3", "e5m2", "e2m3", "e3m2", "ue8m0")},
    "e2m1x2": Type("e2m1", 8, 2),
}
PRED, U16, U32, U64 = (TYPES[name] for name in ("pred", "u16", "u32", "u64"))


class Source:
    """The PTX text, which can name the line and column of an offset."""

    def __init__(self, text: str, filename: str) -> None:
        self.text, self.filename = text, filename
        self._breaks: list[int] | None = None

    def place(self, offset: int) -> str:
        if self._breaks is None:
            self._breaks = [-1, *(it.start() for it in re.finditer("\n", self.text))]
        line = bisect.bisect_left(self._breaks, offset)
        return f"{self.filename}:{line}:{offset - self._breaks[line - 1]}"

    def error(self, offset: int, message: str) -> CompileError:
        return CompileError(f"{self.place(offset)}: error: {message}")


class Line(NamedTuple):
    """A place in the author's source, from a `.loc`."""

    file: int
    line: int
    column: int
    caller: Line | None = None


@dataclass(eq=False)
class Symbol:
    """A register, a parameter or a variable. An array of no stated length has size 0."""

    name: str
    space: str
    type: Type
    offset: int
    """The offset of its declaration in the text."""
    size: int = 0
    alignment: int = 1
    is_array: bool = False
    initialiser: str | None = None


class Scope:
    """The names that one pair of braces declares."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.symbols: dict[str, Symbol] = {}
        self.ranges: dict[str, tuple[int, Symbol]] = {}
        """Registers such as `%r<9>`, by prefix. Each gets a symbol when it is first used."""
        self.labels: dict[str, int] = {}
        """For each label, the index of the instruction after it."""
        self.tables: dict[str, list[str]] = {}

    def outwards(self) -> list[Scope]:
        scopes = [self]
        while (parent := scopes[-1].parent) is not None:
            scopes.append(parent)
        return scopes

    def find(self, name: str) -> Symbol | None:
        if name in self.symbols:
            return self.symbols[name]
        if self.ranges and (found := _NUMBERED.fullmatch(name)) and found[1] in self.ranges:
            count, first = self.ranges[found[1]]
            if int(found[2]) < count:
                self.symbols[name] = Symbol(name, "reg", first.type, first.offset)
                return self.symbols[name]
        return self.parent.find(name) if self.parent else None


class Instruction(NamedTuple):
    opcode: str
    operands: str
    guard: str
    """The predicate, such as `!%p1`, or empty."""
    scope: Scope
    offset: int
    line: Line | None


@dataclass(eq=False)
class Function:
    name: str
    offset: int
    is_kernel: bool
    results: list[Symbol]
    parameters: list[Symbol]
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)
    body: list[Instruction] | None = None

    def shape(self, directive: str) -> Dim3 | None:
        if not self.directives.get(directive):
            return None
        x, y, z = (*self.directives[directive], 1, 1)[:3]
        return x, y, z


@dataclass
class Module:
    source: Source
    target: str = ""
    target_offset: int = 0
    scope: Scope = field(default_factory=Scope)
    functions: dict[str, Function] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    def place_of(self, function: Function) -> str:
        """The line of its definition, which compilers give to its first instruction."""
        if function.body and (found := self.places(function.body[0]))[1]:
            return found[0]
        return self.source.place(function.offset)

    def places(self, instruction: Instruction) -> tuple[str, tuple[tuple[str, str], ...]]:
        """The author's own line if there is one, and notes on its callers and on the PTX."""
        own, line = self.source.place(instruction.offset), instruction.line
        frames: list[str] = []
        while line is not None and len(frames) < 32:
            if line.file in self.files and line.line:
                frames.append(f"{self.files[line.file]}:{line.line}:{line.column}")
            line = line.caller
        if not frames:
            return own, ()
        owns = (
            at for others in _LIBRARIES for at, it in enumerate(frames) if not others.search(it)
        )
        first = next(owns, 0)
        callers = [(it, "called from here") for it in frames[first + 1 :][-3:]]
        return frames[first], (*callers, (own, "the instruction is here"))
