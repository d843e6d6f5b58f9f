"""Connects a plan to the loop. A scheduler hands out *units*: whole tiles, or pieces of tiles."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from ...analysis.persistent_kernel import PersistentKernel
from ...analysis.pieces import SplitAndJoin
from ...analysis.roles import Role
from ...dialect.plan_ops import PIECE_ID
from ...hardware.limits import MAX_GRID
from ...ir.builder import Expr, Exprs
from ...ir.traversal import descendants, replace_op
from ..machines.base import Machine
from ..orders import Located, TileOrder
from .aliasing import stay_fixed
from .choice import ChosenPlan
from .chunks import chunks_of, loop_over_chunks
from .costs import Evaluation
from .join import ANSWER_BYTES, Join, Piece
from .last_wave import LastWave, Unit, whole_tile
from .memory import NO_SEAT, PlanMemory
from .padding import Padding
from .placement import TICKET_BYTES, Placement
from .planning_warp import UNIT_BYTES, PlanningWarp
from .split import Parts, lower_split


@dataclass(frozen=True)
class _Found:
    """A unit, once it is known to all threads of a role."""

    exists: Expr
    tile: Callable[[], Exprs]
    piece: Piece
    cut: Expr | None = None


class Units:
    """Finds each role's unit. It is made before any tile is lowered, as it copies from them."""

    def __init__(
        self, kernel: PersistentKernel, chosen: ChosenPlan, machine: Machine, memory: PlanMemory,
        order: TileOrder, repeats: bool, state_offset: int,
    ) -> None:  # fmt: skip
        """`order` is the logical grid's order, which tiles of similar cost keep."""
        self.chosen, self.machine, self.memory, self.order = chosen, machine, memory, order
        self._builder, self.repeats, self.state_offset = machine.builder, repeats, state_offset
        # Roles have no barrier of their own, so there each warp finds the unit by itself.
        warps = [warp for role in kernel.roles for warp in role.warps or ()]
        self._readers_per_unit = max(len(warps), 1) * machine.cluster_blocks
        plan, is_nvidia = chosen.plan, machine.target.vendor == "nvidia"
        is_plain_block = not (repeats or warps) and machine.cluster_blocks == 1
        has_extra_blocks = plan.splits and (plan.sorts or plan.slot_bytes > 0)
        # All blocks must draw a ticket, but those beyond a tile count take no part in the plan.
        all_take_part = kernel.tile_count is None
        self._is_placed = is_nvidia and is_plain_block and has_extra_blocks and all_take_part
        self._ticket_offset = state_offset + (ANSWER_BYTES if plan.slot_bytes else 0)
        self._unit_offset = self._ticket_offset + (TICKET_BYTES if self._is_placed else 0)
        self.state_end = self._unit_offset
        if chosen.plan.sorts:
            self.state_end += UNIT_BYTES * (max(warps, default=0) + 1)

    def find(self, role: Role, index: Expr) -> _Found:
        placement = None
        if self._is_placed:
            placement = Placement(self.machine, self.memory, self.order.space.size())
        if self.chosen.plan.sorts:
            return self._longest_first(role, index, placement)
        return self._last_wave(index, placement)

    def _uniform(self, value: Expr) -> Expr:
        """Mark a value as uniform, or ptxas treats the whole tile as divergent."""
        machine = self.machine
        has_whole_warps = math.prod(machine.block or [1]) % machine.target.warp_size == 0
        return machine.warp_uniform(value) if has_whole_warps else value

    def _last_wave(self, index: Expr, placement: Placement | None) -> _Found:
        builder, machine, memory, chosen = self._builder, self.machine, self.memory, self.chosen
        space, zero = self.order.space, builder.const(0)

        def measure() -> Exprs:
            first = Evaluation(chosen.costs.steps, [zero] * 3, space.grid_dim)
            steps = first.range_steps() if chosen.costs.follow_tile else first.cost()
            return [stay_fixed(chosen.costs).select(steps, 0)]

        tiles, shares = space.size(), memory.shares()
        needs_seat = shares.count.ne(0) & (index + shares.count * 2 >= tiles)
        # The load of the seat's owner goes on while the unit is worked out.
        if chosen.plan.slot_bytes:
            (owner,) = machine.step("owner", lambda: [memory.first_owner(needs_seat)])
        (steps,) = machine.step("steps", measure)
        wave = LastWave(tiles, shares, steps, chosen.timing, machine.cluster_blocks > 1)
        if placement:
            index = placement.of_block(index, wave.is_too_short_to_cut(), self._ticket_offset)
        unit, seat = wave.unit(index), zero
        if chosen.plan.slot_bytes:

            def take_seat() -> Exprs:
                return [self._uniform(memory.seat(tiles, owner))]

            (seat,) = machine.step("seat", lambda: builder.update_if(needs_seat, take_seat, [zero]))
            unit = list(map(seat.ne(NO_SEAT).select, unit, whole_tile(index, tiles)))
        if chosen.costs.follow_tile:
            padding = Padding(machine, chosen.costs, self.order)
            unit = padding.adjust(Unit(*unit), shares.are_cuts_forced)
        tile, piece, count, slot, cut = unit
        found = Piece(piece, count, lambda: [slot, seat])
        return _Found(count.ne(0), lambda: self.order.tile_of(space.position(tile)), found, cut)

    def _longest_first(self, role: Role, index: Expr, placement: Placement | None) -> _Found:
        builder, machine, space = self._builder, self.machine, self.order.space
        warp = PlanningWarp(
            machine, self.chosen, self.memory, self.order, role, self._unit_offset,
            self._readers_per_unit, placement,
        )  # fmt: skip
        zero, homes = builder.const(0), warp.homes()

        def unless_short(short: Exprs, otherwise: Callable[[], Exprs]) -> Exprs:
            is_short, *own = short
            return builder.update_if(is_short.eq(0), otherwise, [zero, builder.const(1), *own])

        def of_plan(unit: Expr) -> Exprs:
            def planned() -> Exprs:
                warp.plan(unit, self.repeats)
                return warp.read("tile", "piece", "pieces")

            home = unit - homes.early
            (takes_part,) = machine.step("takes_part", lambda: [homes.takes_part(unit)])
            own = [home, zero, (home < space.size()).to("i32")]
            tile, piece, count = builder.update_if(takes_part, planned, own)
            position = builder.update_if(count.ne(0), lambda: space.position(tile), [zero] * 3)
            return [piece, count, *position]

        def of_unit(unit: Expr) -> Exprs:
            return unless_short(homes.short(machine, unit), lambda: of_plan(unit))

        def after_ticket(placement: Placement) -> Exprs:
            # This adds 0. If ptxas spills the sum, it does not do so on the short tiles' path.
            unit = index + (space.size() >> 31)
            return of_unit(placement.of_block(unit, homes.are_few.eq(0), self._ticket_offset))

        if placement:
            # A launch of many short tiles is limited by their latency, so they skip all the rest.
            piece, count, *position = unless_short(
                homes.short_in_many_waves(machine, index), lambda: after_ticket(placement)
            )
        else:
            piece, count, *position = of_unit(index)
        found = Piece(piece, count, lambda: warp.read("slot", "seat"))
        return _Found(count.ne(0), lambda: self.order.tile_of(position), found)


