"""Walks through the batches that the issuer claims, one segment at a time."""

from typing import NamedTuple

from ...ir.builder import Expr, Exprs
from ..machines.base import Machine
from . import spread
from .batching import BatchPolicy
from .counter import TileCounter, is_striding, worker_count
from .shared_words import WORD_BYTES, SharedWords
from .tile_space import TileSpace, position_in

_BATCH_WORDS = ("next", "end", "count", "started")
_WORDS = (*_BATCH_WORDS, "workers", "tiles", "width", "height", "longest")


class Segment(NamedTuple):
    """Tiles of one row of the grid, from `x` up to `end`. An `end` of 0 says that none are left."""

    x: Expr
    end: Expr
    y: Expr
    z: Expr


def single_tile(space: TileSpace, index: Expr) -> Segment:
    """The segment of the tile at `index`, if there is one."""

    def locate() -> Exprs:
        x, y, z = space.position(index)
        return Segment(x, x + 1, y, z)

    builder = index.builder
    return Segment(*builder.update_if(index < space.size(), locate, [builder.const(0)] * 4))


class BatchCursor:
    """The cursor lives in shared memory, and only the issuer touches it.

    The launch's constants are kept there too. Otherwise compilers would keep values derived from
    them in every thread's registers, throughout the tiles.
    """

    def __init__(self, machine: Machine, policy: BatchPolicy, state_offset: int) -> None:
        self._machine, self._builder, self._policy = machine, machine.builder, policy
        self._words = SharedWords(machine, state_offset, _WORDS)
        self.state_end = state_offset + WORD_BYTES * len(_WORDS)
        self.stride = spread.COLUMNS if policy.spreads else 1
        """How far apart a segment's tiles lie."""

    def start(self, space: TileSpace, counter: TileCounter) -> None:
        """A worker's first tile counts as a batch of one. The counter hands out the other tiles."""
        workers = worker_count(self._machine)
        tiles = space.size().max(workers) - workers
        longest = self._policy.longest_batch(tiles, workers)
        self._words.store(next=0, end=0, count=1, started=self._machine.clock(), workers=workers)
        self._words.store(tiles=tiles, width=space.extent(0), height=space.extent(1))
        self._words.store(longest=longest)
        with self._builder.when(longest.eq(1)):
            counter.expect_draws(space.size())

    def advance(self, counter: TileCounter) -> Segment:
        builder, words, source = self._builder, self._words.load_all(), counter.source()

        def next_batch() -> Exprs:
            elapsed, tiles = self._machine.clock() - words["started"], words["tiles"]
            remaining = tiles - words["end"]
            size = self._policy.next_batch(words["count"], elapsed, remaining, words["workers"])
            count = is_striding(source).select(builder.const(1), size.min(words["longest"]))
            first = counter.draw(count, source)
            end = (first + count).min(tiles)
            self._words.store(end=end, count=count)
            return [first, end]

        is_spent, unchanged = words["next"] >= words["end"], [words["next"], words["end"]]
        index, end = builder.update_if(is_spent, next_batch, unchanged)

        def take() -> Segment:
            with builder.when(is_spent):  # Not sooner, or the wait for the draw would be timed.
                self._words.store(started=self._machine.clock())
            return self._take(words, index, end)

        with builder.when(index >= end):
            counter.reset_if_last(index)
        return Segment(*builder.update_if(index < end, take, [builder.const(0)] * 4))

    def _take(self, words: dict[str, Expr], index: Expr, end: Expr) -> Segment:
        tile, length = index, end - index
        if self._policy.spreads:
            tile, in_column = spread.spread(index, words["tiles"], words["longest"])
            length = length.min(in_column)
        x, y, z = position_in(tile + words["workers"], words["width"], words["height"])
        length = length.min((words["width"] - x + (self.stride - 1)) // self.stride)
        self._words.store(next=index + length)
        return Segment(x, x + (length - 1) * self.stride + 1, y, z)
