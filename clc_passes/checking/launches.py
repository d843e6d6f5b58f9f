"""One launch to check, and its exploration with a progress bar."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..sim import Exploration, Report, Simulator
from ..sim.ptx_simulator import PtxSimulator
from ..sim.simulator import THOROUGH, Effort

simulator_for = functools.lru_cache(8)(PtxSimulator)
"""Tests often check one kernel at several sizes."""


@dataclass
class Launch:
    simulator: Simulator
    arguments: Sequence[Any]
    options: dict[str, Any] = field(default_factory=dict)

    def explore(
        self, schedules: int | None, after_each: Callable[[Report], object] | None = None, effort: Effort = THOROUGH
    ) -> Exploration:
        from tqdm import tqdm

        def count(report: Report) -> None:
            if after_each is not None:
                after_each(report)
            if bar.n == bar.total:
                bar.total = None  # How many orders there are is not known before the last.
            bar.update()

        total = schedules if isinstance(schedules, int) else effort.seeds
        with tqdm(total=total, unit=" schedules", leave=False, disable=None) as bar:
            return self.simulator.explore(
                *self.arguments, schedules=schedules, after_each=count, effort=effort, **self.options
            )
