"""What the host and the kernel agree on about a plan: its parameters, and its memory.

A plan turns the logical grid's tiles into *units*: whole tiles, or pieces of them, in the order
in which they should start. The strategy then hands out units as it would tiles.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..hardware.limits import MAX_TILES, Dim3
from .grid import block_count

PLANNER_SUFFIX = "_plan"
PLANNER_THREADS = 512

MAX_SHARING_BLOCKS = 4096
FORCE_CUTS = 1 << 16
"""Added to `shares`, it has the plan cut some tiles whether or not that pays, to test a join."""
ROW_BYTES = 8
"""A unit's tile in 32 bits, then its piece and the tile's number of pieces in 16 each."""
EXTRA_UNITS_PER_SHARE = 2
LOCK_BYTES = 128
ARRIVAL_BYTES = 8
"""For each slot, a count that is zero between launches, and a word of scratch."""
HEADER_BYTES = LOCK_BYTES + 4 * MAX_SHARING_BLOCKS * ARRIVAL_BYTES


class Sizes(NamedTuple):
    """Of one launch."""

    shares: int
    grid: Dim3
    """The units' grid, which the strategy takes for the logical one."""
    table_bytes: int
    workspace_bytes: int


@dataclass(frozen=True)
class Plan:
    has_planner: bool
    """Whether a kernel of its own writes the units into a table. If not, all tiles are alike."""
    splits: bool
    slot_bytes: int
    """The size of one piece's partial results, or 0 if there is no join."""

    def sizes(self, grid: Dim3, cluster: Dim3, workers: int, force_cuts: bool = False) -> Sizes:
        """`workers` is how many fit on the GPU at once. With 0 there is no plan."""
        tiles = block_count(grid) // math.prod(cluster)
        shares = min(workers, MAX_SHARING_BLOCKS // math.prod(cluster))
        if (tiles + EXTRA_UNITS_PER_SHARE * shares) * math.prod(cluster) > MAX_TILES or not tiles:
            shares = 0
        is_whole_waves = shares and not (self.has_planner or force_cuts or tiles % shares)
        cuts = self.splits and not is_whole_waves
        units = tiles + EXTRA_UNITS_PER_SHARE * shares * cuts
        slots = 2 * shares * (1 + self.has_planner)
        return Sizes(
            shares and shares + FORCE_CUTS * force_cuts,
            (units * cluster[0], cluster[1], cluster[2]),
            # The planner keeps each tile's cost after the rows.
            (units * ROW_BYTES + 4 * tiles) * (self.has_planner and shares > 0),
            (HEADER_BYTES + slots * self.slot_bytes) * bool(cuts and shares and self.slot_bytes),
        )
