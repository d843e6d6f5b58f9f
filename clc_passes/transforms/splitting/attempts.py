"""Tries a cut on a copy of the kernel. The copy replaces the kernel once the cut is proved."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...analysis.cuts.plannable import check_plannable
from ...analysis.cuts.tile import TileAnalysis
from ...dialect.loop import LOOP
from ...ir.bindings import Operation
from ...ir.builder import Builder
from ...ir.traversal import descendants
from . import guards, preparing
from .editing import Language

_MOST_PREPARATIONS = 32


class Attempt:
    def __init__(self, kernel: Operation, warp_size: int, language: Language) -> None:
        self.kernel, self.warp_size, self.language = kernel, warp_size, language

    @property
    def roles(self) -> list[Operation]:
        return [op for op in descendants(self.kernel) if op.name == LOOP.name]

    def tile(self, role: int = 0) -> TileAnalysis:
        """Analyse the role's tile as it is now."""
        return TileAnalysis(self.kernel, self.roles[role], self.warp_size, self.language.can_copy)

    def prepared_tile(self, role: int = 0) -> TileAnalysis:
        steps = (
            preparing.count_a_while,
            preparing.merge_a_late_block,
            preparing.isolate_a_bound,
            guards.sink_a_guard,
        )
        for _ in range(_MOST_PREPARATIONS):
            tile = self.tile(role)
            if not any(step(tile, self.language) for step in steps):
                return tile
        return self.tile(role)

    @contextmanager
    def on_a_copy(self) -> Iterator["Attempt"]:
        """If the body raises, the kernel stays as it was."""
        kernel, copy = self.kernel, Builder.before(self.kernel).copy(self.kernel, [])
        try:
            yield (attempt := Attempt(copy, self.warp_size, self.language))
            check_plannable(attempt.tile())
            old, new = (list(it.regions[0].blocks) for it in (kernel, copy))
            for blocks, target in ((new, kernel), (old, copy)):
                for block in blocks:
                    block.append_to(target.regions[0])
        finally:
            self.language.discard([copy])
