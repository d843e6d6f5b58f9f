"""Runs a compiled kernel under one schedule, or under many."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..contract.signature import Signature
from ..hardware.targets import Target
from .arguments import check_integer, configure
from .host.program import Program
from .launch import Configuration, Launch
from .machine import Machine
from .schedule import EnumeratedSchedule, Schedule, SeededSchedule, schedule_for

# The most that may be left to enumerate, for an exploration to go on with it.
_MAX_PATHS = 5000
_MAX_PATH_STEPS = 2**22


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


@dataclass(frozen=True)
class Exploration:
    schedules: int
    exhaustive: bool
    """Whether they included every order of launches, grants, draws and early failures."""

    def __str__(self) -> str:
        tried = f"{self.schedules} schedule{'s' * (self.schedules != 1)} broke no rule"
        if self.exhaustive:
            return f"{tried}, and they include every order in which workers can take the tiles"
        return f"{tried}; they are a sample, since there are too many to try them all"


class Simulator:
    """A lowered kernel, compiled once for the CPU."""

    def __init__(self, mlir_text: str, signature: Signature, target: Target) -> None:
        self._signature, self._target = signature, target
        self._program = Program(mlir_text, signature.name)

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
    ) -> Report:
        """Run on NumPy arrays, in place, with at most `workers` clusters resident.

        `pending` holds the positions of arguments that the previous kernel of a dependent launch
        writes. `max_steps` bounds the work between two signs of progress.
        """
        given = configure(
            self._signature,
            arguments,
            grid=grid,
            workers=workers,
            early_failure_rate=early_failure_rate,
            block=block,
            dynamic_shared_memory=dynamic_shared_memory,
            pending=pending,
        )
        schedule = schedule_for(check_integer("seed", seed))
        return self._run([given], _machine([given], schedule, max_steps))

    def explore(
        self,
        *arguments: Any,
        schedules: int = 100,
        after_each: Callable[[Report], object] | None = None,
        seed: int = 0,
        max_steps: int | None = None,
        **options: Any,
    ) -> Exploration:
        """Run `schedules` seeds, and then every order too if there are few enough.

        The options are those of `run`. Arrays are restored before each schedule, and hold its
        results when `after_each` is called.
        """
        given = configure(self._signature, arguments, **options)
        saved = [(it.array, it.array.copy()) for it in given.buffers if it.array.flags.writeable]
        seed, count = check_integer("seed", seed, 0), check_integer("schedules", schedules, 0)

        def attempt(schedule: Schedule) -> Machine:
            for array, original in saved:
                array[...] = original
            machine = _machine([given], schedule, max_steps)
            report = self._run([given], machine)
            if after_each is not None:
                after_each(report)
            return machine

        for offset in range(count):
            attempt(SeededSchedule(seed + offset))
        # Clusters can start in any order, so there are at least that many paths.
        clusters = math.prod(given.grid) // math.prod(given.cluster)
        if count and math.factorial(min(clusters, 10)) > _MAX_PATHS:
            return Exploration(count, exhaustive=False)
        paths, is_complete = _enumerate(attempt)
        return Exploration(count + paths, is_complete)

    def _run(self, launches: Sequence[Configuration], machine: Machine) -> Report:
        """Run launches side by side, and report on the first."""
        running = [Launch(machine, self._program, self._target, given) for given in launches]
        machine.run(running)
        first, seed = running[0], machine.schedule.seed
        return Report(seed, first.started, first.grants, first.early_failures, machine.cycles)


def _enumerate(attempt: Callable[[Schedule], Machine]) -> tuple[int, bool]:
    """How many paths were tried, and whether those were all."""
    schedule, paths, steps, share = EnumeratedSchedule(), 0, 0, 0.0
    while True:
        machine = attempt(schedule)
        paths, steps, share = paths + 1, steps + machine.steps, share + schedule.share
        following = schedule.following()
        if following is None or machine.was_hurried:
            return paths, not machine.was_hurried
        # Give up as soon as the rest, at this rate, would cost too much.
        if (
            paths * (1 - share) > _MAX_PATHS * share
            or steps * (1 - share) > _MAX_PATH_STEPS * share
        ):
            return paths, False
        schedule = following


def _machine(
    launches: Sequence[Configuration], schedule: Schedule, max_steps: int | None
) -> Machine:
    if max_steps is None:
        # A software scheduler shows no progress on tiles that touch no new memory.
        max_steps = 2**21 + 8 * sum(given.tiles * math.prod(given.block) for given in launches)
    return Machine(schedule, check_integer("max_steps", max_steps, 1))
