"""Has one warp plan a block's unit, and pass it to the other threads through shared memory.

Warp roles have no barrier of their own, so in a role each warp plans for itself.
"""

import math
from dataclasses import dataclass

from ...analysis.roles import Role
from ...ir.builder import Expr, Exprs
from ..machines.base import Machine, Scope
from ..orders import TileOrder
from ..schedulers.shared_words import SharedWords
from .choice import ChosenPlan
from .homes import Homes
from .lanes import MAX_LANES, Lanes
from .longest_first import LongestFirst, Unit
from .memory import PlanMemory
from .placement import Placement

UNIT_BYTES = 32


@dataclass(frozen=True)
class PlanningWarp:
    machine: Machine
    chosen: ChosenPlan
    memory: PlanMemory
    order: TileOrder
    role: Role
    state_offset: int
    readers_per_unit: int
    placement: Placement | None
    """It is used for few rows, where the plan has left every tile whole."""

    def homes(self) -> Homes:
        lanes = self.machine.builder.const(self._known_width() or MAX_LANES)
        if self._known_width() is None:
            lanes = (self.machine.thread_count() >= lanes).select(lanes, 1)
        return Homes(self.chosen, self.memory, self.order, lanes)

    def plan(self, index: Expr, repeats: bool) -> None:
        """All threads of the role call this. They may then `read` the unit until the next call."""
        if repeats:  # A slow thread may still be reading the previous unit.
            self._meet()
        self.machine.effect("plan", lambda: self._plan_in_first_warp(index))
        self._meet()

    def read(self, *fields: str) -> Exprs:
        def load() -> Exprs:
            values = [self._words().load(it) for it in fields]
            is_shared = self.role.warps is None
            return values if is_shared else list(map(self.machine.warp_uniform, values))

        return self.machine.step("unit", load)

    def _known_width(self) -> int | None:
        """The lanes that plan are the largest power of two that the block has, up to a warp."""
        block = self.machine.block
        return block and min(1 << math.prod(block).bit_length() - 1, MAX_LANES)

    def _plan_in_first_warp(self, index: Expr) -> None:
        if width := self._known_width():
            return self._plan_in_lanes(index, width)
        has_warp = self.machine.thread_count() >= MAX_LANES
        for is_chosen, lanes in ((has_warp, MAX_LANES), (has_warp.eq(0), 1)):
            with self.machine.builder.when(is_chosen):
                self._plan_in_lanes(index, lanes)

    def _plan_in_lanes(self, index: Expr, width: int) -> None:
        machine, builder = self.machine, self.machine.builder
        lane = machine.thread_in_role(self.role.warps)
        if self.role.warps is not None:
            lane %= machine.target.warp_size
        with builder.when(lane < width):
            lanes = Lanes(machine, lane, width)
            homes = Homes(self.chosen, self.memory, self.order, builder.const(width))
            planner = LongestFirst(
                machine, self.chosen, self.memory, homes, lanes, self.readers_per_unit
            )

            def announce(unit: Unit) -> None:
                with builder.when(lane.eq(0)):
                    self._words().store(**unit._asdict())

            stays = planner.plan(index, announce)
            if self.placement:
                self._place(self.placement, index, stays & lane.eq(0))

    def _place(self, placement: Placement, index: Expr, is_wanted: Expr) -> None:
        builder, tiles = self.machine.builder, placement.tiles
        with builder.when(is_wanted & placement.is_one_wave()), builder.when(placement.is_uneven()):
            tile = placement.draw(index)
            self._words().store(tile=tile, pieces=(tile < tiles).to("i32"))

    def _meet(self) -> None:
        machine = self.machine
        if self.role.warps is None:
            machine.barrier(Scope.BLOCK)
        else:
            machine.effect("meet", lambda: machine.vendor.sync_lanes(machine.target.warp_size))

    def _words(self) -> SharedWords:
        machine, warps = self.machine, self.role.warps
        offset: Expr | int = self.state_offset
        if warps is not None:
            warp = machine.thread_in_role(warps) // machine.target.warp_size + warps.start
            offset = warp * UNIT_BYTES + offset
        return SharedWords(machine, offset, Unit._fields)
