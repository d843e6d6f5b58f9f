"""Shadow memory: who last touched each part of global memory, and what it held at first.

A *stamp* packs the kind, op, thread and time of an access into a word. A *granule* is 1 to 16 bytes
that are accessed together, and has three stamps: its last plain write, and two of the reads and
atomics since. Native code updates the stamps too, and calls the engine only on a conflict. They are
kept by page, so they grow with the memory that a kernel touches.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from .changes import Changes
from .layout import Buffer

# A stamp's fields, from its lowest bit. A stamp of 0 is no access.
WRITES = 1
STRENGTH_SHIFT, STRENGTH = 1, 0b110
"""0 for a plain access, and one more than its scope for an atomic."""
SITE_SHIFT = 3
THREAD_SHIFT, THREADS = 14, 2**18
"""Threads are numbered across the resident clusters."""
WARP_SHIFT = 5
TIME_SHIFT = 32
STAMPS = 3

PAGE_SHIFT = 14
SHIFT_MASK = 7
"""The bits of a page's entry that say how large its granules are."""
MAX_STAMP_BYTES = 2**29
"""Past this, the pages that were first touched longest ago are forgotten."""
_PAGE, _COARSEST = 1 << PAGE_SHIFT, 4


class Page:
    """The stamps of one page. Its granules shrink to the finest access that is made."""

    is_pinned = False
    """Whether it must not be forgotten, since threads synchronise through it."""

    def __init__(self, start: int, shift: int, earlier: Page | None) -> None:
        self.start, self.shift = start, shift
        if earlier is None:
            self.table = np.zeros((_PAGE >> shift, STAMPS), np.uint64)
        else:
            self.table = earlier.table.repeat(1 << earlier.shift - shift, 0)
            self.is_pinned = earlier.is_pinned
        self.stamps = self.table.reshape(-1).data

    def address_of(self, row: int) -> int:
        return self.start + (row // STAMPS << self.shift)


class History:
    """What the shadows of one run share."""

    def __init__(self) -> None:
        self.changes = Changes()
        self.pages: deque[tuple[Shadow, int]] = deque()
        self.size = 0
        self.has_forgotten = False

    def forget_stamps(self) -> None:
        """Free the stamps now. The garbage collector would be late, since a run has cycles."""
        while self.pages:
            shadow, number = self.pages.pop()
            shadow.forget(number)

    def make_room(self) -> None:
        # The newest pages stay, since the access that is being checked may need all of them.
        for _ in range(len(self.pages) - 256 if self.size > MAX_STAMP_BYTES else 0):
            shadow, number = self.pages.popleft()
            if not shadow.known[number].is_pinned:
                self.size -= shadow.forget(number)
                self.has_forgotten = True
            if self.size <= MAX_STAMP_BYTES:
                break


class Shadow(ctypes.Structure):
    """The stamps of one range of memory. `pages` holds the address and the shift of each page."""

    _fields_ = (("start", ctypes.c_uint64), ("pages", ctypes.c_uint64))

    start: int

    def __init__(self, start: int, end: int, owners: list[Buffer], history: History) -> None:
        first = start & -_PAGE
        self._entries = np.zeros((end - first >> PAGE_SHIFT) + 1, np.uint64)
        super().__init__(first, self._entries.ctypes.data)
        self.known: dict[int, Page] = {}
        self._bounds, self._owners, self._history = (start, end), owners, history

    def rows(self, address: int, size: int) -> Iterator[tuple[Page, range]]:
        """Yield each page of these bytes, with the indices of their granules in its `stamps`."""
        end = address + size
        while address < end:
            within = address % _PAGE
            count = min(end - address, _PAGE - within)
            page = self.page(address, count)
            first, last = within >> page.shift, within + count >> page.shift
            yield page, range(first * STAMPS, last * STAMPS, STAMPS)
            address += count

    def page(self, address: int, size: int) -> Page:
        """The page that holds an access, with granules that are fine enough for it."""
        number, edges = address - self.start >> PAGE_SHIFT, address | size | 1 << _COARSEST
        earlier, shift = self.known.get(number), (edges & -edges).bit_length() - 1
        if earlier is not None and earlier.shift <= shift:
            return earlier
        page = self.known[number] = Page(address & -_PAGE, shift, earlier)
        self._entries[number] = page.table.__array_interface__["data"][0] | shift
        history, (start, end) = self._history, self._bounds
        history.size += page.table.nbytes - (earlier.table.nbytes if earlier else 0)
        if earlier is None:
            history.changes.save(max(page.start, start), min(page.start + _PAGE, end), self._owners)
            history.make_room()
            history.pages.append((self, number))
        return page

    def forget(self, number: int) -> int:
        """Drop a page's stamps, and return their size."""
        self._entries[number] = 0
        return self.known.pop(number).table.nbytes


def shadows_for(
    buffers: Sequence[Buffer], may_change: Sequence[bool], history: History
) -> list[Shadow | None]:
    """A shadow for each buffer that may be written, else None. Overlapping buffers share one."""
    bounds = [it.bounds for it in buffers]
    groups: list[list[int]] = []
    end = 0
    for index in sorted(range(len(buffers)), key=bounds.__getitem__):
        if bounds[index][0] >= end:
            groups.append([])
        groups[-1].append(index)
        end = max(end, bounds[index][1])
    shadows: list[Shadow | None] = [None] * len(buffers)
    for group in groups:
        if any(may_change[it] and not buffers[it].is_private for it in group):
            start, end = bounds[group[0]][0], max(bounds[it][1] for it in group)
            shadow = Shadow(start, end, [buffers[it] for it in group], history)
            for index in group:
                shadows[index] = shadow
    return shadows
