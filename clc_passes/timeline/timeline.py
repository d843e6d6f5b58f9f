"""A run's tile times, with the files that can be made of them."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import Error
from . import perfetto, svg
from .tile_times import TileTimes


class Timeline(TileTimes):
    """What `record` gives."""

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
