"""The `CompiledKernel`s that take the logical grid, whatever they really launch."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

import triton
from triton.compiler import compiler
from triton.runtime import driver

from ...contract.strategies import PLAIN_GRID
from . import launcher
from .candidates import Candidates
from .chooser import Chooser
from .options_key import convention_of


class LogicalGridKernel(compiler.CompiledKernel):
    """Is launched with the logical grid and the kernel's own arguments, in any form."""

    recompile: Callable[..., "PersistentCompiledKernel"]
    """Compiles the kernel again, with changes to its `LoopOptions` or its `CompileRequest`."""
    candidates: Candidates | None = None
    chooser: Chooser | None = None
    queue: launcher.Queue
    """Launches this very binary, once it is loaded."""

    def launch_metadata(self, *arguments: Any) -> Any:
        # Triton builds it even for no listener. Sparing that pays for what our launches add.
        knobs = triton.knobs.runtime
        enter, leave = knobs.launch_enter_hook, knobs.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
            return super().launch_metadata(*arguments)
        return None

    def _init_handles(self) -> None:
        if self.module is not None:
            return
        # Another thread may launch meanwhile, and must never see the launcher unwrapped.
        loaded, device = copy.copy(self), driver.active.get_current_device()
        compiler.CompiledKernel._init_handles(loaded)
        theirs, convention = loaded._run, convention_of(self.metadata)
        loaded.queue = launcher.queue_of(convention, loaded, theirs, device)
        if convention.parameters:
            loaded._run = launcher.as_triton_launcher(loaded.queue)
        elif self.candidates and self.metadata.target.backend == "cuda":
            own = weakref.ref(self)
            loaded.chooser = Chooser(loaded, device, lambda: _bypass(own(), theirs))
            loaded._run = loaded.chooser.launch
        self.__dict__.update(vars(loaded))
        loaded.module = None  # or it would unload the binary when it dies


def _bypass(kernel: LogicalGridKernel | None, theirs: Callable[..., None]) -> None:
    if kernel is not None:
        kernel._run = theirs


class PersistentCompiledKernel(LogicalGridKernel):
    """One that went through our stages."""

    def __init__(self, source: Any, *others: Any) -> None:
        super().__init__(copy.copy(source), *others)
        self._convention = convention_of(self.metadata)
        added = launcher.added_parameters(self._convention)
        self.src.signature = source.signature | added


class PlainKernel(LogicalGridKernel):
    """One that Triton compiled by itself."""

    candidates: Candidates

    @classmethod
    def of(
        cls,
        kernel: Any,
        candidates: Candidates,
        recompile: Callable[..., Any],
        options: dict[str, Any],
    ) -> "PlainKernel":
        class KernelMetadata(type(kernel.metadata)):  # type: ignore[misc]
            """It has our fields too. Reading a reason starts the analysis."""

            clc_strategy, clc_plan, clc_options = PLAIN_GRID.name, None, options
            clc_plain_reason = property(lambda _: candidates.analysis.plain_reason)
            clc_whole_reason = property(
                lambda _: candidates.analysis.whole_reason if options.get("split") else ""
            )

        kernel.__class__, kernel.metadata = cls, KernelMetadata(*kernel.metadata)
        kernel.candidates, kernel.recompile = candidates, recompile
        return kernel
