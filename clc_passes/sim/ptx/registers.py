"""Gives each register its place after a warp's state.

Compilers write thousands of registers that each live for a few instructions. These share their
places, so that a warp's registers stay in the CPU's cache.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from .state import LANES, WarpState
from .syntax import PRED, Symbol

STAGE = -(-ctypes.sizeof(WarpState) // 64) * 64
"""Where the registers of an instruction that has many are laid side by side."""
_STAGE_BYTES = 160 * LANES * 4


@dataclass(slots=True)
class _Life:
    stretch: int | None
    """The basic block that holds all of the register's uses, or None if there is no such block."""
    first: int
    last: int


class Placement(NamedTuple):
    offsets: dict[Symbol, int]
    cleared: tuple[int, int]
    """The registers that a thread may read before it writes them."""
    size: int


class Registers:
    def __init__(self) -> None:
        self.fixed: dict[Symbol, None] = {}
        """The registers that the runner fills once, such as `%tid`."""
        self.position = self._stretch = 0
        self._lives: dict[Symbol, _Life] = {}

    def cut(self) -> None:
        """Note a branch, or the target of one."""
        self._stretch += 1

    def note(self, symbol: Symbol, replaces: bool) -> None:
        """Record a use of a register. `replaces` says that the instruction writes it, with no
        guard.
        """
        life = self._lives.get(symbol)
        if life is None:
            stretch = self._stretch if replaces else None
            self._lives[symbol] = _Life(stretch, self.position, self.position)
        else:
            life.last = self.position
            if life.stretch != self._stretch:
                life.stretch = None

    def placed(self) -> Placement:
        offsets: dict[Symbol, int] = {}
        end = STAGE + _STAGE_BYTES

        def add(symbols: list[Symbol]) -> int:
            nonlocal end
            for symbol in sorted(symbols, key=_size, reverse=True):
                offsets[symbol], end = end, end + _size(symbol)
            end += -end % 64
            return end

        start = add(list(self.fixed))
        lives = {it: life for it, life in self._lives.items() if it not in self.fixed}
        cleared = start, add([it for it, life in lives.items() if life.stretch is None])
        free: dict[int, list[Symbol]] = defaultdict(list)
        holders: dict[Symbol, Symbol] = {}
        brief = [(it, life) for it, life in lives.items() if life.stretch is not None]
        events = [(2 * life.first, it) for it, life in brief]
        events += [(2 * life.last + 1, it) for it, life in brief]
        for time, symbol in sorted(events, key=lambda it: it[0]):
            spare = free[_size(symbol)]
            if time % 2:
                spare.append(holders[symbol])
            else:
                holders[symbol] = spare.pop() if spare else symbol
        add(list(dict.fromkeys(holders.values())))
        offsets |= {symbol: offsets[holder] for symbol, holder in holders.items()}
        return Placement(offsets, cleared, end)


def _size(symbol: Symbol) -> int:
    """The bytes of a register in a whole warp. A predicate takes a bit for each lane."""
    return LANES // 8 if symbol.type == PRED else LANES * symbol.type.size
