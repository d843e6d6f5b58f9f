"""Runs a compiled kernel under one schedule, or under many."""

import contextlib
import io
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..contract.signature import Signature
from ..hardware.targets import Target
from .arguments import check_integer, configure
from .engine.choices import Choices, EnumeratedChoices, SeededChoices, choices_for
from .engine.grid import RunConfig
from .engine.program import Program
from .engine.rules import RuleError, RuleWarning, Warnings
from .engine.shadow import MAX_STAMP_BYTES
from .stability import OutputComparison
from .trials import Run, ScheduleRunner

# An exploration stops enumerating once it expects more paths or steps than these.
_MAX_PATHS = 5000
_MAX_PATH_STEPS = 2**22


class Budget(NamedTuple):
    """Limits an exploration for which the user gave no number of schedules."""

    seeds: int
    steps: int
    """After this many steps the exploration stops, but not before its second seed."""
    searches: bool = True
    """Whether to go on to enumerate every order of the tiles, if there are few."""


DEFAULT_BUDGET = Budget(100, 2**24)


@dataclass(frozen=True)
class Report:
    """What happened in one schedule."""

    seed: int
    workers: int
    """The clusters that really started."""
    grants: int
    """The `try_cancel` requests that won a cluster."""
    early_failures: int
    """The requests that failed although clusters were left."""
    cycles: int
    """The simulated clock at the end. It says nothing of a GPU's speed."""
    warnings: tuple[RuleWarning, ...] = ()
    gaps: tuple[str, ...] = ()
    """What was not checked in full, because the launch is large."""


@dataclass(frozen=True)
class Exploration:
    schedules: int
    exhaustive: bool
    """Whether the schedules covered every order in which workers can take the tiles."""
    warnings: tuple[RuleWarning, ...] = ()
    gaps: tuple[str, ...] = ()
    """What the first schedule did not check in full."""

    def __str__(self) -> str:
        tried = f"{self.schedules} schedule{'s' * (self.schedules != 1)} broke no rule"
        if count := len(self.warnings):
            tried += f" (with {count} warning{'s' * (count > 1)})"
        if self.exhaustive:
            tried += ", and they include every order in which workers can take the tiles"
        else:
            tried += "; they are a sample, since there are too many to try them all"
        return "; ".join([tried, *self.gaps])


