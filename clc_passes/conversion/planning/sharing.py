"""Decides which tiles to cut, from their costs. Each lane speaks for some tiles of one cost."""

from typing import NamedTuple

from ...contract.plan import MAX_PIECE_BLOCKS
from ...ir.builder import Expr, Exprs
from . import cuts
from .lanes import Lanes
from .memory import Shares

_NEVER = 2**30
"""A length of piece that cuts nothing."""
_FRACTION_BITS = 8
_LARGEST_TERM = 2.0**26
_SHARES_PER_SORTED_TILE = 16
_WAVES_WITH_A_TAIL = 4
_SHORT_TILES_WORTH_A_TAIL = 6


class Load(NamedTuple):
    """Tiles that take no part in the plan, but take the workers' time."""

    tiles: Expr
    share: Expr


class Cuts(NamedTuple):
    longest_piece: Expr
    """Tiles that cost more are cut."""
    first: Expr
    tiles: Expr
    pieces: Expr
    """Where none is, so many `tiles` from `first` in the sorted order get `pieces` each."""


class Sharing:
    def __init__(
        self, lanes: Lanes, pace: cuts.Pace, shares: Shares, sm_count: Expr | None, splits: bool
    ) -> None:
        self._lanes, self._pace, self._builder = lanes, pace, shares.count.builder
        self._workers, self._is_forced, self._splits = shares.count, shares.are_cuts_forced, splits
        self._saturating = self._workers
        if sm_count is not None:
            self._saturating = self._workers.min(sm_count * pace.saturating_blocks)

    def threshold(self, sample: Expr, weight: Expr) -> Expr:
        """Tiles that cost no more run in their own blocks, at once. Each lane has the cost of one
        sampled tile, which stands for `weight` of them."""
        lanes, short = self._lanes, self._pace.short_steps
        # The longest is left out, as it may be a rare one.
        sample = lanes.index.ne(lanes.first(sample.eq(lanes.max(sample)))).select(sample, 0)
        longest, working = lanes.max(sample), lanes.count(sample.ne(0))
        is_even = lanes.count(sample.ne(0) & (sample + sample // 2 < longest)) * 4 <= working
        if self._splits:
            tiles = working * weight
            is_sparse = (tiles * 4 <= self._saturating * 3) & (longest > 2 * short)
            has_tail = (tiles < self._workers * _WAVES_WITH_A_TAIL) & (
                longest > _SHORT_TILES_WORTH_A_TAIL * short
            )
            is_even &= (is_sparse | has_tail).eq(0)
        uneven = self._share(sample, weight) // _SHARES_PER_SORTED_TILE
        threshold = is_even.select(longest + longest // 4, uneven).max(short)
        return self._is_forced.eq(0).select(threshold, 0)

    def load_of(self, sample: Expr, weight: Expr, threshold: Expr) -> Load:
        """An estimate for the tiles that are not long."""
        short = (sample <= threshold).select(sample, 0)
        return Load(self._lanes.count(short.ne(0)) * weight, self._share(short, weight))

    def pieces(self, cost: Expr, longest_piece: Expr) -> Expr:
        """For one tile. It never falls as `cost` grows."""
        most = self.most_pieces(cost)
        if self._pace.batch_invariant:
            return (cost > longest_piece).select(most, 1)
        return ((cost + longest_piece - 1) // longest_piece).min(most).max(1)

    def most_pieces(self, cost: Expr) -> Expr:
        most = self._pace.most_pieces(cost)
        if self._pace.batch_invariant:
            return most
        return self._is_forced.select(cuts.forced_pieces(cost), most)

    def no_cuts(self) -> Cuts:
        zero = self._builder.const(0)
        return Cuts(self._builder.const(_NEVER), zero, zero, self._builder.const(1))

    def cuts(self, cost: Expr, tiles: Expr, others: Load, extra_units: Expr) -> Cuts:
        """At most `extra_units` are added."""
        builder, lanes, none = self._builder, self._lanes, self.no_cuts()
        longest = lanes.max(cost)
        most = self.most_pieces(longest)

        def choose() -> Exprs:
            working = lanes.sum(cost.ne(0).select(tiles, 0))
            share = (self._share(cost, tiles) + others.share).max(1)
            # Even perfect cuts leave this much, since the GPU is then as busy as it gets.
            floor = (share.min(2**19) * self._workers // self._saturating).max(share)
            is_long = (longest > floor + floor // 8) & self._is_forced.eq(0)

            def cut_long() -> Cuts:
                room = self._workers - self._workers.min(working + others.tiles)
                return none._replace(
                    longest_piece=self._longest_piece(cost, tiles, share, room, extra_units)
                )

            def cut_tail() -> Cuts:
                return self._tail(cost, working, others, longest, most, extra_units)

            return builder.either(is_long, cut_long, cut_tail, ["i32"] * len(none))

        return Cuts(*builder.update_if(most > 1, choose, none))

    def _longest_piece(
        self, cost: Expr, tiles: Expr, share: Expr, room: Expr, extra_units: Expr
    ) -> Expr:
        """About a share, if the pieces then all start at once. Otherwise half of one, which leaves
        small pieces to even out the end."""
        builder = self._builder

        def added(length: Expr) -> Expr:
            more = self.pieces(cost, length) - 1
            return self._lanes.sum(tiles.min(MAX_PIECE_BLOCKS) * more)

        def longer(values: Exprs) -> Exprs:
            return [values[0] + values[0] // 8 + 1]

        limit = share + share // 2
        (length,) = builder.repeat_while(
            [room.ne(0).select(share, limit + 1)],
            lambda it: (it[0] <= limit) & (added(it[0]) > room),
            longer,
        )
        length = (length <= limit).select(length, (share + 1) // 2)
        return builder.repeat_while([length], lambda it: added(it[0]) > extra_units, longer)[0]

    def _tail(
        self, cost: Expr, working: Expr, others: Load, longest: Expr, most: Expr, extra_units: Expr
    ) -> Cuts:
        """Like tiles that leave a short last wave have that wave cut."""
        none, is_forced = self.no_cuts(), self._is_forced
        left = working % self._workers
        count = is_forced.select(working.min(cuts.FORCED_TILES), left)
        if self._pace.batch_invariant:
            count = is_forced.select(count.min(extra_units // (most - 1)), count)
            pieces = most
        else:
            pieces = is_forced.select(most, most.min(self._workers // left.max(1)))
        is_alike = self._lanes.ballot(cost.ne(0) & (cost * 2 < longest)).eq(0)
        is_short = (working > self._workers) & (left * 4 <= self._saturating * 3)
        pays = is_alike & is_short & (others.tiles < left)
        applies = (pays | is_forced) & (count * (pieces - 1) <= extra_units)
        first = is_forced.eq(0).select(working - left, 0)
        return none._replace(first=first, tiles=applies.select(count, 0), pieces=pieces)

    def _share(self, cost: Expr, tiles: Expr) -> Expr:
        """The tiles' cost for each worker. The total may not fit in 32 bits."""
        builder = self._builder

        def real(number: Expr) -> Expr:
            return builder.expr("arith.uitofp", [number], "f32")

        def times(a: Expr, b: Expr) -> Expr:
            return builder.expr("arith.mulf", [a, b], "f32")

        def constant(number: float) -> Expr:
            return builder.expr("arith.constant", [], "f32", value=f"{number:e} : f32")

        each = times(
            real(builder.const(2**28) // self._workers), constant(2.0 ** (_FRACTION_BITS - 28))
        )
        term = times(times(real(cost), real(tiles)), each)
        term = builder.expr("llvm.intr.minnum", [term, constant(_LARGEST_TERM)], "f32")
        total = self._lanes.sum(builder.expr("arith.fptoui", [term], "i32"))
        return (total + (2**_FRACTION_BITS - 1)) >> _FRACTION_BITS
