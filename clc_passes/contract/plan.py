"""What the host and the kernel agree on about a plan: its parameters, and its memory.

A plan turns the logical grid's tiles into *units*: whole tiles, or pieces of them, in the order
in which they should start. The strategy then hands out units as it would tiles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..hardware.limits import MAX_TILES, Dim3
from .grid import Size, block_count, least, only_if

PLANNER_SUFFIX = "_plan"
PLANNER_THREADS = 512

MAX_SHARING_BLOCKS = 4096
FORCE_CUTS = 1 << 16
"""Added to `shares`, it has the plan cut some tiles whether or not that pays, to test a join."""
FORCING_SHARES = 16
"""The `shares` of a launch with forced cuts."""
FORCING_SWITCH = "forces_cuts"
"""A variable of CuTe DSL's host code. Only `clc.check` sets it, in its own copy of that code."""
ROW_BYTES = 8
"""A unit's tile in 32 bits, then its piece and the tile's number of pieces in 16 each."""
EXTRA_UNITS_PER_SHARE = 2
FULL_ENOUGH_EIGHTHS = 7
"""Where tiles are alike, a last wave that is fuller than this is not cut."""
LOCK_BYTES = 128
ARRIVAL_BYTES = 8
"""For each slot, a count that is zero between launches, and a word of scratch."""
MAX_PIECE_BLOCKS = 2 * EXTRA_UNITS_PER_SHARE * MAX_SHARING_BLOCKS
"""In one launch, the pieces of cut tiles times the blocks of a cluster."""
HEADER_BYTES = LOCK_BYTES + MAX_PIECE_BLOCKS * ARRIVAL_BYTES
KEEPING_STREAMS = 8
"""So many streams keep their table and workspace from launch to launch."""


class Sizes(NamedTuple):
    """Of one launch."""

    shares: Size
    grid: tuple[Size, Size, Size]
    """The units' grid, which the strategy takes for the logical one."""
    table_bytes: Size
    workspace_bytes: Size


@dataclass(frozen=True)
class Plan:
    has_planner: bool
    """Whether a kernel of its own writes the units into a table. If not, all tiles are alike."""
    splits: bool
    slot_bytes: int
    """The size of one piece's partial results, or 0 if there is no join."""

    def sizes(
        self, grid: Sequence[Size], cluster: Dim3, workers: Size, force_cuts: Size = 0
    ) -> Sizes:
        """`workers` is how many fit on the GPU at once. With 0 there is no plan.
        `force_cuts` is 0 or 1.

        A host that then gets no memory may keep the units' grid, and pass 0 for `shares`.
        """
        blocks = math.prod(cluster)
        tiles = block_count(grid) // blocks
        wanted = least(workers, MAX_SHARING_BLOCKS // blocks)
        fits = (tiles + wanted * EXTRA_UNITS_PER_SHARE) * blocks <= MAX_TILES
        shares = only_if(fits & (tiles > 0), wanted)
        extra = shares * (EXTRA_UNITS_PER_SHARE * self.splits)
        if not self.has_planner:
            needed = _extra_units_of_last_wave(tiles, shares)
            extra = extra * force_cuts + needed - needed * force_cuts
        units, cutting = tiles + extra, only_if(extra > 0, shares)
        slot_bytes = cutting * (2 * (1 + self.has_planner) * self.slot_bytes)
        return Sizes(
            only_if(shares > 0, shares + force_cuts * FORCE_CUTS),
            (units * cluster[0], cluster[1], cluster[2]),
            # The planner keeps each tile's cost after the rows.
            only_if(shares > 0, units * ROW_BYTES + tiles * 4) * int(self.has_planner),
            only_if(slot_bytes > 0, slot_bytes + HEADER_BYTES),
        )


def _extra_units_of_last_wave(tiles: Size, shares: Size) -> Size:
    """One for each idle worker, or where those are fewer, one for each tile that is left."""
    left = tiles % (shares + only_if(shares < 1, 1))
    extra = only_if(left * 2 <= shares, shares - left) + only_if(left * 2 > shares, left)
    return only_if((left > 0) & (left * 8 <= shares * FULL_ENOUGH_EIGHTHS), extra)