class Simulator:
    """A lowered kernel, compiled once for the CPU."""

    _path_steps = _MAX_PATH_STEPS

    def __init__(self, mlir_text: str, signature: Signature, target: Target) -> None:
        from .mlir.program import MlirProgram  # Importing the engine must not load MLIR.

        self._signature, self._target = signature, target
        self._program: Program = MlirProgram(mlir_text, signature.name)

    @property
    def waits_for_blocks(self) -> bool:
        """Whether a thread may wait, on global memory, for another block."""
        return self._program.waits_for_blocks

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
        return _report(
            ScheduleRunner(self._program).run(config, choices_for(check_integer("seed", seed)))
        )

    def dry_run(self, *arguments: Any, seed: int = 0, **options: Any) -> Report:
        """As `run`, but it prints nothing, and leaves the arrays as they were unless it raises."""
        config, choices = (
            self._configure(arguments, **options),
            choices_for(check_integer("seed", seed)),
        )
        with contextlib.redirect_stdout(io.StringIO()):
            run = ScheduleRunner(self._program).run(config, choices)
        run.changes.undo()
        return _report(run)

    def explore(
        self,
        *arguments: Any,
        schedules: int | None = None,
        after_each: Callable[[Report], object] | None = None,
        seed: int = 0,
        budget: Budget = DEFAULT_BUDGET,
        **options: Any,
    ) -> Exploration:
        """Run `schedules` seeds, and then every order too if there are few enough.

        The options are those of `run`. Arrays are restored before each schedule, and hold its
        results when `after_each` is called. All schedules' results are compared. By default
        `budget` says how many seeds there are. A kernel with a split first runs with whole tiles
        and with some cut, which must agree.
        """
        config = self._configure(arguments, **options)
        seed = check_integer("seed", seed, 0)
        count = budget.seeds if schedules is None else check_integer("schedules", schedules, 0)
        warnings, runner = Warnings(config.waived), ScheduleRunner(self._program)
        if self._splits and options.get("plans", True):
            self._compare_cuts(arguments, options, seed, runner, warnings)
        comparison = OutputComparison(warnings)
        runs: list[Run] = []  # The first and the latest.

        def attempt(choices: Choices) -> Run:
            if runs:
                runs[0].changes.keep()
                runs[-1].changes.undo()
            run = runner.run(config, choices)
            runs[1:] = [run]
            warnings.update(run.grid.warnings | warnings)
            if after_each is not None:
                after_each(_report(run))
            comparison.compare_schedules(runs[0], run)
            return run

        def found(tried: int, is_complete: bool = False) -> Exploration:
            return Exploration(tried, is_complete, tuple(warnings.values()), _report(runs[0]).gaps)

        steps = 0
        for offset in range(count):
            steps += attempt(SeededChoices(seed + offset)).grid.events.work
            if schedules is None and offset and steps > budget.steps:
                return found(offset + 1)
        # Clusters can start in any order, so there are at least that many paths.
        clusters = math.prod(config.grid) // math.prod(config.cluster)
        has_few_paths = math.factorial(min(clusters, 10)) <= _MAX_PATHS
        if count and not (budget.searches and has_few_paths and steps <= self._path_steps * count):
            return found(count)
        paths, is_complete = _enumerate(attempt, self._path_steps)
        return found(count + paths, is_complete)

    def _compare_cuts(
        self,
        arguments: Sequence[Any],
        options: dict[str, Any],
        seed: int,
        runner: ScheduleRunner,
        warnings: Warnings,
    ) -> None:
        """Compare runs with whole tiles, forced cuts and the usual cuts.

        A wrong `combine` shows only in a tile that is cut, and a small problem may have none.
        """
        whole = None
        for is_cut, is_forced in ((False, False), (True, True), (True, False)):
            form = {"plans": is_cut, "force_cuts": is_forced}
            try:
                run = runner.run(self._configure(arguments, **options | form), SeededChoices(seed))
            except RuleError as error:
                if is_forced:
                    error.seed = None  # The seed alone would not replay a run with forced cuts.
                raise
            warnings.update(run.grid.warnings | warnings)
            whole = whole or run
            OutputComparison(warnings).compare_cuts(whole, run)
            run.changes.keep()
            run.changes.undo()


def _report(run: Run) -> Report:
    grid, events, gaps = run.grid, run.grid.events, []
    if grid.unwatched:
        unit = "blocks" if grid.cluster == (1, 1, 1) else "clusters"
        gaps.append(
            f"races in shared memory were looked for in only a part of the {grid.started:,} "
            f"{unit}' work, since `thorough` is off"
        )
    if grid.history.has_forgotten:
        gaps.append(
            f"races in global memory were looked for within the last {MAX_STAMP_BYTES >> 20} MiB "
            "of the record of accesses"
        )
    return Report(
        events.choices.seed,
        grid.started,
        grid.grants,
        grid.early_failures,
        events.cycles,
        tuple(grid.warnings.values()),
        tuple(gaps),
    )


def _enumerate(attempt: Callable[[Choices], Run], max_steps: int) -> tuple[int, bool]:
    """Try one path of choices after another. Returns how many, and whether those were all."""
    choices, paths, steps, share = EnumeratedChoices(), 0, 0, 0.0
    while True:
        events = attempt(choices).grid.events
        paths, steps, share = paths + 1, steps + events.work, share + choices.share
        following = choices.following()
        if following is None or events.was_hurried:
            return paths, not events.was_hurried
        # Give up as soon as the rest, at this rate, would cost too much.
        if paths * (1 - share) > _MAX_PATHS * share or steps * (1 - share) > max_steps * share:
            return paths, False
        choices = following
