"""A PTX kernel, compiled for the CPU."""

import functools
from collections.abc import Callable

from ...ir.bindings import UPSTREAM
from ..engine.grid import Grid, Pointers, RunConfig
from ..engine.program import Runner
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from . import dispatch
from .runner import Image, PtxRunner
from .syntax import Function, Module
from .translation import Translation


class PtxProgram:
    """The engine's `Program` for one kernel of a module."""

    def __init__(self, module: Module, entry: Function) -> None:
        self.site = Site(".entry", module.place_of(entry))
        translation = Translation(module, entry)
        kernel = self._kernel = translation.kernel
        self.sites, self.variables = kernel.sites, kernel.storage.variables
        self.has_float_atomics = kernel.has_float_atomics
        self.has_fixed_rounding = kernel.has_bulk_reductions
        self.waits_for_blocks = translation.waits_for_blocks
        placement = kernel.registers.placed()
        others = dispatch.block_starter(), dispatch.block_runner(), dispatch.unparker()
        try:
            words = kernel.table.linked(placement.offsets, others)
        except (UPSTREAM.ir.MLIRError, RuntimeError) as error:
            message = f"cannot be compiled for this CPU: {str(error)[:500]}"
            raise RuleError("not-modelled", self.site, message) from None
        start = words.ctypes.data + 8 * kernel.table.labels[entry, 0]
        self._image = Image(kernel, words, start, placement)
        self._origins = functools.lru_cache(4)(kernel.pointers.origins)

    def pointers(self, config: RunConfig) -> Pointers:
        flow, data = self._kernel.pointers, config.words.tobytes()
        values = {it: int.from_bytes(data[it : it + 8], "little") for it in flow.offsets}
        pointers = frozenset(
            offset
            for offset, value in values.items()
            if any(it.owns_any([value]) for it in config.buffers)
        )
        found = self._origins(pointers)
        by_offsets = {it: frozenset(map(values.__getitem__, it)) for it in set(found.values())}
        origins = {site: by_offsets[offsets] for site, offsets in found.items()}
        if not all(it in origins for it in flow.writers):
            return Pointers(origins)
        return Pointers(origins, frozenset().union(*{origins[it] for it in flow.writers}))

    def bind(self, grid: Grid, retire: Callable[[Thread], None]) -> Runner:
        return PtxRunner(self._image, grid, retire)
