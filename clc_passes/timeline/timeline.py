"""A run's tile times, with the files that can be made of them."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..compiler.files import replacing
from ..errors import Error
from . import perfetto, svg
from .tile_times import TileTimes


class Timeline(TileTimes):
    """The tile times that `record` returns."""

    def write(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write a Perfetto trace at `path` and a picture beside it, and give both paths."""
        trace = Path(path)
        if trace.suffix.lower() == ".svg" or not trace.name:
            raise Error(f"{trace}: error: the trace is JSON; name it as in 'trace.json'")
        drawing = trace.with_suffix(".svg")
        # Nested, so that an older trace is never left beside a newer picture.
        with replacing(trace) as trace_draft:
            with trace_draft.open("w", encoding="utf-8") as file:
                file.writelines(perfetto.lines(self))
            with replacing(drawing) as drawing_draft:
                drawing_draft.write_text(picture([self]), encoding="utf-8")
        return trace, drawing


def picture(timelines: Timeline | Sequence[Timeline]) -> str:
    """An SVG of one timeline, or of several side by side, on one scale of time."""
    return svg.draw([timelines] if isinstance(timelines, Timeline) else timelines)
