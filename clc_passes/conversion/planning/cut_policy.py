"""Decides which tiles to cut, from their costs. Each lane holds a group of tiles of one cost."""

from typing import NamedTuple

from ...contract.plan import MAX_PIECE_BLOCKS
from ...ir.builder import Expr, Exprs
from . import cuts
from .choice import ChosenPlan
from .estimates import constant, real, reciprocal, rounded_down, times, times_plus
from .lanes import Lanes
from .memory import Shares
from .rows import divide

_FRACTION_BITS = 8
_LARGEST_TERM = 2.0**26
_SHARES_PER_SORTED_TILE = 16
_WAVES_WITH_A_TAIL = 3
_SHORTEST_TAIL = 12
"""An estimated last wave counts only if it is more than one in this many of a full wave."""
_FEWER_PIECES, _FAR_FEWER_PIECES = 0.96, 0.88
_LARGE_UNIT = 0.42
"""A unit is large if it has more than this part of a piece's length."""
_SORTED_WORK = 2
"""Enough tiles are sorted to give each worker this many times the longest tile's work."""


class Load(NamedTuple):
    """Tiles that take no part in the plan, but take the workers' time."""

    tiles: Expr
    share: Expr


class Cuts(NamedTuple):
    each: Expr
    """The number of pieces for each of the lane's tiles."""
    first: Expr
    tiles: Expr
    pieces: Expr
    """If `each` is 1, the `tiles` that start at `first` in the sorted order get this many
    pieces."""


