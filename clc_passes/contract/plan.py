"""The sizes and the memory layout of a plan, on which the host and the kernel must agree.

A plan turns the logical grid's tiles into *units*: whole tiles, or pieces of them. The launch has a
few more units than tiles, and each block works out for itself which one it runs. `shares` is the
number of workers among which the plan divides the work.

The *table* holds the plan's counters, which are zero between launches, and then its counts of long
tiles. The *workspace* holds the pieces' results, and is an ordinary temporary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..hardware.limits import MAX_TILES, Dim3
from .grid import Size, block_count, like, maximum, minimum, only_if

MAX_SHARING_BLOCKS = 4096
FORCE_CUTS = 1 << 16
"""A bit in `shares` that makes the plan cut some tiles even if that is slower, to test a join."""
FORCING_SHARES = 24
"""The `shares` of a launch with forced cuts."""
FORCING_SWITCH = "forces_cuts"
"""A variable of CuTe DSL's host code. Only `clc.check` sets it, in its own copy of that code."""
FULL_ENOUGH_EIGHTHS = 7
"""If all tiles cost the same, a last wave that is more than this many eighths full is not cut."""
SHARES_PER_EARLY_UNIT = 8
"""In a plan that only reorders, one worker in this many starts on a long tile."""
_SATURATING_BYTES = 36864
"""An SM needs about this many bytes in flight to get its share of the memory's bandwidth."""

MAX_EXTRA_BLOCKS = MAX_SHARING_BLOCKS
MAX_SORTED_EXTRA_UNITS = 1024
"""Each extra unit of a plan that sorts must look for work, which an even launch waits for."""
MAX_PIECE_BLOCKS = 2 * MAX_EXTRA_BLOCKS
"""The most blocks that run pieces of cut tiles in one launch."""
SLOTS_PER_FOLDED_SLOT = 4
"""A join of many pieces first folds them in groups, whose results have slots of their own."""
_SMALL_SLOT_BYTES = 2**14

COST_CLASSES = 32
CHUNK_ROWS = 32
MAX_CHUNKS = 1024
COUNT_BYTES = 2
MAX_SORTED_TILES = MAX_CHUNKS * 2**15
"""With more, a chunk's count would not fit in `COUNT_BYTES`."""
CACHE_LINE_BYTES = 128
HISTOGRAM_BYTES = 4 * CACHE_LINE_BYTES
"""The size of the counters for counting the long tiles. The joins' counters follow, a byte each."""
TICKETS_OFFSET = 12
"""The offset, among those counters, of the one that spreads blocks over the SMs."""
COUNTERS_BYTES = HISTOGRAM_BYTES + MAX_EXTRA_BLOCKS + 16
SEATS = 8
SEAT_LINE_BYTES = CACHE_LINE_BYTES
"""Executables of one graph may overlap, so each takes a *seat*: its own set of counters. A captured
launch has `SEATS` of them, after one cache line that says who owns each."""


class Sizes(NamedTuple):
    """The sizes of a plan for one launch."""

    shares: Size
    grid: tuple[Size, Size, Size]
    """The grid of units, which the strategy treats as its logical grid."""
    table_bytes: Size
    workspace_bytes: Size
    captured_table_bytes: Size


