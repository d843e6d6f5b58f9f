"""Gives a kernel's registers, parameters and variables their places."""

import dataclasses
import re
from collections.abc import Sequence

from ...errors import shown
from ..engine.layout import PRIVATE_SPACE, Variable
from ..engine.memory import variable_address
from ..models.registry import Model
from .operands import Malformed, bits_of, literal, negated
from .parser import MAX_VARIABLE_BYTES
from .registers import Registers
from .syntax import U64, Function, Symbol, Type

SHARED_SPACE = 3
MAX_PARAMETER_BYTES = 32764


class Unmodelled(Exception):
    """An instruction is valid, but has no model. The code that catches this adds the location."""


def lay_out(parameters: Sequence[Symbol]) -> tuple[list[int], int]:
    """The offset of each of a kernel's parameters, and the size of all."""
    offsets, end = [], 0
    for parameter in parameters:
        offsets.append(end + -end % parameter.alignment)
        end = offsets[-1] + parameter.size
    return offsets, end


class Storage:
    """The places of one kernel's variables.

    An address in local, constant or parameter memory is an offset in a *window*, since compilers
    keep such addresses in 32 bits.
    """

    def __init__(self, kernel: Function, registers: Registers) -> None:
        self.requests: dict[tuple[Model, tuple[int, ...]], Symbol] = {}
        """For each model that is called only once, and its operands, the register for its result.
        """
        self._registers = registers
        self._own: dict[object, Symbol] = {}
        self._variables: list[Variable] = []
        self._numbers: dict[Symbol, int] = {}
        offsets, self.parameter_bytes = lay_out(kernel.parameters)
        self._offsets = dict(zip(kernel.parameters, offsets, strict=True))
        self._parameters = set(kernel.parameters)
        self._constants = bytearray()
        self.local_bytes = self._global_bytes = 0

    @property
    def variables(self) -> list[Variable]:
        local = Variable("local memory", PRIVATE_SPACE, self.local_bytes, None, b"", False)
        value = bytes(self._constants)
        constants = Variable("constants", 4, len(value), None, value, True)
        packed = self._packed_alignments()
        return [
            local,
            constants,
            *(
                dataclasses.replace(it, alignment=packed[symbol]) if symbol in packed else it
                for symbol, it in zip(self._numbers, self._variables, strict=True)
            ),
        ]

    def _packed_alignments(self) -> dict[Symbol, int]:
        """The alignments that shared variables really get when ptxas packs them. Kernels rely on
        those.
        """
        shared = (it for it in self._numbers if it.space == "shared")
        found, end = {}, 0
        for symbol in sorted(shared, key=lambda it: (not it.size, it.offset)):
            start = end + -end % symbol.alignment
            found[symbol], end = start & -start, start + symbol.size
        return found

    def own_register(self, key: object, type_: Type) -> Symbol:
        """A register that the PTX does not declare, such as the carry flag."""
        return self._own.setdefault(key, Symbol(str(key), "reg", type_, 0))

    def request(self, model: Model, *operands: int) -> Symbol:
        symbol = self.requests[model, operands] = self.own_register((model, operands), U64)
        self._registers.fixed[symbol] = None
        return symbol

    def window(self, space: str) -> Symbol:
        """The register that holds where the local or the constant window starts."""
        return self.request(variable_address, ("local", "const").index(space))

    def space_of(self, symbol: Symbol) -> str:
        """A symbol's address space. The parameters of calls lie in local memory."""
        is_of_call = symbol.space == "param" and symbol not in self._parameters
        return "local" if is_of_call else symbol.space

    def offset_of(self, symbol: Symbol) -> int:
        """A symbol's offset in its window."""
        if symbol not in self._offsets and symbol.space == "const":
            value = _initial_value(symbol)
            self._reserve(len(value) + symbol.alignment)
            self._constants += bytes(-len(self._constants) % symbol.alignment)
            self._offsets[symbol] = len(self._constants)
            self._constants += value
        elif symbol not in self._offsets:
            self._offsets[symbol] = self.local_bytes + -self.local_bytes % symbol.alignment
            self.local_bytes = self._offsets[symbol] + symbol.size
        return self._offsets[symbol]

    def address_of(self, symbol: Symbol) -> Symbol:
        """The register that holds the address of a variable in shared or global memory."""
        if symbol not in self._numbers:
            self._numbers[symbol] = len(self._variables) + 2
            self._variables.append(self._variable(symbol))
        return self.request(variable_address, self._numbers[symbol])

    def _variable(self, symbol: Symbol) -> Variable:
        if symbol.space != "shared":
            value = _initial_value(symbol)
            self._reserve(len(value))
            return Variable(symbol.name, 1, len(value), symbol.alignment, value, False)
        return Variable(symbol.name, SHARED_SPACE, symbol.size, symbol.alignment, b"", False)

    def _reserve(self, size: int) -> None:
        self._global_bytes += size
        if self._global_bytes > MAX_VARIABLE_BYTES:
            message = f"takes the variables past {MAX_VARIABLE_BYTES} bytes; pass them as arguments"
            raise Malformed(message)


def _initial_value(symbol: Symbol) -> bytes:
    data = bytearray()
    for found in re.finditer(r"[^\s,{}]+", symbol.initialiser or ""):
        token = found[0].removeprefix("-")
        if not token[:1].isdigit() or "(" in token:
            raise Unmodelled(f"of {shown(symbol.name)}, which holds an address,")
        number = literal(token) if token == found[0] else negated(literal(token))
        data += bits_of(number, symbol.type).to_bytes(symbol.type.size, "little")
    if len(data) > symbol.size > 0:
        raise Malformed(f"uses {shown(symbol.name)}, which has more values than elements")
    return bytes(data.ljust(symbol.size, b"\0"))