class CutPolicy:
    def __init__(
        self, lanes: Lanes, chosen: ChosenPlan, shares: Shares, sm_count: Expr | None
    ) -> None:
        self._lanes, self._timing, self._builder = lanes, chosen.timing, shares.count.builder
        self._workers, self._is_forced = shares.count, shares.are_cuts_forced
        self._splits, self._chunks_per_piece = chosen.plan.splits, chosen.plan.chunks_per_piece
        self._saturating = self._sm_count = self._workers
        if sm_count is not None:
            self._saturating = self._workers.min(chosen.plan.saturating_blocks(sm_count))
            self._sm_count = sm_count

    def threshold(self, sample: Expr, weight: Expr, tiles: Expr) -> Expr:
        """The cost up to which a tile runs at once, in its home block.

        Each lane has the cost of one sampled tile, which represents `weight` of the `tiles`.
        """
        lanes, short = self._lanes, self._timing.short_steps
        # The longest is left out, as it may be a rare one.
        sample = lanes.index.ne(lanes.first(sample.eq(lanes.max(sample)))).select(sample, 0)
        longest, working = lanes.max(sample), lanes.count(sample.ne(0))
        is_even = lanes.count(sample.ne(0) & (sample + sample // 2 < longest)) * 4 <= working
        uneven = (self._share(sample, weight) // _SHARES_PER_SORTED_TILE).max(short)
        # Each sorted tile starts late, though the other blocks of its SM hide some of that.
        delays = times(real(lanes.count(sample > uneven) * weight), self._timing.histogram_steps)
        each = reciprocal(self._workers)
        delay = times(times(delays, each), times(real(self._sm_count), each))
        is_even |= rounded_down(delay) > longest // 4
        if self._splits:
            (needs_cuts,) = self._builder.update_if(
                longest > 2 * short,
                lambda: [self._leaves_idle(tiles, working + 1)],
                [self._builder.const(0, "i1")],
            )
            is_even &= needs_cuts.eq(0)
        threshold = is_even.select((longest + longest // 4).max(short), uneven)
        return self._is_forced.eq(0).select(threshold, 0)

    def _leaves_idle(self, all_tiles: Expr, working_samples: Expr) -> Expr:
        """Emit whether the tiles that have work leave enough workers idle for cuts to pay."""
        samples = max(self._lanes.width - 1, 1)
        tiles = working_samples * all_tiles // samples
        waves, left = divide(tiles, self._workers)
        # If some samples are empty, a very short last wave may be only the estimate's error.
        least = working_samples.ne(samples).select(self._workers // _SHORTEST_TAIL, 0)
        has_tail = (left > least) & (left * 2 <= self._workers)
        is_sparse = tiles < self._saturating
        return waves.eq(0).select(is_sparse, has_tail & (waves < _WAVES_WITH_A_TAIL))

    def load_of(self, sample: Expr, weight: Expr, threshold: Expr) -> Load:
        """Estimate the load of the tiles that are below the threshold."""
        short = (sample <= threshold).select(sample, 0)
        return Load(self._lanes.count(short.ne(0)) * weight, self._share(short, weight))

    def sorted_copies(self, cost: Expr, tiles: Expr, longest: Expr, copies: Expr) -> Expr:
        """How many of the last `copies` of the rows must be sorted to even out the launch's end."""
        ratio = times(real(longest * _SORTED_WORK), reciprocal(self._share(cost, tiles).max(1)))
        ratio = self._builder.expr("llvm.intr.minnum", [ratio, constant(self._builder, 1)], "f32")
        return rounded_down(times_plus(ratio, real(copies), 1)).min(copies)

    def may_cut(self, longest: Expr) -> Expr:
        return (longest >= self._timing.least_to_cut) | self._is_forced

    def no_cuts(self) -> Cuts:
        zero, one = self._builder.const(0), self._builder.const(1)
        return Cuts(one, zero, zero, one)

    def cuts(self, cost: Expr, tiles: Expr, longest: Expr, others: Load, extra_units: Expr) -> Cuts:
        """Choose cuts that add at most `extra_units`. If a tile is cut, so are longer ones."""
        lanes, none, most = self._lanes, self.no_cuts(), self._timing.most_pieces(cost)
        if not self._timing.batch_invariant:
            most = self._is_forced.select(cuts.forced_pieces(cost), most)
        working = lanes.sum(cost.ne(0).select(tiles, 0))
        share = (self._share(cost, tiles) + others.share).max(1)
        # Enough tiles of about the longest cost keep the GPU as busy as it gets, to the end.
        lasting = lanes.sum((cost + cost // 4 >= longest).select(tiles, 0))
        is_long = (longest > share + share // 8) & (lasting < self._saturating)

        def cut_long() -> Cuts:
            return none._replace(each=self._pieces(cost, tiles, most, share, extra_units))

        def cut_tail() -> Cuts:
            return self._tail(cost, working, others, longest, lanes.max(most).max(2), extra_units)

        is_long &= self._is_forced.eq(0)
        return Cuts(*self._builder.either(is_long, cut_long, cut_tail, ["i32"] * len(none)))

    def _pieces(self, cost: Expr, tiles: Expr, most: Expr, share: Expr, extra_units: Expr) -> Expr:
        """Choose the number of pieces for each lane's tiles.

        A piece takes about a worker's share of the work. It takes more if the large units could not
        all start at once, since two of those in a row would end late.
        """
        lanes, tiles = self._lanes, tiles.min(MAX_PIECE_BLOCKS)

        def attempt(values: Exprs) -> tuple[Expr, Exprs]:
            density, _ = values
            pieces = rounded_down(times_plus(real(cost), density, 0.999)).max(1)
            is_cut = pieces > 1
            if self._timing.batch_invariant:
                pieces = self._in_whole_chunks(most, cost, density)
            pieces = is_cut.select(pieces.min(most).max(self._fewest(most)), 1)
            is_large = rounded_down(times_plus(real(cost), density, 1 - _LARGE_UNIT)).ne(0)
            added = lanes.sum(tiles * (pieces - 1))
            large = lanes.sum(is_large.select(tiles * pieces, 0))
            is_far = (added * 4 > extra_units * 5) | (large * 4 > self._workers * 5)
            fewer = is_far.select(times(density, _FAR_FEWER_PIECES), times(density, _FEWER_PIECES))
            return (added > extra_units) | (large > self._workers), [fewer, pieces]

        return self._builder.repeat([reciprocal(share), most], attempt)[1]

    def _in_whole_chunks(self, chunks: Expr, cost: Expr, density: Expr) -> Expr:
        """The fewest pieces of whole chunks, of which none is longer than `1 / density`."""
        wanted = times(real(cost), density)
        wanted = self._builder.expr("llvm.intr.maxnum", [wanted, constant(self._builder, 1)], "f32")
        each = rounded_down(self._builder.expr("arith.divf", [real(chunks), wanted], "f32")).max(1)
        return (chunks + each - 1) // each

    def _fewest(self, most: Expr) -> Expr:
        """The fewest pieces that a tile may be cut into."""
        if self._timing.batch_invariant:
            return (most + (self._chunks_per_piece - 1)) // self._chunks_per_piece
        return self._builder.const(1)

    def _tail(
        self, cost: Expr, working: Expr, others: Load, longest: Expr, most: Expr, extra_units: Expr
    ) -> Cuts:
        """Cut the last wave, if the tiles are about equal and that wave is short."""
        none, is_forced = self.no_cuts(), self._is_forced
        left = working % self._workers
        count = is_forced.select(working.min(cuts.FORCED_TILES), left)
        pieces = is_forced.select(
            most.min(cuts.FORCED_PIECES), most.min(self._workers // left.max(1))
        )
        if self._timing.batch_invariant:
            pieces = pieces.max(self._fewest(most))
            count = is_forced.select(count.min(extra_units // (pieces - 1).max(1)), count)
        is_alike = self._lanes.ballot(cost.ne(0) & (cost * 2 < longest)).eq(0)
        is_short = (working > self._workers) & (left * 2 <= self._workers)
        pays = is_alike & is_short & (others.tiles < left)
        applies = (pays | is_forced) & (count * (pieces - 1) <= extra_units)
        first = is_forced.eq(0).select(working - left, 0)
        return none._replace(first=first, tiles=applies.select(count, 0), pieces=pieces)

    def _share(self, cost: Expr, tiles: Expr) -> Expr:
        """The tiles' total cost divided by the workers. The total itself may not fit in 32 bits."""
        builder = self._builder
        each = times(reciprocal(self._workers), 2.0**_FRACTION_BITS)
        term = times(times(real(cost), real(tiles)), each)
        term = builder.expr("llvm.intr.minnum", [term, constant(builder, _LARGEST_TERM)], "f32")
        return (self._lanes.sum(rounded_down(term)) + (2**_FRACTION_BITS - 1)) >> _FRACTION_BITS
