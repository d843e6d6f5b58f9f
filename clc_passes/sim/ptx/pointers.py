"""Finds the parameters that each address comes from, so that it cannot stray into another array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..engine.sites import Site
from .syntax import Symbol


class _Definition(NamedTuple):
    sources: Sequence[Symbol | None]
    """None stands for a value that is no pointer of a parameter's."""
    is_sum: bool = False
    """If not, the result is any one of the sources."""
    offset: int | None = None
    """Of the parameter that is loaded."""


class PointerFlow:
    """It takes no account of the order of instructions, since compilers seldom reuse a register."""

    def __init__(self) -> None:
        self._definitions: dict[Symbol, list[_Definition]] = defaultdict(list)
        self.offsets: set[int] = set()
        self.bases: dict[Site, Symbol | None] = {}
        """The register that holds the address of each op that may touch global memory."""
        self.writers: list[Site] = []

    def define(self, result: Symbol, sources: Sequence[Symbol | None], is_sum: bool) -> None:
        self._definitions[result].append(_Definition(sources, is_sum))

    def load_parameter(self, result: Symbol, offset: int) -> None:
        self._definitions[result].append(_Definition((), offset=offset))
        self.offsets.add(offset)

    def origins(self, pointers: frozenset[int]) -> dict[Site, frozenset[int]]:
        """Given the offsets of the parameters that are pointers, those behind each op's address.

        An op whose address may come from anywhere else, such as from memory, is left out.
        """
        found: dict[Symbol | None, frozenset[int]] = defaultdict(frozenset)
        foreign: set[Symbol | None] = {None}
        users = defaultdict(list)
        for result, definitions in self._definitions.items():
            for source in (source for it in definitions for source in it.sources):
                users[source].append(result)
        foreign.update(users.keys() - self._definitions.keys())
        pending = list(reversed(self._definitions))
        while pending:
            result = pending.pop()
            origins, is_foreign = set[int](), False
            for sources, is_sum, offset in self._definitions[result]:
                if offset is not None:
                    origins |= {offset} & pointers
                    is_foreign |= offset not in pointers
                else:
                    origins.update(*(found[it] for it in sources))
                    is_foreign |= (all if is_sum else any)(it in foreign for it in sources)
            if origins != found[result] or is_foreign != (result in foreign):
                found[result] = frozenset(origins)
                foreign.update([result] * is_foreign)
                pending += users[result]
        return {
            it: found[base]
            for it, base in self.bases.items()
            if found[base] and base not in foreign
        }
