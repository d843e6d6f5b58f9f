"""Runs a compiled kernel under one schedule, or under many."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..contract.signature import Signature
from ..hardware.targets import Target
from . import models
from .arguments import check_integer, configure
from .engine.choices import Choices, EnumeratedChoices, SeededChoices, choices_for
from .engine.execution import Execution
from .engine.grid import RunConfig
from .engine.program import Program
from .engine.rules import RuleError, RuleWarning, Warnings
from .outputs import Outputs

# The most that may be left to enumerate, for an exploration to go on with it.
_MAX_PATHS = 5000
_MAX_PATH_STEPS = 2**22
SCHEDULES, _SCHEDULE_STEPS = 100, 2**24
"""An exploration tries so many seeds by default, or fewer once they have taken so many steps."""


@dataclass(frozen=True)
class Report:
    """What happened in one schedule."""

    seed: int
    workers: int
    """The clusters that really started."""
    grants: int
    """The `try_cancel` requests that won a cluster."""
    early_failures: int
    """Those that failed although clusters were left."""
    cycles: int
    """The simulated clock at the end. It says nothing of a GPU's speed."""
    warnings: tuple[RuleWarning, ...] = ()


@dataclass(frozen=True)
class Exploration:
    schedules: int
    exhaustive: bool
    """Whether they included every order of launches, grants, draws and early failures."""
    warnings: tuple[RuleWarning, ...] = ()

    def __str__(self) -> str:
        tried = f"{self.schedules} schedule{'s' * (self.schedules != 1)} broke no rule"
        if count := len(self.warnings):
            tried += f" (with {count} warning{'s' * (count > 1)})"
        if self.exhaustive:
            return f"{tried}, and they include every order in which workers can take the tiles"
        return f"{tried}; they are a sample, since there are too many to try them all"


class Simulator:
    """A lowered kernel, compiled once for the CPU."""

    _path_steps = _MAX_PATH_STEPS

    def __init__(self, mlir_text: str, signature: Signature, target: Target) -> None:
        from .host.program import HostProgram  # Importing the engine must not load MLIR.

        self._signature, self._target = signature, target
        self._program: Program = HostProgram(mlir_text, signature.name)

    @property
    def _splits(self) -> bool:
        return self._signature.convention.splits

    def _configure(self, arguments: Sequence[Any], **options: Any) -> RunConfig:
        return configure(self._signature, self._target, arguments, **options)

    def run(
        self,
        *arguments: Any,
        grid: int | Sequence[int],
        workers: int = 4,
        seed: int = 0,
        early_failure_rate: float = 0.0,
        block: int | Sequence[int] | None = None,
        dynamic_shared_memory: int | None = None,
        pending: Collection[int] = (),
        max_steps: int | None = None,
        force_cuts: bool = False,
        **options: Any,
    ) -> Report:
        """Run on NumPy arrays, in place, with at most `workers` clusters resident.

        `pending` holds the positions of arguments that the previous kernel of a dependent launch
        writes. `max_steps` bounds the work between two signs of progress.
        """
        config = self._configure(
            arguments,
            grid=grid,
            workers=workers,
            early_failure_rate=early_failure_rate,
            block=block,
            dynamic_shared_memory=dynamic_shared_memory,
            pending=pending,
            max_steps=max_steps,
            force_cuts=force_cuts,
            **options,
        )
        return _report(self._execute(config, choices_for(check_integer("seed", seed))))

    def explore(
        self,
        *arguments: Any,
        schedules: int | None = None,
        after_each: Callable[[Report], object] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> Exploration:
        """Run `schedules` seeds, and then every order too if there are few enough.

        The options are those of `run`. Arrays are restored before each schedule, and hold its
        results when `after_each` is called. All schedules' results are compared. By default there
        are 100 seeds, or as few as two for a kernel that runs long. A kernel with a split first
        runs with whole tiles and with some cut, which must agree.
        """
        config = self._configure(arguments, **options)
        seed = check_integer("seed", seed, 0)
        saved = [(it.array, it.array.copy()) for it in config.buffers if it.array.flags.writeable]
        count = SCHEDULES if schedules is None else check_integer("schedules", schedules, 0)
        warnings = Warnings()
        outputs = Outputs(self._program, config.buffers, warnings)

        def restore() -> None:
            for array, original in saved:
                array[...] = original

        if self._splits:
            self._compare_cuts(arguments, options, seed, restore, warnings)

        def attempt(choices: Choices) -> Execution:
            restore()
            execution = self._execute(config, choices)
            warnings.update(execution.grid.warnings | warnings)
            if after_each is not None:
                after_each(_report(execution))
            outputs.compare(execution)
            return execution

        steps = 0
        for offset in range(count):
            steps += attempt(SeededChoices(seed + offset)).events.steps
            if schedules is None and offset and steps > _SCHEDULE_STEPS:
                return Exploration(offset + 1, False, tuple(warnings.values()))
        # Clusters can start in any order, so there are at least that many paths.
        clusters = math.prod(config.grid) // math.prod(config.cluster)
        paths, is_complete = 0, False
        if not count or math.factorial(min(clusters, 10)) <= _MAX_PATHS:
            paths, is_complete = _enumerate(attempt, self._path_steps)
        return Exploration(count + paths, is_complete, tuple(warnings.values()))

    def _compare_cuts(
        self,
        arguments: Sequence[Any],
        options: dict[str, Any],
        seed: int,
        restore: Callable[[], None],
        warnings: Warnings,
    ) -> None:
        """A wrong `combine` shows only in a tile that is cut, and a small problem may have none."""
        outputs = None
        for is_cut, is_forced in ((False, False), (True, True), (True, False)):
            restore()
            form = {"plans": is_cut, "force_cuts": is_forced}
            config = self._configure(arguments, **options | form)
            outputs = outputs or Outputs(self._program, config.buffers, warnings)
            try:
                execution = self._execute(config, SeededChoices(seed))
            except RuleError as error:
                if is_forced:
                    error.seed = None  # It alone would not replay this run.
                raise
            warnings.update(execution.grid.warnings | warnings)
            outputs.compare(execution, is_cut)

    def _execute(self, config: RunConfig, choices: Choices) -> Execution:
        execution = Execution(self._program, config, choices, models.on_exit)
        execution.run()
        return execution


def _report(execution: Execution) -> Report:
    grid, events = execution.grid, execution.events
    return Report(
        events.choices.seed,
        grid.started,
        grid.grants,
        grid.early_failures,
        events.cycles,
        tuple(grid.warnings.values()),
    )


def _enumerate(attempt: Callable[[Choices], Execution], max_steps: int) -> tuple[int, bool]:
    """Try one path of choices after another. Returns how many, and whether those were all."""
    choices, paths, steps, share = EnumeratedChoices(), 0, 0, 0.0
    while True:
        events = attempt(choices).events
        paths, steps, share = paths + 1, steps + events.steps, share + choices.share
        following = choices.following()
        if following is None or events.was_hurried:
            return paths, not events.was_hurried
        # Give up as soon as the rest, at this rate, would cost too much.
        if paths * (1 - share) > _MAX_PATHS * share or steps * (1 - share) > max_steps * share:
            return paths, False
        choices = following
