"""Works out a block's unit where tiles differ in cost. One warp does it, and no planner runs first.

With *few* rows, each lane measures one, and so every block knows the whole plan.

With more, each tile has a *home*: a block of its own, in the grid's order. A home runs a short tile
at once. So it does any tile below a threshold, which follows from a fixed sample of the rows. The
other homes, and the launch's extra blocks, take a `Census` of the long tiles. They then run the
long tiles' pieces, longest first. A few of the extra blocks come before the homes, so that the
census and the longest pieces start early.
"""

from typing import NamedTuple

from ...contract.plan import SHARES_PER_EARLY_UNIT
from ...ir.builder import Expr, Exprs
from ..machines.base import Machine
from ..orders import TileOrder
from .aliasing import stay_fixed
from .census import Census
from .choice import ChosenPlan
from .costs import Evaluation
from .cuts import chunk_count
from .lanes import Lanes
from .memory import NO_SEAT, PlanMemory
from .rows import Rows, divide
from .sharing import Cuts, Load, Sharing

_EARLY_UNITS_IN_ONE_WAVE = 2


class Unit(NamedTuple):
    tile: Expr
    piece: Expr
    pieces: Expr
    """0 for a block that has nothing to run."""
    slot: Expr
    """The tile's pieces have consecutive ones. It means nothing in a tile that is whole."""
    seat: Expr


class _Sorted(NamedTuple):
    """The tiles that take part. Each lane has some rows of about one cost, or none."""

    cost: Expr
    rows: Expr
    position: Expr
    """This block's place among the blocks that run them."""
    seat: Expr
    other_tiles: Expr
    other_share: Expr


class Homes:
    """Where the tiles' homes lie among the units."""

    def __init__(
        self, chosen: ChosenPlan, memory: PlanMemory, order: TileOrder, width: Expr
    ) -> None:
        """`width` is the number of lanes that work out the plan."""
        self._chosen, self._order, self._builder = chosen, order, width.builder
        self.tiles, self.shares = order.space.size(), memory.shares()
        self.rows, self.extra = Rows(chosen.costs, order), memory.extra_units(self.tiles)
        self.are_few, count = self.rows.count <= width, self.shares.count
        self.has_plan = count.ne(0) & self.tiles.ne(0) & stay_fixed(chosen.costs)
        early = (count + (SHARES_PER_EARLY_UNIT - 1)) // SHARES_PER_EARLY_UNIT
        early = (self.tiles > count).select(early, early.min(_EARLY_UNITS_IN_ONE_WAVE))
        self.early = (self.has_plan & self.are_few.eq(0)).select(early, 0)
        """The extra units that come before the homes."""

    def settle(self, index: Expr) -> Exprs:
        """Whether a unit needs no plan, as that of a short tile does not, and then its tile."""
        costs, space, tile = self._chosen.costs, self._order.space, index - self.early
        is_home, needed = tile < self.tiles, self.tiles + self.extra
        if not self._chosen.plan.splits:
            needed = self.are_few.select(self.tiles, needed)

        def is_short() -> Exprs:
            origin = self._order.tile_at(space.origin(space.position(tile)))
            return [
                Evaluation(costs, origin, space.grid_dim).cost() <= self._chosen.pace.short_steps
            ]

        takes_no_part = (self.has_plan & (index < needed)).eq(0)
        may_be_short = self.has_plan & is_home & (self.are_few | self.shares.are_cuts_forced).eq(0)
        return [*self._builder.update_if(may_be_short, is_short, [takes_no_part]), tile]


