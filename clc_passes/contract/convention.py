"""How a lowered kernel is launched: the grid to start, and the arguments that the lowering adds."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property

from ..hardware.limits import Dim3
from .grid import Size, block_count, minimum
from .launch import AddedParameter, Buffer, LaunchSteps
from .options import MAX_BATCH
from .plan import FORCING_SHARES, SEAT_LINE_BYTES, Plan
from .strategies import PLAIN_GRID, STRATEGIES

COUNTER_BYTES = 8
COUNTER_SPACING = SEAT_LINE_BYTES
"""Each counter that we hand out has its own cache line, so that kernels do not contend."""
MAY_OVERLAP_BIT = 1
"""Set in the address of a counter or a table if executions of the launch may overlap, as those of a
captured launch may. With no other bit set, it means that there was no memory for a counter."""
OWNING_STREAMS = 256
"""How many streams keep their own counter. CUDA does not say when a stream is destroyed."""
MAX_WORKERS = 2**30 // MAX_BATCH
"""Each worker overshoots the counter by one batch, and the counter must stay below 2^32."""


GRID = tuple(AddedParameter(f"grid_{axis}", "i32") for axis in "xyz")
COUNTER = AddedParameter("counter", "!llvm.ptr<1>")
"""Points to `COUNTER_BYTES` of zeroes, which the kernel leaves as zeroes."""
TILES = tuple(AddedParameter(f"tiles_{axis}", "i32") for axis in "xyz")
SHARES = AddedParameter("shares", "i32")
TABLE, WORKSPACE = (AddedParameter(name, "i64") for name in ("table", "workspace"))
PLAN_PARAMETERS = (*TILES, SHARES, TABLE, WORKSPACE)
"""A plan's parameters: the logical grid, `Sizes.shares`, and the addresses of its memory."""


@dataclass(frozen=True)
class LaunchConvention:
    """How to launch one lowered kernel. The kernel's `clc.launch` attribute stores it."""

    strategy: str = PLAIN_GRID.name
    max_workers: int | None = None
    dependent_launch: bool = False
    sorts: bool = False
    splits: bool = False
    slot_bytes: int = 0
    batch_invariant: bool = False
    bytes_in_flight: int = 0

    @classmethod
    def of(
        cls, strategy: str, max_workers: int | None, dependent_launch: bool, plan: Plan | None
    ) -> "LaunchConvention":
        return cls(strategy, max_workers, dependent_launch, **asdict(plan or Plan()))

    @cached_property
    def plan(self) -> Plan | None:
        plan = Plan(**{it.name: getattr(self, it.name) for it in fields(Plan)})
        return plan if self.sorts or self.splits else None

    @cached_property
    def takes_grid(self) -> bool:
        return STRATEGIES[self.strategy].takes_grid

    @cached_property
    def takes_counter(self) -> bool:
        return STRATEGIES[self.strategy].takes_counter

    @cached_property
    def parameters(self) -> tuple[AddedParameter, ...]:
        """The parameters that the lowering appends to the kernel's own."""
        added = PLAN_PARAMETERS if self.plan else ()
        if self.takes_grid:
            added += GRID
        if self.takes_counter:
            added += (COUNTER,)
        return added

    def steps(
        self,
        grid: Sequence[Size],
        cluster: Dim3,
        resident_workers: Size,
        force_cuts: Size = 0,
        plans: bool = True,
        sm_count: int | None = None,
    ) -> LaunchSteps:
        """How to launch a logical grid on a device that holds `resident_workers` at once.

        `force_cuts` is 0 or 1. Without `plans`, the tiles run whole and in the grid's order.
        With `sm_count`, tiles are cut into no more pieces than the GPU can use.
        """
        workers = minimum(resident_workers, min(self.max_workers or MAX_WORKERS, MAX_WORKERS))
        values: dict[AddedParameter, Size] = {}
        buffers = []
        if self.plan:
            blocks = math.prod(cluster)
            useful = self.plan.useful_workers(
                block_count(grid) // blocks, workers, sm_count if blocks == 1 else None
            )
            # `force_cuts` may be an IR value, so arithmetic selects between the two numbers.
            shares = (useful - useful * force_cuts + force_cuts * FORCING_SHARES) * int(plans)
            sizes = self.plan.sizes(grid, cluster, shares, force_cuts)
            values |= zip((*TILES, SHARES), (*grid, sizes.shares), strict=True)
            if self.sorts or self.slot_bytes:
                buffers.append(Buffer(TABLE, sizes.table_bytes, sizes.captured_table_bytes, True))
            if self.slot_bytes:
                size = sizes.workspace_bytes
                buffers.append(Buffer(WORKSPACE, size, size, False))
            grid = sizes.grid
        launched = grid[0], grid[1], grid[2]
        if self.takes_grid:
            values |= zip(GRID, grid, strict=True)
            workers = minimum(workers, block_count(grid) // math.prod(cluster))
            launched = workers * cluster[0], cluster[1], cluster[2]
        if self.takes_counter:
            buffers.append(Buffer(COUNTER, COUNTER_BYTES, COUNTER_SPACING, True))
        needed = (it for it in buffers if not isinstance(it.byte_count, int) or it.byte_count)
        return LaunchSteps(
            launched,
            tuple(values.get(it, 0) for it in self.parameters),
            tuple((self.parameters.index(it.parameter), it) for it in needed),
        )
