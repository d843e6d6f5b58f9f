"""How a lowered kernel is launched: the grid to start, and the arguments after the author's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..hardware.limits import Dim3
from .grid import Size, block_count, least
from .options import MAX_BATCH
from .plan import Plan
from .strategies import PLAIN_GRID, STRATEGIES

COUNTER_BYTES = 8
COUNTER_SPACING = 128
"""The counters that we hand out have a cache line each, so that kernels do not contend."""
SEATED = 1
"""Set in a counter's address when executions of the launch may overlap, as those of a captured one
may. The address is then that of `COUNTER_SPACING` zeroed bytes, or 0 where there are none."""
OWNING_STREAMS = 256
"""Nothing tells us when a stream is destroyed, so only this many keep a counter of their own."""
MAX_WORKERS = 2**30 // MAX_BATCH
"""Each worker overshoots the counter by one batch, and the counter must stay below 2^32."""


class AddedParameter(NamedTuple):
    name: str
    type: str


GRID = tuple(AddedParameter(f"grid_{axis}", "i32") for axis in "xyz")
COUNTER = AddedParameter("counter", "!llvm.ptr<1>")
"""Points to `COUNTER_BYTES` of zeroes, which the kernel leaves as zeroes."""
TILES = tuple(AddedParameter(f"tiles_{axis}", "i32") for axis in "xyz")
SHARES = AddedParameter("shares", "i32")
TABLE, WORKSPACE = (AddedParameter(name, "i64") for name in ("table", "workspace"))
PLAN_PARAMETERS = (*TILES, SHARES, TABLE, WORKSPACE)
"""The logical grid, and the `Sizes.shares` and addresses of a plan. Its planner takes them too."""


@dataclass(frozen=True)
class LaunchConvention:
    """It is kept on the lowered kernel, as `clc.launch`."""

    strategy: str = PLAIN_GRID.name
    max_workers: int | None = None
    dependent_launch: bool = False
    planner: bool = False
    splits: bool = False
    slot_bytes: int = 0

    @cached_property
    def plan(self) -> Plan | None:
        has_plan = self.planner or self.splits
        return Plan(self.planner, self.splits, self.slot_bytes) if has_plan else None

    @cached_property
    def takes_grid(self) -> bool:
        return STRATEGIES[self.strategy].takes_grid

    @cached_property
    def takes_counter(self) -> bool:
        return STRATEGIES[self.strategy].takes_counter

    @cached_property
    def parameters(self) -> tuple[AddedParameter, ...]:
        """Those that follow the author's."""
        of_strategy = GRID * self.takes_grid + (COUNTER,) * self.takes_counter
        return PLAN_PARAMETERS * bool(self.plan) + of_strategy

    def arguments(self, grid: Sequence[Any], counter: Any = None) -> tuple[Any, ...]:
        """The values for the strategy's `parameters`. What it does not take is left out."""
        if self.takes_counter:
            return (*grid, counter)
        return tuple(grid) if self.takes_grid else ()

    def launched_grid(
        self, grid: Sequence[Size], cluster: Dim3, resident_workers: Size
    ) -> tuple[Size, Size, Size]:
        """The grid to really start, when the device holds `resident_workers` at once."""
        if not self.takes_grid:
            return grid[0], grid[1], grid[2]
        workers = block_count(grid) // math.prod(cluster)
        for limit in (resident_workers, min(self.max_workers or MAX_WORKERS, MAX_WORKERS)):
            workers = least(workers, limit)
        return workers * cluster[0], cluster[1], cluster[2]
