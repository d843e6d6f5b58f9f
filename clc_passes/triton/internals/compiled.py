"""The `CompiledKernel` that launches workers in place of the logical grid."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.compiler import compiler
from triton.runtime import driver

from ...contract.convention import LaunchConvention
from ...contract.options import LoopOptions
from ...contract.plan import Plan
from . import workers
from .chooser import Chooser
from .options_key import FORCED, NEVER, OPTIONS_KEY, REQUEST_KEY, Request
from .planned_launch import launch_planned
from .planner import Parameter


class PersistentCompiledKernel(compiler.CompiledKernel):
    """Is launched with the logical grid and the kernel's own arguments, under any strategy."""

    recompile: Callable[..., "PersistentCompiledKernel"]
    """Gives the same kernel with some of its `LoopOptions` changed."""
    chooser: Chooser | None = None
    planner: "PersistentCompiledKernel | None" = None
    """Writes the plan's table, from one tuple: the values of `planner_parameters`."""
    planner_parameters: Sequence[Parameter] = ()

    def __init__(self, source: Any, *others: Any) -> None:
        super().__init__(copy.copy(source), *others)
        max_workers = LoopOptions(*getattr(self.metadata, OPTIONS_KEY)).max_workers
        strategy, plan = self.metadata.clc_strategy, self.metadata.clc_plan or ()
        self._convention = LaunchConvention(strategy, max_workers, False, *plan)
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
        if self._convention.plan:
            loaded._run = loaded._launch_units(self._convention.plan)
        self.__dict__.update(vars(loaded))
        loaded.module = None  # or it would unload the binary when it dies

    def _launch_units(self, plan: Plan) -> Callable[..., None]:
        metadata, device = self.metadata, driver.active.get_current_device()
        cuts, shares = Request(*getattr(metadata, REQUEST_KEY)).cuts, 0
        # All programs of a cooperative launch must fit at once, so it can have no more of them.
        is_fixed = cuts == NEVER or getattr(metadata, "launch_cooperative_grid", False)
        if metadata.target.backend == "cuda" and not is_fixed:
            shares = workers.residents(self, device)
            shares = min(shares, self._convention.max_workers or shares)
        return launch_planned(self, self._run, plan, shares, cuts == FORCED, device)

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
