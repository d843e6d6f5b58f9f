"""Launches a kernel that has a plan: its planner first, and then its units."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from ...contract.grid import check_grid
from ...contract.plan import Plan, Sizes
from . import workers

_CACHED_GRIDS = 4096
_NO_CLUSTER = (1, 1, 1)
_LEADING_ARGUMENTS = 5
"""Those of Triton's launcher between the stream and the kernel's own."""


def launch_planned(
    kernel: Any, run: Callable[..., None], plan: Plan, shares: int, force_cuts: bool, device: int
) -> Callable[..., None]:
    """Both `run` and the result take what Triton's launcher takes. With no `shares` there is no
    plan, and the tiles run whole."""
    name, planner, parameters = kernel.metadata.name, kernel.planner, kernel.planner_parameters
    for_launch = workers.plan_memory(device, is_needed=shares > 0)
    start_planner: Any = planner and shares and planner.run

    @functools.lru_cache(_CACHED_GRIDS)
    def sizes_of(x: int, y: int, z: int) -> Sizes:
        grid = operator.index(x), operator.index(y), operator.index(z)
        check_grid(name, grid, _NO_CLUSTER)
        return plan.sizes(grid, _NO_CLUSTER, shares, force_cuts)

    def launch(x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        sizes = sizes_of(x, y, z)
        with for_launch(stream, sizes) as (granted, table, workspace):
            rest += x, y, z, granted, table, workspace
            if table:
                arguments = rest[_LEADING_ARGUMENTS:]
                own = tuple(it.value_in(arguments) for it in parameters)
                binary = planner.function, planner.packed_metadata
                start_planner(1, 1, 1, stream, *binary, None, None, None, own, None)
            run(*sizes.grid, stream, *rest)

    return launch
