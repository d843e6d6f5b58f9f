"""Finds the unit that a block runs, where tiles differ in cost. One warp of the block does it.

With *few* rows, each lane measures one, so every block can compute the whole plan by itself.

With *many* rows, each tile has a home block, in the grid's order. A home runs its tile at once if
the tile's cost is below a threshold, which comes from a fixed sample of the rows. The other homes
and the launch's extra blocks build a `Histogram` of the long tiles. They then run the pieces of
those tiles, longest first. A few extra blocks come before the homes, so that the histogram and the
longest pieces start early.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...ir.builder import Expr, Exprs
from ..machines.base import Machine
from .choice import ChosenPlan
from .cut_policy import CutPolicy, Cuts, Load
from .cuts import chunk_count
from .histogram import Classes, Histogram, peek_progress
from .homes import Homes
from .lanes import Lanes, lowest_bit
from .memory import NO_SEAT, PlanMemory
from .rows import divide

_LANES_COMPARED_AT_ONCE = 4


class Unit(NamedTuple):
    tile: Expr
    piece: Expr
    pieces: Expr
    """The tile's number of pieces, or 0 for a block that has nothing to run."""
    slot: Expr
    """The piece's place in the workspace. A tile's slots are consecutive. A whole tile has none."""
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


class LongestFirst:
    def __init__(
        self, machine: Machine, chosen: ChosenPlan, memory: PlanMemory, homes: Homes, lanes: Lanes,
        readers_per_unit: int,
    ) -> None:  # fmt: skip
        self._builder, self._plan, self._memory = machine.builder, chosen.plan, memory
        self._lanes, self._readers_per_unit = lanes, readers_per_unit
        self._tiles, self._rows, self._shares = homes.tiles, homes.rows, memory.shares()
        self._extra, self._early, self._are_few = homes.extra(), homes.early, homes.are_few
        self._zero, self._group = machine.builder.const(0), machine.builder.const(1)
        if homes.rows_for_a_lane > 1:
            self._group = (homes.rows.count + (lanes.width - 1)) // lanes.width
        self._policy = CutPolicy(lanes, chosen, self._shares, machine.vendor.sm_count())
        self._first_owner = memory.first_owner(
            machine.builder.const(1, "i1") if chosen.plan.slot_bytes else self._are_few.eq(0)
        )

    def plan(self, index: Expr, announce: Callable[[Unit], None]) -> Expr:
        """Plan a unit that is no short tile's home. The last unit that is announced counts.

        Returns whether the rows are few and the unit stays as it is.
        """
        builder, own = self._builder, self._whole(index - self._early)
        announce(own)  # So it holds no registers meanwhile.
        self._threshold, longest, *values = builder.either(
            self._are_few,
            lambda: self._of_few(index),
            lambda: self._of_many(index, own),
            ["i32"] * (2 + len(_Sorted._fields)),
        )
        found, are_many = _Sorted(*values), self._are_few.eq(0)

        def assign() -> Exprs:
            readers = self._lanes.sum(found.rows) * self._rows.copies + self._extra
            # This always holds. It makes all lanes finish reading the counters before they leave.
            has_read = (readers | longest).ne(-1)
            (earlier,) = builder.update_if(
                are_many & has_read, lambda: [self._histogram(found.seat).leave()], [self._zero]
            )
            is_moved = self._assign(found, longest, announce)
            with builder.when(are_many):
                self._histogram(found.seat).clear_if_last(earlier, readers * self._readers_per_unit)
            return [is_moved]

        may_move = are_many | (self._tiles > self._shares.count)
        if self._plan.splits:
            may_move |= self._policy.may_cut(longest)
        may_move &= found.seat.ne(NO_SEAT)
        (is_moved,) = builder.update_if(may_move, assign, [builder.const(0, "i1")])
        return (are_many | is_moved).eq(0)

    def _whole(self, tile: Expr) -> Unit:
        return Unit(tile, self._zero, (tile < self._tiles).to("i32"), self._zero, self._zero)

    def _seat(self) -> Expr:
        return self._memory.seat(self._tiles, self._first_owner)

    def _histogram(self, seat: Expr) -> Histogram:
        return Histogram(self._memory, self._lanes, self._rows, self._tiles, seat)

    def _of_few(self, index: Expr) -> Exprs:
        """Returns the threshold, the longest cost and a `_Sorted`. Each lane has adjacent rows."""
        rows, zero, first = self._rows, self._zero, self._lanes.index * self._group

        def measure(offset: Expr, longest: Exprs) -> Exprs:
            return [longest[0].max(rows.cost_below(rows.count, first + offset))]

        if self._plan.splits:
            cost = rows.cost_below(rows.count, first)
        else:
            (cost,) = self._builder.count(zero, self._group, 1, [zero], measure)
        count = (rows.count.max(first) - first).min(self._group)
        return [zero, self._lanes.max(cost), *_Sorted(cost, count, index, zero, zero, zero)]

    def _of_many(self, index: Expr, own: Unit) -> Exprs:
        """Returns the same as `_of_few`. A block that takes no part gets no seat."""
        builder, lanes, rows, zero = self._builder, self._lanes, self._rows, self._zero
        is_home, samples = own.pieces.ne(0), max(lanes.width - 1, 1)
        apart = _Sorted(zero, zero, zero, builder.const(NO_SEAT), zero, zero)
        peeked = peek_progress(self._memory)

        def sample() -> Exprs:
            # The last lane measures the block's own row, so that one round of loads does for both.
            is_own = lanes.index.eq(lanes.width - 1)
            home = rows.parts(is_home.select(own.tile, 0), rows.count)
            spread = (lanes.index * 2 + 1) * rows.count // (2 * samples)
            cost = rows.cost(is_own.select(home[1], spread))
            sampled, weight = is_own.select(zero, cost), self._tiles // samples
            threshold = self._policy.threshold(sampled, weight, self._tiles)

            def count(seat: Expr) -> Exprs:
                classes, position = self._counted(index, is_home, home, seat, threshold, peeked)
                others = self._policy.load_of(sampled, weight, threshold)
                return _Sorted(*classes, position, seat, *others)

            takes_part = is_home.eq(0) | (lanes.of(lanes.width - 1, cost) > threshold)
            (seat,) = builder.update_if(takes_part, lambda: [self._seat()], [apart.seat])
            found = _Sorted(*builder.update_if(seat.ne(NO_SEAT), lambda: count(seat), apart))
            return [threshold, lanes.max(found.cost), *found]

        (is_done,) = builder.update_if(
            is_home.eq(0), lambda: self._finds_none(peeked), [builder.const(0, "i1")]
        )
        return builder.update_if(is_done.eq(0), sample, [zero, zero, *apart])

    def _finds_none(self, peeked: Expr) -> Exprs:
        """Emit whether the histogram is finished and empty. Most extra blocks then exit at once."""
        seat = self._seat()

        def look() -> Exprs:
            histogram = self._histogram(seat)
            found_none = histogram.has_found_none(histogram.progress(peeked))
            with self._builder.when(found_none):
                readers = self._extra * self._readers_per_unit
                histogram.clear_if_last(histogram.leave(), readers, may_have_long_rows=False)
            return [found_none]

        return self._builder.update_if(seat.ne(NO_SEAT), look, [self._builder.const(1, "i1")])

    def _counted(
        self, index: Expr, is_home: Expr, home: Exprs, seat: Expr, threshold: Expr, peeked: Expr
    ) -> tuple[Classes, Expr]:
        """Returns the histogram, and this block's place among those that run long tiles."""
        builder, rows, histogram = self._builder, self._rows, self._histogram(seat)
        classes = histogram.take(histogram.progress(peeked), threshold)
        long_rows = self._lanes.sum(classes.rows)
        long_tiles = long_rows * rows.copies

        def of_home() -> Exprs:
            outer, row, inner = home
            rank = histogram.rank_of(row, threshold)
            return [self._early + rows.index(outer, rank, inner, long_rows)]

        of_helper = (index < self._early).select(index, index - self._tiles + long_tiles)
        return classes, builder.update_if(is_home, of_home, [of_helper])[0]

    def _assign(self, found: _Sorted, longest: Expr, announce: Callable[[Unit], None]) -> Expr:
        builder, lanes, policy, rows = self._builder, self._lanes, self._policy, self._rows
        tiles, chosen, seat = found.rows * rows.copies, policy.no_cuts(), found.seat
        if self._plan.splits:
            others = Load(found.other_tiles, found.other_share)
            chosen = Cuts(
                *builder.update_if(
                    policy.may_cut(longest),
                    lambda: policy.cuts(found.cost, tiles, longest, others, self._extra),
                    chosen,
                )
            )
        is_cut = lanes.ballot(chosen.each > 1).ne(0) | chosen.tiles.ne(0)
        if self._plan.slot_bytes:
            (seat,) = builder.update_if(is_cut & self._are_few, lambda: [self._seat()], [seat])
            is_cut &= seat.ne(NO_SEAT)
            chosen = Cuts(*map(is_cut.select, chosen, policy.no_cuts()))

        def first_sorted() -> Exprs:
            """Tiles keep the grid's order where it makes no difference, as that suits the cache."""
            differ = lanes.ballot(found.cost.ne(0) & (found.cost + found.cost // 8 < longest))
            outer, is_worth_it = rows.outer_count, differ.ne(0) & (self._tiles > self._shares.count)
            return builder.update_if(
                is_worth_it,
                lambda: [outer - policy.sorted_copies(found.cost, tiles, longest, outer)],
                [outer],
            )

        is_sorted = is_cut | self._are_few.eq(0)
        (kept,) = builder.update_if(is_sorted.eq(0), first_sorted, [self._zero])
        start = kept * rows.count * rows.inner_count
        is_moved = is_sorted | (found.position - start < self._tiles - start)
        with builder.when(is_moved):
            announce(Unit(*self._look_up(found._replace(seat=seat), chosen, kept)))
        return is_moved

    def _look_up(self, found: _Sorted, chosen: Cuts, kept: Expr) -> Exprs:
        """Find the unit at this block's position in the sorted order.

        The first `kept` copies of the rows keep the grid's order. The other units are sorted by
        cost, so the pieces of long tiles have the first slots.
        """
        builder, lanes, rows, zero = self._builder, self._lanes, self._rows, self._zero
        copies = rows.copies - kept * rows.inner_count
        place = found.position - kept * rows.count * rows.inner_count
        in_tail, tail_units = place - chosen.first, chosen.tiles * chosen.pieces
        is_in_tail = in_tail < tail_units
        tail_piece, tail_tile = builder.update_if(
            is_in_tail, lambda: divide(in_tail, chosen.tiles), [zero, zero]
        )
        skipped = (place >= chosen.first).select(tail_units - chosen.tiles, 0)
        position = is_in_tail.select(chosen.first + tail_tile, place - skipped)
        units = found.rows * copies * chosen.each
        (start,) = builder.either(
            self._are_few,
            lambda: [self._units_before(found.cost, units)],
            lambda: [lanes.sum(units) - lanes.running_sum(units)],
            ["i32"],
        )
        owners = lanes.ballot(position - start < units)

        def unit() -> Unit:
            lane = lowest_bit(owners)
            cost, row_count, count, first = (
                lanes.of(lane, it) for it in (found.cost, found.rows, chosen.each, start)
            )
            # Neighbouring blocks take the same piece of different tiles, which share their loads.
            piece, member = divide(position - first, row_count * copies)
            outer, rank, inner = rows.parts(member, row_count)
            row, cost = builder.update_if(
                self._are_few.eq(0),
                lambda: self._histogram(found.seat).row_of(lane, rank, self._threshold),
                [lane * self._group + rank, cost],
            )
            tile = rows.index(kept + outer, row, inner, rows.count)
            if not self._plan.splits:
                return self._whole(tile)
            slot = is_in_tail.select(tail_tile * chosen.pieces, first + member * count)
            piece = is_in_tail.select(tail_piece, piece)
            room = is_in_tail.select(chosen.pieces, count)
            (count,) = builder.update_if(
                room > 1, lambda: [self._own_pieces(row, cost, room)], [room]
            )
            return Unit(tile, piece, (piece < count).select(count, 0), slot + piece, found.seat)

        return builder.update_if(owners.ne(0), unit, self._whole(self._tiles))

    def _own_pieces(self, row: Expr, cost: Expr, room: Expr) -> Expr:
        """A tile may have fewer pieces than the longest of its class, which set the `room`."""
        fewest, most = self._rows.steps(row, cost, self._lanes)
        if not self._plan.batch_invariant:
            return room.min(fewest).max(1)
        chunks = chunk_count(most)
        fits = (chunks <= room * self._plan.chunks_per_piece) & chunk_count(fewest).eq(chunks)
        return fits.select(chunks.min(room), 1)

    def _units_before(self, cost: Expr, units: Expr) -> Expr:
        """Count the units of the lanes with a higher cost, and of earlier lanes with the same."""
        lanes, at_once = self._lanes, min(_LANES_COMPARED_AT_ONCE, self._lanes.width)

        def add(first: Expr, sums: Exprs) -> Exprs:
            (total,) = sums
            for lane in (first + it for it in range(at_once)):
                is_before = lanes.of(lane, cost) + (lane < lanes.index).to("i32") > cost
                total += is_before.select(lanes.of(lane, units), 0)
            return [total]

        end = self._rows.count.min(lanes.width)
        return self._builder.count(self._zero, end, at_once, [self._zero], add)[0]
