"""A translated kernel is a table of entries, each a small function and its arguments.

The arguments hold what differs between instructions, such as where their registers lie. So
instructions of one kind share their function, and LLVM's work grows only with the kinds. A function
takes a warp's state, its own entry and the mask of the lanes to run. It returns the entry to go on
with, or 0 if it has given each lane its own.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ..native.code import Function
from ..native.jit import addresses_of
from .syntax import Symbol


class Label(NamedTuple):
    key: Hashable


Item: TypeAlias = int | Function | Symbol | Label | Callable[[], int]
"""A word of the table, or a placeholder that linking resolves. A symbol means its register."""


class Table:
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.functions: dict[str, Function] = {}
        self.labels: dict[Hashable, int] = {}
        self.objects: list[object] = []
        """The objects that must stay alive, because the table holds their addresses."""

    def mark(self, key: Hashable) -> None:
        self.labels[key] = len(self.items)

    def add_entry(self, function: Function, arguments: Iterable[Item]) -> None:
        self.functions[function.name] = function
        self.items.append(function)
        self.items += arguments

    def linked(self, registers: Mapping[Symbol, int], others: Iterable[Function]) -> np.ndarray:
        """Resolve the table to words. `others` are compiled along with it, to save time."""
        addresses = addresses_of([*self.functions.values(), *others])
        words = np.empty(len(self.items), np.uint64)
        start = words.ctypes.data

        def word_of(item: Item) -> int:
            if isinstance(item, Symbol):
                return registers[item]
            if isinstance(item, Function):
                return addresses[item.name]
            if isinstance(item, Label):
                return start + 8 * self.labels[item.key]
            return item % 2**64 if isinstance(item, int) else int(item())

        words[:] = np.array([word_of(it) for it in self.items], np.uint64)
        return words
