"""Finds the parameters that each address comes from, so that it cannot stray into another array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..engine.sites import Site
from .syntax import Symbol


class _Definition(NamedTuple):
    sources: Sequence[Symbol | None]
    """The registers that the result derives from. None is a value that derives from no parameter.
    """
    is_sum: bool = False
    """Whether the result combines the sources. If not, it is a copy of one of them."""
    offset: int | None = None
    """The offset of the parameter, if the result is loaded from one."""


class PointerFlow:
    """Traces addresses to parameters. It ignores control flow, as registers are seldom reused."""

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
        """For each op, the offsets of the pointer parameters that its address derives from.

        An op is left out if its address may come from anywhere else, such as from memory.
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
