"""The order in which tiles run, whichever scheduler hands them out."""

from collections.abc import Callable
from typing import NamedTuple

from ..contract.options import LoopOptions
from ..ir.builder import Expr, Exprs
from .schedulers.tile_space import TileSpace


class Located(NamedTuple):
    exists: Expr | None
    """Whether there is anything to run. None if there always is."""
    tile: Callable[[], Exprs]
    """Emits the tile's origin."""


class TileOrder:
    """The grid's own order, with x fastest."""

    def __init__(self, space: TileSpace) -> None:
        self.space = space
        """The logical grid."""

    def locate(self, origin: Exprs) -> Located:
        """What to run when a scheduler hands out `origin`."""
        return Located(None, lambda: self.tile_at(origin))

    def tile_at(self, origin: Exprs) -> Exprs:
        """The tile that runs in place of `origin`. This must permute the logical grid."""
        return origin

    def tile_of(self, position: Exprs) -> Exprs:
        return self.tile_at(self.space.origin(position))

    def axes_behind(self, axes: set[int]) -> set[int]:
        """The axes of an origin that these axes of its tile depend on."""
        return axes


class SwizzledOrder(TileOrder):
    """Groups of rows, in each of which y moves fastest. The last group may be short."""

    def __init__(self, space: TileSpace, group_rows: int) -> None:
        super().__init__(space)
        self._group_rows = group_rows

    def axes_behind(self, axes: set[int]) -> set[int]:
        return axes | {0, 1} if axes & {0, 1} else axes

    def tile_at(self, origin: Exprs) -> Exprs:
        space, cluster = self.space, self.space.cluster
        x, y = origin[0] // cluster[0], origin[1] // cluster[1]
        first_row = y // self._group_rows * self._group_rows
        rows = (space.extent(1) - first_row).min(self._group_rows)
        in_group = (y - first_row) * space.extent(0) + x
        return [
            in_group // rows * cluster[0],
            (first_row + in_group % rows) * cluster[1],
            origin[2],
        ]


def choose_order(options: LoopOptions, space: TileSpace) -> TileOrder:
    group_rows = options.swizzle or 1
    return SwizzledOrder(space, group_rows) if group_rows > 1 else TileOrder(space)
