"""Draws timelines: a row for each SM, and time to the right."""

import itertools
import math
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

import numpy as np

from . import intervals
from .tile_times import TileTimes

_WIDTH, _HEIGHT = 440, 396
_LEFT, _TOP, _RIGHT, _BOTTOM = 34, 50, 16, 62
_COLUMNS = 220
_IDLE = "#f6d9c8"
_SHADES = ("#b9d3ec", "#7eadd9", "#4582bd", "#1b5390")
_MAX_TICKS = 6


def draw(timelines: Sequence[TileTimes]) -> str:
    span = max([1, *(it.span for it in timelines)])
    loads = [_loads(it, span) for it in timelines]
    most = max([1, *(round(load.max(initial=0)) for load in loads)])
    step = _LEFT + _WIDTH + _RIGHT
    width, height = step * max(len(timelines), 1), _TOP + _HEIGHT + _BOTTOM
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, (timeline, load) in enumerate(zip(timelines, loads, strict=True)):
        parts.append(f'<g transform="translate({index * step + _LEFT} {_TOP})">')
        parts += [*_labels(timeline, len(load)), *_rows(timeline, load / most, span), *_axis(span)]
        parts.append("</g>")
    return "\n".join([*parts, *_legend(most, height - 12), "</svg>\n"])


def _loads(timeline: TileTimes, span: int) -> np.ndarray:
    """For each SM and column, the mean number of tiles that were running."""
    edges = np.linspace(0, span, _COLUMNS + 1)

    def time_since(times: np.ndarray) -> np.ndarray:
        """At each edge, the sum of the time that has passed since each of `times`."""
        passed = np.searchsorted(times := np.sort(times), edges)
        return passed * edges - np.append(0, np.cumsum(times))[passed]

    rows = [
        np.diff(time_since(timeline.start[tiles]) - time_since(timeline.end[tiles])) / edges[1]
        for tiles in intervals.by_key(timeline.sm, timeline.start)
    ]
    return np.array(rows).reshape(-1, _COLUMNS)


def _rows(timeline: TileTimes, load: np.ndarray, span: int) -> Iterator[str]:
    """One path for each shade, so that the size does not grow with the number of tiles."""
    yield f'<rect width="{_WIDTH * timeline.span / span:.1f}" height="{_HEIGHT}" fill="{_IDLE}"/>'
    levels = np.ceil(load * len(_SHADES) - 0.01).clip(0, len(_SHADES)).astype(int)
    paths: list[list[str]] = [[] for _ in range(len(_SHADES) + 1)]
    for row, columns in enumerate(levels.tolist()):
        column = 0
        for level, run in itertools.groupby(columns):
            length = len(list(run))
            paths[level].append(f"M{column} {row}h{length}v1h-{length}z")
            column += length
    scale = f"scale({_WIDTH / _COLUMNS:g} {_HEIGHT / max(len(load), 1):g})"
    yield f'<g transform="{scale}" shape-rendering="crispEdges">'
    for shade, path in zip(_SHADES, paths[1:], strict=True):
        yield f'<path fill="{shade}" d="{"".join(path)}"/>'
    yield "</g>"


def _labels(timeline: TileTimes, sms: int) -> Iterator[str]:
    yield f'<text y="-28" font-size="14" font-weight="bold">{escape(timeline.title)}</text>'
    yield (
        f'<text y="-10">{timeline.work} in {timeline.span / 1000:.1f} µs, '
        f"idle share {timeline.idle_share:.1%}</text>"
    )
    yield (
        f'<text transform="translate(-10 {_HEIGHT // 2}) rotate(-90)" text-anchor="middle">'
        f"{sms} SMs</text>"
    )


def _axis(span: int) -> Iterator[str]:
    power = 10 ** max(math.floor(math.log10(span / _MAX_TICKS)), 0)
    step = next(it * power for it in (1, 2, 5, 10) if span <= it * power * _MAX_TICKS)
    yield f'<path d="M0 {_HEIGHT}h{_WIDTH}" stroke="#222"/>'
    for time in range(0, span + 1, step):
        x = _WIDTH * time / span
        label = f"{time / 1000:g}{'' if time else ' µs'}"
        yield f'<path d="M{x:.1f} {_HEIGHT}v4" stroke="#222"/>'
        yield f'<text x="{x:.1f}" y="{_HEIGHT + 17}" text-anchor="middle">{label}</text>'


def _legend(most: int, y: int) -> Iterator[str]:
    yield f'<text x="{_LEFT}" y="{y}">tiles running on the SM:</text>'
    labels = ["none", *(f"≤ {most * (it + 1) / len(_SHADES):g}" for it in range(len(_SHADES)))]
    for index, (colour, label) in enumerate(zip((_IDLE, *_SHADES), labels, strict=True)):
        x = _LEFT + 155 + 58 * index
        yield f'<rect x="{x}" y="{y - 10}" width="12" height="12" fill="{colour}"/>'
        yield f'<text x="{x + 15}" y="{y}">{label}</text>'
