"""The tiles of one run, and what can be made of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import Error
from . import intervals, perfetto, svg


@dataclass(frozen=True, eq=False)
class Timeline:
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

    def write(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write a Perfetto trace at `path` and a picture beside it, and give both paths."""
        trace = Path(path)
        if trace.suffix.lower() == ".svg" or not trace.name:
            raise Error(f"{trace}: error: the trace is JSON; name it as in 'trace.json'")
        with trace.open("w", encoding="utf-8") as file:
            file.writelines(perfetto.lines(self))
        trace.with_suffix(".svg").write_text(picture([self]), encoding="utf-8")
        return trace, trace.with_suffix(".svg")


def picture(timelines: Timeline | Sequence[Timeline]) -> str:
    """An SVG of one timeline, or of several side by side, on one scale of time."""
    return svg.draw([timelines] if isinstance(timelines, Timeline) else timelines)
