"""Groups tiles into *rows* of equal cost. A cost often ignores an axis, such as the head."""

import math

from ...ir.builder import Expr, Exprs
from ...ir.traversal import constant
from ..orders import TileOrder
from .costs import CostModel, Evaluation
from .lanes import Lanes


class CostRows:
    """A tile's index is `(outer * count + row) * inner_count + inner`, and its cost its row's."""

    def __init__(self, costs: CostModel, order: TileOrder) -> None:
        self._costs, self._order, self._space = costs, order, order.space
        self._builder = costs.language.builder
        axes = order.axes_behind(costs.axes)
        self._axes = range(min(axes), max(axes) + 1) if axes else range(0)
        self.count = self._size(self._axes)
        self.inner_count = self._size(range(self._axes.start))
        self.outer_count = self._size(range(self._axes.stop, 3))
        if axes == {0, 2}:  # Such as a block of queries and a sequence, with the head between them.
            is_flat = self._space.extent(2).eq(1)
            self.count = is_flat.select(self._space.extent(0), self.count)
            self.outer_count = is_flat.select(self._space.extent(1), 1)
        self.copies = self.inner_count * self.outer_count
        """The number of tiles in each row."""

    def _size(self, axes: range) -> Expr:
        size = self._builder.const(1)
        for axis in axes:
            size *= self._space.extent(axis)
        return size

    def _origin(self, row: Expr) -> Exprs:
        position, rest = [self._builder.const(0)] * 3, row
        for axis in self._axes[:-1]:
            rest, position[axis] = divide(rest, self._space.extent(axis))
        if self._axes:
            position[self._axes[-1]] = rest
        return self._order.tile_of(position)

    def cost(self, row: Expr) -> Expr:
        """The cost of the row's tiles. Where a tile is a cluster, it is the first block's cost."""
        return Evaluation(self._costs, self._origin(row), self._space.grid_dim).cost()

    def steps(self, row: Expr, cost: Expr, lanes: Lanes) -> tuple[Expr, Expr]:
        """The fewest and the most steps that the split range has, among a tile's blocks."""
        builder, costs, cluster = self._builder, self._costs.steps, self._space.cluster
        if all(cluster[axis] == 1 for axis in costs.axes):
            if costs is not self._costs:
                cost = Evaluation(costs, self._origin(row), self._space.grid_dim).cost()
            return cost, cost

        def measure(rank: Expr, extremes: Exprs) -> Exprs:
            block = []
            for first, size in zip(self._origin(row), cluster, strict=True):
                block.append(first + rank % size)
                rank //= size
            steps = Evaluation(costs, block, self._space.grid_dim).cost()
            return [extremes[0].min(steps), extremes[1].max(steps)]

        zero, blocks = builder.const(0), builder.const(math.prod(cluster))
        fewest, most = lanes.each(zero, blocks, [builder.const(-1), zero], measure)
        return lanes.max(fewest ^ -1) ^ -1, lanes.max(most)

    def cost_below(self, end: Expr, row: Expr) -> Expr:
        """The row's cost, or 0 if the row is not below `end`."""
        zero = self._builder.const(0)
        return self._builder.update_if(row < end, lambda: [self.cost(row)], [zero])[0]

    def parts(self, index: Expr, rows: Expr) -> Exprs:
        """Split an index into `outer`, `row` and `inner`, for this number of rows."""
        rest, inner = divide(index, self.inner_count)
        return [*divide(rest, rows), inner]

    def index(self, outer: Expr, row: Expr, inner: Expr, rows: Expr) -> Expr:
        return (outer * rows + row) * self.inner_count + inner


def divide(number: Expr, divisor: Expr) -> Exprs:
    """Returns the quotient and remainder. It skips the slow division where the quotient is 0."""

    def in_full() -> Exprs:
        quotient = number // divisor
        return [quotient, number - quotient * divisor]

    builder = number.builder
    if constant(divisor.value) is not None:
        return in_full()
    return builder.update_if(number >= divisor, in_full, [builder.const(0), number])