class PlannedOrder(TileOrder):
    """The order of one role, in which the scheduler's tiles are the plan's units."""

    def __init__(self, units: Units, role: Role, pieces: SplitAndJoin) -> None:
        super().__init__(units.order.space)
        self._units, self._role, self._pieces = units, role, pieces

    def locate(self, origin: Exprs) -> Located:
        """Find the unit at `origin`, and lower the role's split and join for its piece."""
        machine = self._units.machine
        found = self._units.find(self._role, origin[0] // machine.cluster[0])
        self._lower_pieces(found)
        return Located(found.exists, lambda: _with_known_range(found.tile()))

    def _lower_pieces(self, found: _Found) -> None:
        units, role, split, join = self._units, self._role, self._pieces.split, self._pieces.join
        machine, language = units.machine, units.chosen.costs.language
        builder = machine.builder
        is_invariant, piece = units.chosen.plan.batch_invariant, found.piece
        for op in descendants(role.loop):
            if op.name == PIECE_ID.name:
                with builder.at(op):
                    whole = [builder.const(-1)]
                    (slot,) = builder.update_if(piece.count > 1, lambda: piece.place()[:1], whole)
                replace_op(op, [slot.value])
        size, offset = self.space.size, units.state_offset
        lowering = join and Join(
            join, role, machine, language, units.memory, size, offset, units.repeats
        )
        parts = Parts(piece.count, piece.index, piece.index + 1)
        if is_invariant and lowering:
            hand_in = functools.partial(lowering.hand_in_chunk, piece)
            parts = loop_over_chunks(split, join, piece, language, hand_in)
        elif is_invariant and split:
            with builder.at(split):
                parts = chunks_of(split, piece, builder)
        if split:
            lower_split(split, parts, found.cut, builder)
        if lowering:
            lowering.lower(piece, parts.total if is_invariant else None)


def _with_known_range(tile: Exprs) -> Exprs:
    """LLVM knows that a block's y and z are small, and simplifies a plain kernel's masks by it."""
    x, y, z = tile
    return [x, y & MAX_GRID[1], z & MAX_GRID[2]]
