"""Where and when each tile of one run ran, and the idle share that follows from it."""

from dataclasses import dataclass

import numpy as np

from . import intervals


@dataclass(frozen=True, eq=False)
class TileTimes:
    """An array has an entry for each tile that ran. Times count ns from the first start."""

    title: str
    tile: np.ndarray
    """Its x, y and z."""
    sm: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @property
    def span(self) -> int:
        """From the first start to the last end."""
        return int(self.end.max(initial=0))

    @property
    def idle_share(self) -> float:
        """The part of the span in which an SM had no tile, averaged over the SMs that ran any."""
        if self.span == 0:
            return 0.0
        busy = 0
        for tiles in intervals.by_key(self.sm, self.start):
            starts, ends = intervals.merged(self.start[tiles], self.end[tiles])
            busy += int((ends - starts).sum())
        return 1 - busy / (self.span * len(np.unique(self.sm)))

    def __str__(self) -> str:
        return (
            f"{self.title}: {len(self.sm)} tiles on {len(np.unique(self.sm))} SMs "
            f"in {self.span / 1000:.1f} us, idle share {self.idle_share:.1%}"
        )
