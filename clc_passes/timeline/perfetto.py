"""A timeline in the JSON trace format, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import intervals
from .tile_times import TileTimes


def lines(timeline: TileTimes) -> Iterator[str]:
    about = json.dumps({"summary": str(timeline)})
    yield f'{{"displayTimeUnit": "ns", "otherData": {about}, "traceEvents": ['
    for index, event in enumerate(_events(timeline)):
        yield f"{',' if index else ''}\n{json.dumps(event)}"
    yield "\n]}\n"


def _events(timeline: TileTimes) -> Iterator[dict[str, Any]]:
    """Each SM is shown as a process with several threads, since one thread's slices may not
    overlap."""
    first_thread = 1  # Viewers reserve thread id 0, and need ids to be unique across processes.
    for tiles in intervals.by_key(timeline.sm, timeline.start):
        sm, starts, ends = int(timeline.sm[tiles[0]]), timeline.start[tiles], timeline.end[tiles]
        lanes, process = intervals.lanes(starts, ends).tolist(), first_thread
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": f"SM {sm}"}}
        for lane in range(max(lanes) + 1):
            place = {"pid": process, "tid": process + lane}
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": f"lane {lane}"}}
        kinds = np.where(timeline.is_piece[tiles], "piece of tile", "tile").tolist()
        places = timeline.tile[tiles].tolist()
        for kind, (x, y, z), lane, start, end in zip(
            kinds, places, lanes, starts.tolist(), ends.tolist(), strict=True
        ):
            yield {
                "ph": "X",
                "name": f"{kind} ({x}, {y}, {z})",
                "pid": process,
                "tid": process + lane,
                "ts": start / 1000,
                "dur": (end - start) / 1000,
                "args": {"sm": sm},
            }
        first_thread += max(lanes) + 1
