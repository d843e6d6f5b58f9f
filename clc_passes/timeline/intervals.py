"""Arithmetic on intervals of time, which are given in the order of their starts."""

import heapq

import numpy as np


def by_key(keys: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """For each key in turn, the indices of its intervals, in the order of their starts."""
    order = np.lexsort((starts, keys))
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []


def merged(starts: np.ndarray, ends: np.ndarray, gap: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The union of one or more intervals, in which gaps of up to `gap` are closed."""
    reach = np.maximum.accumulate(ends)
    breaks = starts[1:] > reach[:-1] + gap
    return starts[np.append(True, breaks)], reach[np.append(breaks, True)]


def lanes(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each interval, the lowest lane in which it overlaps no earlier one."""
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    chosen = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        chosen.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (end, chosen[-1]))
    return np.array(chosen, np.int64)
