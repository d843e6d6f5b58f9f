"""The `CompiledKernel` that launches workers in place of the logical grid."""

import copy
from collections.abc import Callable
from typing import Any

import triton
from triton.compiler import compiler
from triton.runtime import driver

from ...contract.convention import LaunchConvention
from ...contract.options import LoopOptions
from . import workers
from .chooser import Chooser
from .options_key import OPTIONS_KEY


class PersistentCompiledKernel(compiler.CompiledKernel):
    """Is launched with the logical grid and the kernel's own arguments, under any strategy."""

    recompile: Callable[..., "PersistentCompiledKernel"]
    """Gives the same kernel with some of its `LoopOptions` changed."""
    chooser: Chooser | None = None

    def __init__(self, source: Any, *others: Any) -> None:
        super().__init__(copy.copy(source), *others)
        max_workers = LoopOptions(*getattr(self.metadata, OPTIONS_KEY)).max_workers
        self._convention = LaunchConvention(self.metadata.clc_strategy, max_workers)
        self.src.signature = source.signature | workers.added_parameters(self._convention)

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
        loaded = copy.copy(self)
        compiler.CompiledKernel._init_handles(loaded)
        if self._convention.takes_grid:
            loaded._run = loaded._launch_workers()
        elif self.metadata.clc_traits and self.metadata.target.backend == "cuda":
            loaded.chooser = Chooser(loaded, loaded._run, driver.active.get_current_device())
            loaded._run = loaded.chooser.launch
        self.__dict__.update(vars(loaded))
        loaded.module = None  # or it would unload the binary when it dies

    def _launch_workers(self) -> Callable[..., None]:
        run, metadata = self._run, self.metadata
        device = driver.active.get_current_device()
        is_amd = metadata.target.backend == "hip"
        residents = workers.residents(self, device)
        worker_count = workers.worker_counts(metadata.name, self._convention, residents)
        added = self._convention.arguments
        counter_for = None
        if self._convention.takes_counter:
            counter_for = workers.amd_counter if is_amd else workers.nvidia_counters(device)

        def launch_workers(
            x: int, y: int, z: int, stream: int, function: int, packed: Any,
            for_hooks: Any, enter: Any, leave: Any, *arguments: Any,
        ) -> None:  # fmt: skip
            if not (getattr(enter, "calls", enter) or getattr(leave, "calls", leave)):
                enter = leave = None  # Even an empty chain of hooks costs a call into Python.
            count = worker_count(x, y, z)
            given = (count, 1, 1, stream, function, packed, for_hooks, enter, leave, *arguments)
            if counter_for is None:
                run(*given, *added((x, y, z)))
                return
            with counter_for(stream) as counter:
                run(*given, *added((x, y, z), counter))

        return launch_workers
