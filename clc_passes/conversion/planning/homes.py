"""Gives each tile a *home*: the unit that runs it if the plan leaves it where it is.

A plan adds extra units to the launch, a few before the homes and the rest after them.
"""

from ...contract.plan import SHARES_PER_EARLY_UNIT
from ...ir.builder import Expr, Exprs
from ..machines.base import Machine
from ..orders import TileOrder
from .aliasing import stay_fixed
from .choice import ChosenPlan
from .costs import Evaluation
from .memory import PlanMemory
from .rows import CostRows

_ROWS_FOR_A_LANE_WITHOUT_CUTS = 4


class Homes:
    def __init__(
        self, chosen: ChosenPlan, memory: PlanMemory, order: TileOrder, width: Expr
    ) -> None:
        """`width` is the number of lanes that work out the plan."""
        self._chosen, self._memory, self._order = chosen, memory, order
        self._builder, self.tiles = width.builder, order.space.size()
        self.rows, self._given = CostRows(chosen.costs, order), memory.given_shares()
        self.rows_for_a_lane = 1 if chosen.plan.splits else _ROWS_FOR_A_LANE_WITHOUT_CUTS
        self.are_few = self.rows.count <= width * self.rows_for_a_lane
        """Whether one warp can measure all rows."""
        # An early unit holds up a home, which a launch of one or two waves would notice.
        count = self.are_few.eq(0).select(self._given.count, 0)
        self.early = (self.tiles > count * 2).select(_early_units(count), 0)
        """The extra units that come before the homes."""

    def short(self, machine: Machine, index: Expr) -> Exprs:
        """Emit whether a unit is a short tile's home, which needs no plan, and its position."""
        return self._short_if(machine, index - self.early, self.are_few.eq(0))

    def short_in_many_waves(self, machine: Machine, index: Expr) -> Exprs:
        """Like `short`, in fewer instructions. It is false in a launch of one or two waves."""
        count = self._given.count
        applies = self.are_few.eq(0) & (self.tiles > count * 2)
        return self._short_if(machine, index - _early_units(count), applies)

    def _short_if(self, machine: Machine, tile: Expr, applies: Expr) -> Exprs:
        builder = self._builder

        def measure() -> Exprs:
            position = self._order.space.position(tile)
            return [*machine.step("is_short", lambda: [self._is_short(position)]), *position]

        applies &= self._given.are_cuts_forced.eq(0) & (tile < self.tiles)
        return builder.update_if(
            applies, measure, [builder.const(0, "i1"), *[builder.const(0)] * 3]
        )

    def _is_short(self, position: Exprs) -> Expr:
        tile, grid_dim = self._order.tile_of(position), self._order.space.grid_dim
        cost = Evaluation(self._chosen.costs, tile, grid_dim).cost()
        return cost <= self._chosen.timing.short_steps

    def takes_part(self, index: Expr) -> Expr:
        """Emit whether the launch has a plan, and the unit is one of the plan's."""
        count = self._memory.shares().count
        # Whole tiles that all start at once have no order.
        least = self._builder.const(0) if self._chosen.plan.splits else count
        has_plan = count.ne(0) & (self.tiles > least) & stay_fixed(self._chosen.costs)
        return has_plan & (index < self.tiles + self.extra())

    def extra(self) -> Expr:
        """The number of extra units that take part in the plan."""
        extra = self._memory.extra_units(self.tiles)
        return extra if self._chosen.plan.splits else self.are_few.eq(0).select(extra, 0)


def _early_units(shares: Expr) -> Expr:
    return (shares + (SHARES_PER_EARLY_UNIT - 1)) // SHARES_PER_EARLY_UNIT
