"""Checks that a plan can compute each tile's range before the tile runs."""

from ...dialect.plan_ops import SPLIT_RANGE
from ...ir.bindings import unwrapped
from .refusal import CannotCutError, name_of
from .tile import TileAnalysis


def check_plannable(tile: TileAnalysis) -> None:
    for split in (op for op in tile.code.own if op.name == SPLIT_RANGE.name):
        bounds = unwrapped(split.operands)
        obstacles = filter(None, map(tile.slices.obstacle, bounds))
        if obstacle := next(obstacles, None) or tile.slices.guard_obstacle(split.block):
            name = name_of(*unwrapped(obstacle.results), otherwise="this value")
            raise CannotCutError(
                obstacle,
                f"the loop's range or guard depends on {name}, which a plan cannot work out "
                "beforehand",
                "use only the tile, the arguments, and scalar loads ahead of any write",
            )
        if any(map(tile.threads.differ_on, bounds)):
            raise CannotCutError(
                split, "this loop's bounds differ between threads in an unknown way"
            )
