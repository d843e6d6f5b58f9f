"""The units of tiles that are all alike. No tile need be measured, as only the last wave is uneven.

Times are in steps of the split range. There are three ways to even the wave out:

- *Equal pieces*: each of its tiles is shared by several idle workers.
- *Chains*, which are stream-K: g workers run g + 1 tiles, g of them from the wave before. Worker j
  runs the first (j + 1) / g of tile j + 1, and then the rest of tile j. So no tile has more than
  two pieces, and all workers are near the same step at the same time, which suits the L2 cache.
- *Tails*: where fewer workers are idle than busy, the idle ones take the end of each tile.
"""

import math
from typing import NamedTuple

from ...contract.plan import FULL_ENOUGH_EIGHTHS
from ...ir.builder import Expr, Exprs
from . import cuts
from .memory import Shares
from .rows import divide

_START_STEPS = 3
_LONGEST_CHAIN = 32
_MOST_STEPS = 2**31 // cuts.WHOLE_RANGE


class Unit(NamedTuple):
    tile: Expr
    piece: Expr
    pieces: Expr
    """The tile's number of pieces, or 0 for a unit that has nothing to run."""
    slot: Expr
    cut: Expr
    """Where the first of two pieces ends, in parts of `WHOLE_RANGE`. With 0, pieces are equal."""


def whole_tile(index: Expr, tiles: Expr) -> Unit:
    zero = index.builder.const(0)
    return Unit(index, zero, (index < tiles).to("i32"), zero, zero)


class LastWave:
    def __init__(
        self, tiles: Expr, shares: Shares, steps: Expr, timing: cuts.TimeModel, has_clusters: bool
    ) -> None:
        self._has_clusters = has_clusters
        self._builder, self._shares, self._tiles = tiles.builder, shares, tiles
        self._workers, self._steps = shares.count, steps.min(_MOST_STEPS)
        self._timing, self._join = timing, math.ceil(timing.steps_per_slot)
        self._left = divide(tiles, self._workers.max(1))[1]
        self._whole = tiles - self._left

    def unit(self, index: Expr) -> Exprs:
        builder, shares, left = self._builder, self._shares, self._left

        def forced() -> Unit:
            first = self._tiles - self._tiles.min(cuts.FORCED_TILES)
            return self._equal_pieces(index, first, cuts.forced_pieces(self._steps))

        is_short = left.ne(0) & (left * 8 <= self._workers * FULL_ENOUGH_EIGHTHS)
        may_be_cut = is_short & (index + self._workers >= self._whole)
        chosen = builder.update_if(
            may_be_cut, lambda: self._quickest(index), whole_tile(index, self._tiles)
        )
        return builder.update_if(shares.are_cuts_forced, forced, chosen)

    def is_too_short_to_cut(self) -> Expr:
        return self._steps < self._timing.least_to_cut

    def _quickest(self, index: Expr) -> Exprs:
        builder, steps, join = self._builder, self._steps, self._join
        helpers, worth_it = self._workers // self._left, steps - steps // 16
        pieces = helpers.min(self._timing.most_pieces(steps))
        folds = pieces.min(cuts.ONE_LEVEL_PIECES) * round(16 * self._timing.steps_per_slot) // 16
        fixed = folds + (_START_STEPS + join)
        pieces_pay = steps < (worth_it.max(fixed) - fixed) * pieces
        found: Exprs = self._equal_pieces(index, self._whole, pieces_pay.select(pieces, 1))

        def with_chains() -> Exprs:
            length = helpers.min(_LONGEST_CHAIN).min(steps // 2).max(1)
            time = steps // length + (_START_STEPS + 3 * join)
            chains_win = time < (steps // pieces + fixed).min(worth_it)
            return builder.update_if(chains_win, lambda: self._chains(index, length), found)

        def with_tails() -> Exprs:
            # An idle worker runs its tails one after another, and ends with the busy ones.
            tails = (self._workers - 1) // (self._workers - self._left)
            tail = (steps - steps.min((tails - 1) * (_START_STEPS + join))) // (tails + 1)
            tails_win = steps - tail + 3 * join < worth_it
            return builder.update_if(tails_win, lambda: self._tails(index, tail), found)

        found = builder.update_if(self._whole.ne(0) & (helpers > 1), with_chains, found)
        return builder.update_if(helpers.eq(1), with_tails, found)

    def _equal_pieces(self, index: Expr, first: Expr, pieces: Expr) -> Unit:
        """Cut each tile from `first` on into equal pieces.

        Neighbouring blocks take the same piece of different tiles, since those tend to load the
        same data. Clusters already share their loads, and are faster tile by tile.
        """

        def cut() -> Unit:
            place, tiles = index - first, (self._tiles - first).max(1)
            if self._has_clusters:
                tile, piece = divide(place, pieces)
            else:
                piece, tile = divide(place, tiles)
            count = ((piece < pieces) & (first + tile < self._tiles)).select(pieces, 0)
            return Unit(first + tile, piece, count, tile * pieces + piece, self._builder.const(0))

        return Unit(*self._builder.update_if(index >= first, cut, whole_tile(index, self._tiles)))

    def _chains(self, index: Expr, length: Expr) -> Unit:
        """Order the first pieces shortest first, and the second pieces longest first.

        A worker that ends early then takes a long second piece.
        """
        left, first = self._left, self._whole - self._workers
        is_second = index >= self._whole
        place = is_second.select(index - self._whole, index - first + left)
        link = place // left
        is_cut = link.ne(0) & (link < length)
        exists = is_second.eq(0) | (link < length)
        piece = (is_cut & is_second).to("i32")
        pieces, slot = exists.to("i32") + is_cut.to("i32"), (place - left) * 2 + piece
        cut = is_cut.select(link * cuts.WHOLE_RANGE // length, 0)
        return Unit(first + place, piece, pieces, slot, cut)

    def _tails(self, index: Expr, tail: Expr) -> Exprs:
        def cut() -> Unit:
            piece = (index >= self._tiles).to("i32")
            tile = index - piece * self._left
            pieces = (tile < self._tiles).to("i32") * 2
            share = (self._steps - tail) * cuts.WHOLE_RANGE // self._steps
            return Unit(tile, piece, pieces, (tile - self._whole) * 2 + piece, share)

        return self._builder.update_if(index >= self._whole, cut, whole_tile(index, self._tiles))
