"""Subclasses of Triton's `CompiledKernel` that hide which form of a kernel really runs."""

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
    """A kernel that is launched with the logical grid and its own arguments, in any form."""

    recompile: Callable[..., "PersistentCompiledKernel"]
    """Compiles the kernel again, with changes to its `LoopOptions` or its `CompileRequest`."""
    candidates: Candidates | None = None
    chooser: Chooser | None = None
    queue: launcher.Queue
    """Launches this binary and no other form. It is set once the binary is loaded."""

    def launch_metadata(self, *arguments: Any) -> Any:
        # Triton builds this even if no hook listens. Skipping that offsets our own host time.
        knobs = triton.knobs.runtime
        enter, leave = knobs.launch_enter_hook, knobs.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
            return super().launch_metadata(*arguments)
        return None

    def _init_handles(self) -> None:
        if self.module is not None:
            return
        # A copy is loaded, so that another thread never finds Triton's launcher unwrapped.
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
        loaded.module = None  # Otherwise the copy would unload the binary when it is deleted.


def _bypass(kernel: LogicalGridKernel | None, theirs: Callable[..., None]) -> None:
    if kernel is not None:
        kernel._run = theirs


class PersistentCompiledKernel(LogicalGridKernel):
    """A kernel that was compiled with our stages."""

    def __init__(self, source: Any, *others: Any) -> None:
        super().__init__(copy.copy(source), *others)
        self._convention = convention_of(self.metadata)
        added = launcher.added_parameters(self._convention)
        self.src.signature = source.signature | added


class PlainKernel(LogicalGridKernel):
    """A kernel that Triton compiled unaided. Its launches may still choose another form."""

    candidates: Candidates

    @classmethod
    def of(
        cls,
        kernel: Any,
        candidates: Candidates,
        recompile: Callable[..., Any],
        options: dict[str, Any],
    ) -> "PlainKernel":
        """Turn a `CompiledKernel` into a `PlainKernel`, in place."""

        class KernelMetadata(type(kernel.metadata)):  # type: ignore[misc]
            """Triton's metadata with our fields added. Reading a reason runs the analysis."""

            clc_strategy, clc_plan, clc_options = PLAIN_GRID.name, None, options
            clc_plain_reason = property(lambda _: candidates.analysis.plain_reason)
            clc_whole_reason = property(
                lambda _: candidates.analysis.whole_reason if options.get("split") else ""
            )

        kernel.__class__, kernel.metadata = cls, KernelMetadata(*kernel.metadata)
        kernel.candidates, kernel.recompile = candidates, recompile
        return kernel
