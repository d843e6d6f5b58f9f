"""The `CompiledKernel` that takes the logical grid, whatever it really launches."""

import copy
from collections.abc import Callable
from typing import Any

import triton
from triton.compiler import compiler
from triton.runtime import driver

from . import launcher
from .chooser import Chooser
from .options_key import convention_of


class PersistentCompiledKernel(compiler.CompiledKernel):
    """Is launched with the logical grid and the kernel's own arguments, under any strategy."""

    recompile: Callable[..., "PersistentCompiledKernel"]
    """Gives the same kernel with some fields of its `LoopOptions` or its `Request` changed."""
    chooser: Chooser | None = None

    def __init__(self, source: Any, *others: Any) -> None:
        super().__init__(copy.copy(source), *others)
        self._convention = convention_of(self.metadata)
        self.src.signature = source.signature | launcher.added_parameters(self._convention)

    def launch_metadata(self, *arguments: Any) -> Any:
        # Triton builds it even for no listener. Sparing that pays for finding the counter.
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
        if self._convention.parameters:
            loaded._run = launcher.following(self._convention, loaded, loaded._run, device)
        elif self.metadata.clc_traits and self.metadata.target.backend == "cuda":
            loaded.chooser = Chooser(loaded, loaded._run, device)
            loaded._run = loaded.chooser.launch
        self.__dict__.update(vars(loaded))
        loaded.module = None  # or it would unload the binary when it dies
