"""Where and when each tile of one run ran, and the idle share that follows from it."""

import functools
from dataclasses import dataclass

import numpy as np

from . import intervals


@dataclass(frozen=True, eq=False)
class TileTimes:
    """Each array has an entry for each tile or piece that ran.

    Times are in ns from the first start.
    """

    title: str
    tile: np.ndarray
    """The tile's x, y and z."""
    sm: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @functools.cached_property
    def is_piece(self) -> np.ndarray:
        """Whether the entry's tile was cut."""
        _, which, counts = np.unique(self.tile, axis=0, return_inverse=True, return_counts=True)
        return counts[which.ravel()] > 1

    @property
    def work(self) -> str:
        """What ran, in words."""
        pieces = int(self.is_piece.sum())
        cut = len(np.unique(self.tile[self.is_piece], axis=0))
        tiles = f"{len(self.sm) - pieces + cut} tiles"
        return f"{tiles} ({cut} cut into {pieces} pieces)" if cut else tiles

    @property
    def span(self) -> int:
        """The time from the first start to the last end."""
        return int(self.end.max(initial=0))

    @property
    def idle_share(self) -> float:
        """The fraction of the span in which an SM had no tile, averaged over the SMs that ran
        any."""
        if self.span == 0:
            return 0.0
        busy = 0
        for tiles in intervals.by_key(self.sm, self.start):
            starts, ends = intervals.merged(self.start[tiles], self.end[tiles])
            busy += int((ends - starts).sum())
        return 1 - busy / (self.span * len(np.unique(self.sm)))

    def __str__(self) -> str:
        return (
            f"{self.title}: {self.work} on {len(np.unique(self.sm))} SMs "
            f"in {self.span / 1000:.1f} us, idle share {self.idle_share:.1%}"
        )