class LongestFirst:
    def __init__(
        self, machine: Machine, chosen: ChosenPlan, memory: PlanMemory, homes: Homes, lanes: Lanes,
        readers_per_unit: int,
    ) -> None:  # fmt: skip
        self._builder, self._plan, self._memory = machine.builder, chosen.plan, memory
        self._lanes, self._readers_per_unit, self._zero = (
            lanes,
            readers_per_unit,
            machine.builder.const(0),
        )
        self._tiles, self._rows, self._shares = homes.tiles, homes.rows, homes.shares
        self._extra, self._early, self._are_few = homes.extra, homes.early, homes.are_few
        sm_count = machine.vendor.sm_count()
        self._sharing = Sharing(lanes, chosen.pace, homes.shares, sm_count, chosen.plan.splits)

    def unit(self, index: Expr) -> Unit:
        """For a unit that `Homes.settle` has left open."""
        builder, own = self._builder, self._whole(index - self._early)
        is_helper = self._are_few.eq(0) & own.pieces.eq(0)
        (is_done,) = builder.update_if(is_helper, self._finds_none, [builder.const(0, "i1")])
        return Unit(*builder.update_if(is_done.eq(0), lambda: self._measured(index, own), own))

    def _whole(self, tile: Expr) -> Unit:
        return Unit(tile, self._zero, (tile < self._tiles).to("i32"), self._zero, self._zero)

    def _finds_none(self) -> Exprs:
        """Most extra blocks start late, and then need not measure anything."""
        seat = self._memory.seat(self._tiles)

        def look() -> Exprs:
            census = self._census(seat)
            found_none = census.has_found_none(census.progress())
            with self._builder.when(found_none):
                census.leave(self._extra * self._readers_per_unit, may_have_long_rows=False)
            return [found_none]

        return self._builder.update_if(seat.ne(NO_SEAT), look, [self._builder.const(1, "i1")])

    def _census(self, seat: Expr) -> Census:
        return Census(self._memory, self._lanes, self._rows, self._tiles, seat)

    def _measured(self, index: Expr, own: Unit) -> Exprs:
        builder, lanes, rows, zero = self._builder, self._lanes, self._rows, self._zero
        are_few, is_home, samples = self._are_few, own.pieces.ne(0), max(lanes.width - 1, 1)
        if self._plan.slot_bytes:
            self._first_owner = self._memory.first_owner(are_few)

        # The last lane measures the block's own row, so that one round of loads does for both.
        is_own = lanes.index.eq(lanes.width - 1)

        def sampled() -> Exprs:
            outer, row, inner = rows.parts(is_home.select(own.tile, 0), rows.count)
            spread = (lanes.index * 2 + 1) * rows.count // (2 * samples)
            return [is_own.select(row, spread), outer, row, inner]

        row, *self._home_parts = builder.update_if(
            are_few.eq(0), sampled, [lanes.index, zero, zero, zero]
        )
        cost = rows.cost_below(rows.count, row)
        sample, weight = is_own.select(zero, cost), self._tiles // samples

        def judge() -> Exprs:
            threshold = self._sharing.threshold(sample, weight)
            return [threshold, is_home.eq(0) | (lanes.of(lanes.width - 1, cost) > threshold)]

        self._threshold, takes_part = builder.update_if(
            are_few.eq(0), judge, [zero, builder.const(1, "i1")]
        )

        def take_part() -> Exprs:
            of_few = _Sorted(cost, (lanes.index < rows.count).to("i32"), index, zero, zero, zero)
            found = builder.update_if(
                are_few.eq(0), lambda: self._counted(index, is_home, sample, weight), of_few
            )
            return builder.update_if(
                _Sorted(*found).seat.ne(NO_SEAT), lambda: self._assign(_Sorted(*found), own), own
            )

        return builder.update_if(takes_part, take_part, own)

    def _counted(self, index: Expr, is_home: Expr, sample: Expr, weight: Expr) -> Exprs:
        builder, rows, threshold, zero = self._builder, self._rows, self._threshold, self._zero
        seat = self._memory.seat(self._tiles)

        def count() -> _Sorted:
            census = self._census(seat)
            classes = census.take(census.progress(), threshold)
            long_rows = self._lanes.sum(classes.rows)
            long_tiles = long_rows * rows.copies
            # The lanes have read the counters once their values have met.
            is_read = self._lanes.max(classes.longest).ne(-1)
            with builder.when(is_read):
                census.leave((long_tiles + self._extra) * self._readers_per_unit)

            def of_home() -> Exprs:
                outer, row, inner = self._home_parts
                rank = census.rank_of(row, threshold)
                return [self._early + rows.index(outer, rank, inner, long_rows)]

            of_helper = (index < self._early).select(index, index - self._tiles + long_tiles)
            (position,) = builder.update_if(is_home, of_home, [of_helper])
            others = self._sharing.load_of(sample, weight, threshold)
            return _Sorted(classes.longest, classes.rows, position, seat, *others)

        unseated = _Sorted(zero, zero, zero, seat, zero, zero)
        return builder.update_if(seat.ne(NO_SEAT), count, unseated)

    def _assign(self, found: _Sorted, own: Unit) -> Exprs:
        builder, lanes, sharing = self._builder, self._lanes, self._sharing
        tiles, chosen, seat = found.rows * self._rows.copies, sharing.no_cuts(), found.seat
        pieces = builder.const(1)
        if self._plan.splits:
            others = Load(found.other_tiles, found.other_share)
            chosen = sharing.cuts(found.cost, tiles, others, self._extra)
        longest = lanes.max(found.cost)
        is_cut = (longest > chosen.longest_piece) | chosen.tiles.ne(0)
        if self._plan.slot_bytes:
            (seat,) = builder.update_if(
                is_cut & self._are_few,
                lambda: [self._memory.seat(self._tiles, self._first_owner)],
                [seat],
            )
            is_cut &= seat.ne(NO_SEAT)
            chosen = Cuts(*map(is_cut.select, chosen, sharing.no_cuts()))
        # Tiles keep the grid's order if it makes no difference, since that suits the L2 cache.
        differ = lanes.ballot(found.cost.ne(0) & (found.cost + found.cost // 8 < longest)).ne(0)
        is_moved = is_cut | self._are_few.eq(0) | (differ & (self._tiles > self._shares.count))

        def look_up() -> Exprs:
            each = sharing.pieces(found.cost, chosen.longest_piece) if self._plan.splits else pieces
            return self._look_up(found._replace(seat=seat), tiles, each, chosen)

        return builder.update_if(is_moved, look_up, own)

    def _look_up(self, found: _Sorted, tiles: Expr, pieces: Expr, chosen: Cuts) -> Exprs:
        """The units are sorted by cost, so the pieces of long tiles have the first slots."""
        builder, lanes, rows, zero = self._builder, self._lanes, self._rows, self._zero
        in_tail = found.position - chosen.first
        tail_units = chosen.tiles * chosen.pieces
        is_in_tail = in_tail < tail_units
        tail_piece, tail_tile = builder.update_if(
            is_in_tail, lambda: divide(in_tail, chosen.tiles), [zero, zero]
        )
        skipped = (found.position >= chosen.first).select(tail_units - chosen.tiles, 0)
        position = is_in_tail.select(chosen.first + tail_tile, found.position - skipped)
        units = tiles * pieces
        start = self._units_before(found.cost, units)
        owners = lanes.ballot(position - start < units)

        def unit() -> Unit:
            lane = lanes.first(position - start < units)
            cost, row_count, count, first = (
                lanes.of(lane, it) for it in (found.cost, found.rows, pieces, start)
            )
            # Neighbouring blocks take the same piece of different tiles, which share their loads.
            piece, member = divide(position - first, row_count * rows.copies)
            outer, rank, inner = rows.parts(member, row_count)
            row, cost = builder.update_if(
                self._are_few.eq(0),
                lambda: self._census(found.seat).row_of(lane, rank, self._threshold),
                [lane, cost],
            )
            tile = rows.index(outer, row, inner, rows.count)
            if not self._plan.splits:
                return self._whole(tile)
            slot = is_in_tail.select(tail_tile * chosen.pieces, first + member * count)
            piece, room = (
                is_in_tail.select(tail_piece, piece),
                is_in_tail.select(chosen.pieces, count),
            )
            length = is_in_tail.select(builder.const(1), chosen.longest_piece)
            (count,) = builder.update_if(
                room > 1, lambda: [self._own_pieces(row, cost, length, room)], [room]
            )
            return Unit(tile, piece, (piece < count).select(count, 0), slot + piece, found.seat)

        return builder.update_if(owners.ne(0), unit, self._whole(self._tiles))

    def _own_pieces(self, row: Expr, cost: Expr, longest_piece: Expr, room: Expr) -> Expr:
        """A tile may need fewer pieces than the longest of its class, which set the `room`."""
        pieces = self._sharing.pieces(cost, longest_piece).min(room)
        fewest, most = self._rows.steps(row, cost, self._lanes)
        if not self._plan.batch_invariant:
            return pieces.min(fewest).max(1)
        chunks = chunk_count(most)
        can_cut = (pieces > 1) & (chunks <= room) & chunk_count(fewest).eq(chunks)
        return can_cut.select(chunks, 1)

    def _units_before(self, cost: Expr, units: Expr) -> Expr:
        """Those of the lanes with a higher cost, and of earlier lanes with the same."""
        lanes = self._lanes

        def add(lane: Expr, sums: Exprs) -> Exprs:
            other = lanes.of(lane, cost)
            is_before = (other > cost) | (other.eq(cost) & (lane < lanes.index))
            return [sums[0] + is_before.select(lanes.of(lane, units), 0)]

        return self._builder.count(
            self._zero, self._rows.count.min(lanes.width), 1, [self._zero], add
        )[0]
