"""Reads the operands of an instruction."""

from __future__ import annotations

import operator
import re
import struct
from typing import NamedTuple, TypeAlias

from ...errors import shown
from .parser import NAME
from .syntax import Type

MAX_TOKENS = 4096
_MAX_DEPTH = 16
_TOKEN = re.compile(
    rf"{NAME}(?:\.\w++)?|0[fFdDxXbB]\w++|[0-9.]++(?:[eE][-+]?[0-9]++)?U?|<<|>>|\S", re.ASCII
)
_IS_NAME = re.compile(NAME, re.ASCII).match
_OPERATORS = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << b % 64),
    ">>": (4, lambda a, b: a >> b % 64),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
}
_SUM = 4


class Malformed(Exception):
    """An instruction is not valid PTX. The code that catches this adds the location."""


class Name(NamedTuple):
    text: str
    offset: int = 0
    is_negated: bool = False


class Real(NamedTuple):
    """A float, with its bits and their number if it is written in hexadecimal."""

    value: float
    bits: int = 0
    width: int = 0


class Group(NamedTuple):
    """Operands in `{`, `[` or `(`, or two with `|` between them."""

    kind: str
    items: list[Operand]


Operand: TypeAlias = int | Real | Name | Group


def parse_operands(text: str) -> list[Operand]:
    if len(text) > 64 * MAX_TOKENS or len(tokens := _TOKEN.findall(text)) > MAX_TOKENS:
        raise Malformed("has too many operands; a ';' may be missing")
    return _Reader(tokens).listed("", 0)


def bits_of(number: int | Real, type_: Type) -> int:
    """A literal, as an instruction of this type takes it."""
    if isinstance(number, int) and type_.element not in ("f32", "f64"):
        return int(number != 0) if type_.width == 1 else number % (1 << type_.width)
    if isinstance(number, Real) and number.width == type_.width:
        return number.bits
    if type_.width not in (32, 64):
        raise Malformed(f"cannot take a float as '{type_.element}'")
    value = number.value if isinstance(number, Real) else float(number)
    try:
        return int.from_bytes(struct.pack("<f" if type_.width == 32 else "<d", value), "little")
    except OverflowError:
        raise Malformed(f"has {value}, which does not fit in 32 bits") from None


def literal(token: str) -> int | Real:
    try:
        if token[:2].lower() in ("0f", "0d"):
            data = bytes.fromhex(token[2:])
            [value] = struct.unpack(f">{token[1].lower()}", data)
            return Real(value, int.from_bytes(data), 8 * len(data))
        digits = token.removesuffix("U")
        if digits[:2].lower() in ("0x", "0b") or digits.isdigit():
            number = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
            if number < 2**64:
                return number
        elif token[:1].isdigit() or token[:1] == ".":
            return Real(float(token))
    except (ValueError, struct.error):
        pass
    found = shown(token) if token else "nothing"
    raise Malformed(f"expects a register, a name or a number of up to 64 bits, found {found}")


def negated(number: int | Real) -> int | Real:
    if isinstance(number, int):
        return -number
    return Real(-number.value, number.bits ^ (1 << number.width >> 1), number.width)


class _Reader:
    def __init__(self, tokens: list[str]) -> None:
        self._rest = ["", "", *reversed(tokens)]

    def _take(self, token: str) -> bool:
        if found := self._rest[-1] == token:
            self._rest.pop()
        return found

    def listed(self, closer: str, depth: int) -> list[Operand]:
        items: list[Operand] = []
        while not self._take(closer):
            if items and not self._take(","):
                found = shown(self._rest[-1]) if self._rest[-1] else "';'"
                raise Malformed(f"expects ',' or '{closer or ';'}', found {found}")
            items.append(self._operand(depth))
        return items

    def _operand(self, depth: int) -> Operand:
        token = self._rest[-1]
        is_list = token == "(" and (self._rest[-2] == ")" or _IS_NAME(self._rest[-2]))
        if depth > _MAX_DEPTH:
            raise Malformed("has brackets that are nested too deep")
        if token in ("{", "[") or is_list:
            closer = "}])"["{[(".index(self._rest.pop())]
            first: Operand = Group(token, self.listed(closer, depth + 1))
        else:
            is_negated = self._take("!")
            if not _IS_NAME(self._rest[-1]):
                number = self._expression(0, depth)
                return int(not number) if is_negated else number
            name, offset = self._rest.pop(), 0
            if self._rest[-1] in ("+", "-"):
                offset = self._integer(self._expression(_SUM, depth))
            first = Name(name, offset, is_negated)
        return Group("|", [first, self._operand(depth + 1)]) if self._take("|") else first

    def _expression(self, binding: int, depth: int) -> int | Real:
        left = self._term(depth)
        while self._rest[-1] in _OPERATORS and _OPERATORS[self._rest[-1]][0] > binding:
            strength, apply = _OPERATORS[self._rest.pop()]
            right = self._expression(strength, depth)
            left = (apply(self._integer(left), self._integer(right)) + 2**63) % 2**64 - 2**63
        return left

    def _term(self, depth: int) -> int | Real:
        if depth > _MAX_DEPTH:
            raise Malformed("has an expression that is nested too deep")
        token = self._rest.pop()
        if token == "~":
            return ~self._integer(self._term(depth + 1))
        if token in ("+", "-"):
            inner = self._term(depth + 1)
            return negated(inner) if token == "-" else inner
        if token != "(":
            return literal(token)
        inner = self._expression(0, depth + 1)
        if not self._take(")"):
            raise Malformed("expects ')'")
        return inner

    @staticmethod
    def _integer(number: int | Real) -> int:
        if isinstance(number, Real):
            raise Malformed(f"expects an integer, found {number.value}")
        return number
