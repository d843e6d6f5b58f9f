"""The order in which tiles run, whichever scheduler hands them out."""

from dataclasses import dataclass

from ..contract.options import LoopOptions
from ..ir.builder import Exprs
from .schedulers.tile_space import TileSpace


class TileOrder:
    """The grid's own order, with x fastest."""

    def tile_at(self, origin: Exprs) -> Exprs:
        """The tile to run when a scheduler hands out the one at `origin`. It is a permutation."""
        return origin


@dataclass(frozen=True)
class SwizzledOrder(TileOrder):
    """Groups of rows, in each of which y moves fastest. The last group may be short."""

    space: TileSpace
    group_rows: int

    def tile_at(self, origin: Exprs) -> Exprs:
        space, cluster = self.space, self.space.cluster
        x, y = origin[0] // cluster[0], origin[1] // cluster[1]
        first_row = y // self.group_rows * self.group_rows
        rows = (space.extent(1) - first_row).min(self.group_rows)
        in_group = (y - first_row) * space.extent(0) + x
        return [
            in_group // rows * cluster[0],
            (first_row + in_group % rows) * cluster[1],
            origin[2],
        ]


def choose_order(options: LoopOptions, space: TileSpace) -> TileOrder:
    group_rows = options.swizzle or 1
    return SwizzledOrder(space, group_rows) if group_rows > 1 else TileOrder()
