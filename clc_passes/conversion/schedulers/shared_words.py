"""Named 32-bit words of a scheduler's shared memory, where state costs the tile no registers."""

import math
from collections.abc import Sequence

from ...ir.builder import Expr
from ..machines.base import STATE_ALIGNMENT, Machine

WORD_BYTES = 4


class SharedWords:
    def __init__(self, machine: Machine, offset: Expr | int, names: Sequence[str]) -> None:
        """`offset` is from the start of the state, and a multiple of 16."""
        self._machine, self._start = machine, offset
        self._offsets = {name: WORD_BYTES * at for at, name in enumerate(names)}

    def load_all(self) -> dict[str, Expr]:
        """Loads that go out together take about as long as one."""
        return {name: self.load(name) for name in self._offsets}

    def load(self, name: str, afresh: bool = False) -> Expr:
        """`afresh` keeps the compiler from holding the word in a register instead."""
        volatile = "unit" if afresh else None
        address, alignment = self._place(name)
        builder = self._machine.builder
        return builder.expr("llvm.load", [address], "i32", volatile_=volatile, alignment=alignment)

    def store(self, **values: Expr | int) -> None:
        builder = self._machine.builder
        for name, value in values.items():
            address, alignment = self._place(name)
            builder.op("llvm.store", [builder.coerce(value), address], alignment=alignment)

    def _place(self, name: str) -> tuple[Expr, str]:
        builder, offset = self._machine.builder, self._offsets[name]
        start = builder.offset(self._machine.state_address(), self._start)
        return builder.offset(start, offset), str(math.gcd(offset, STATE_ALIGNMENT))