@dataclass(frozen=True)
class Plan:
    sorts: bool = False
    """Whether the kernel estimates its tiles' costs and starts the longest first."""
    splits: bool = False
    slot_bytes: int = 0
    """The size of one piece's partial results, or 0 if there is no join."""
    batch_invariant: bool = False
    bytes_in_flight: int = 0
    """About how much a tile that may be cut loads at once, or 0 if that is not known."""

    @property
    def chunks_per_piece(self) -> int:
        """Under `batch_invariant`, a piece has slots for this many chunks of its range."""
        return 8 if self.slot_bytes <= _SMALL_SLOT_BYTES else 4

    def saturating_blocks(self, sm_count: Size) -> Size:
        """The number of blocks that saturates the memory's bandwidth."""
        eighths = math.ceil(8 * _SATURATING_BYTES / max(self.bytes_in_flight, 1))
        return sm_count * min(max(eighths, 8), MAX_SHARING_BLOCKS) // 8

    def useful_workers(self, tiles: Size, workers: Size, sm_count: int | None) -> Size:
        """How many of the `workers` to plan for, or 0 if no plan would pay.

        Where tiles are all alike, the host knows which pieces are worth having. A launch of only
        those blocks is spread evenly over the SMs, and is done sooner.
        """
        if self.sorts:
            return workers
        enough = workers
        if sm_count:  # A second block on an SM hides the first one's barriers.
            enough = min(workers, max(self.saturating_blocks(sm_count), 2 * sm_count))
        tiles = maximum(tiles, 1)
        workers, enough = like(tiles, workers), like(tiles, enough)
        pieces = minimum(workers // tiles, maximum((enough + tiles // 2) // tiles, 2))
        in_one_wave = only_if(pieces > 1, pieces * tiles) + only_if(pieces <= 1, workers)
        has_short_tail = (enough >= workers) | (tiles % maximum(workers, 1) * 2 <= enough)
        return only_if(tiles * 8 <= enough * FULL_ENOUGH_EIGHTHS, in_one_wave) + only_if(
            (tiles > workers) & has_short_tail, workers
        )

    def sizes(
        self, grid: Sequence[Size], cluster: Dim3, workers: Size, force_cuts: Size = 0
    ) -> Sizes:
        """`workers` is how many fit on the GPU at once, or 0 for no plan.

        `force_cuts` is 0 or 1.
        """
        blocks = math.prod(cluster)
        tiles = block_count(grid) // blocks
        limit = MAX_SORTED_TILES if self.sorts else (MAX_TILES - MAX_EXTRA_BLOCKS) // blocks
        shares = only_if(
            (tiles > 0) & (tiles <= limit), minimum(workers, MAX_SHARING_BLOCKS // blocks)
        )
        extra = self.extra_units(tiles, shares, blocks, force_cuts)
        chunks = minimum((tiles + (CHUNK_ROWS - 1)) // CHUNK_ROWS, MAX_CHUNKS)
        counts = chunks * (COUNT_BYTES * (COST_CLASSES + 1) if self.sorts else 0)
        has_table = (shares if self.sorts else extra * min(self.slot_bytes, 1)) > 0
        seats = self.seat_bytes(extra, blocks) * SEATS + SEAT_LINE_BYTES
        return Sizes(
            only_if(shares > 0, shares + force_cuts * FORCE_CUTS),
            ((tiles + extra) * cluster[0], cluster[1], cluster[2]),
            only_if(has_table, counts + COUNTERS_BYTES),
            self._slots(extra * 2) * self.slot_bytes,
            only_if(has_table, counts + seats),
        )

    def extra_units(self, tiles: Size, shares: Size, blocks: int, force_cuts: Size) -> Size:
        """How many more units there are than tiles. Cut tiles have at most twice as many pieces."""
        if not self.sorts:
            needed = _extra_units_of_last_wave(tiles, shares)
            return shares * force_cuts + needed - needed * force_cuts
        if not self.splits:
            return (shares + (SHARES_PER_EARLY_UNIT - 1)) // SHARES_PER_EARLY_UNIT
        return minimum(shares, MAX_SORTED_EXTRA_UNITS)

    def _slots(self, pieces: Size) -> Size:
        if self.batch_invariant:
            return pieces * self.chunks_per_piece
        return pieces + pieces // SLOTS_PER_FOLDED_SLOT

    def seat_bytes(self, extra_units: Size, blocks: int) -> Size:
        """The size of the counters for one executable of a captured launch."""
        arrivals = extra_units * (blocks if self.slot_bytes else 0)
        return (arrivals + (HISTOGRAM_BYTES + 16)) // 16 * 16


MAX_TABLE_BYTES = COUNTERS_BYTES + MAX_CHUNKS * COUNT_BYTES * (COST_CLASSES + 1)


def _extra_units_of_last_wave(tiles: Size, shares: Size) -> Size:
    """One extra unit for each idle worker, or for each tile of a last wave that is over half
    full."""
    left = tiles % maximum(shares, 1)
    extra = only_if(left * 2 <= shares, shares - left) + only_if(left * 2 > shares, left)
    return only_if((left > 0) & (left * 8 <= shares * FULL_ENOUGH_EIGHTHS), extra)
