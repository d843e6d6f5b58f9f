"""The logical grid as a scheduler sees it: a box of cluster-sized tiles."""

from collections.abc import Sequence

from ...hardware.limits import MAX_TILES
from ...ir.builder import Expr, Exprs
from ..machines import nvvm
from ..machines.base import Machine


def clamped_count(count: Expr) -> Expr:
    """The operand of `clc.tile_count`, as an i32."""
    zero = count.builder.const(0, count.type)
    return count.builder.expr("arith.maxsi", [count, zero], count.type).min(MAX_TILES).to("i32")


def position_in(index: Expr, width: Expr, height: Expr) -> list[Expr]:
    """Where the tile of a linear index is, in tiles. x moves fastest."""

    def divide() -> list[Expr]:
        # Neither division waits for the other.
        row, plane = index // width, index // (width * height)
        return [index - row * width, row - plane * height, plane]

    # Most grids have one row, and a division costs more than a small tile.
    zero = index.builder.const(0)
    return index.builder.update_if(index >= width, divide, [index, zero, zero])


class TileSpace:
    """Turns indices into coordinates. A tile's *origin* is its cluster's first block."""

    def __init__(self, machine: Machine, grid: Exprs | None, count: Expr | None) -> None:
        """`grid` is the logical grid, or None if that is the one launched. `count` limits x."""
        self._machine = machine
        self._grid = grid
        self.cluster = machine.cluster
        self.count = count

    def grid_dim(self, axis: int) -> Expr:
        """The logical grid's size, in blocks."""
        if self._grid is not None:
            return self._grid[axis]
        return self._machine.step("grid_dim", lambda: [self._machine.grid_dim(axis)])[0]

    def unlimited(self) -> "TileSpace":
        return TileSpace(self._machine, self._grid, None)

    def extent(self, axis: int) -> Expr:
        """How many tiles run along an axis."""
        blocks, cluster = self.grid_dim(axis), self.cluster[axis]
        if axis == 0 and self.count is not None:
            blocks = blocks.min(self.count) + (cluster - 1)
        return blocks // cluster

    def size(self) -> Expr:
        return self.extent(0) * self.extent(1) * self.extent(2)

    def position(self, index: Expr) -> list[Expr]:
        return position_in(index, self.extent(0), self.extent(1))

    def origin(self, position: Exprs) -> list[Expr]:
        return [it * size for it, size in zip(position, self.cluster, strict=True)]

    def launched_origin(self) -> list[Expr]:
        """The origin of the cluster as it was launched."""
        machine = self._machine
        if machine.cluster_may_shrink:
            return [machine.block_id(axis) - self._place(axis) for axis in range(3)]
        return [machine.block_id(axis) // size * size for axis, size in enumerate(machine.cluster)]

    def whole_origin(self, granted: Exprs) -> Exprs:
        """The origin of the tile that a cluster was granted all of, or a part if it has shrunk."""
        if not self._machine.cluster_may_shrink:
            return granted
        return [it // size * size for it, size in zip(granted, self.cluster, strict=True)]

    def own_block(self, origin: Exprs, granted: Exprs) -> Sequence[Expr]:
        """This block's coordinates, when its cluster runs the tile at `origin` for `granted`."""
        machine = self._machine
        if machine.cluster_may_shrink:
            return [
                origin[axis] + granted[axis] % size + self._place(axis)
                for axis, size in enumerate(self.cluster)
            ]
        if machine.cluster_blocks == 1:
            return origin
        # Not %cluster_ctaid, which ptxas works out by a float division.
        return machine.step(
            "own_block",
            lambda: [
                first + machine.block_id(axis) % size if size > 1 else first
                for axis, (first, size) in enumerate(zip(origin, machine.cluster, strict=True))
            ],
        )

    def _place(self, axis: int) -> Expr:
        return nvvm.register(self._machine.builder, "cluster.ctaid", axis)
