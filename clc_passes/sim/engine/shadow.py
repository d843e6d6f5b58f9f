"""The record of who last touched each part of global memory.

Each *granule* has three *stamps*: its last plain write, and two of the reads and atomics since.
Native code keeps the record too, and calls the engine only where two threads meet.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from .layout import Buffer

# A stamp's fields, from its lowest bit. A stamp of 0 is no access.
WRITES = 1
STRENGTH_SHIFT, STRENGTH = 1, 0b110
"""0 for a plain access, and one more than its scope for an atomic."""
SITE_SHIFT, SITES = 3, 2**11
THREAD_SHIFT, THREADS = 14, 2**18
"""Threads are numbered across the resident clusters."""
TIME_SHIFT = 32
STAMPS = 3

_COARSEST = 4


class Shadow(ctypes.Structure):
    """The stamps of one stretch of memory. Granules shrink to the finest access that is made."""

    _fields_ = (
        ("start", ctypes.c_uint64),
        ("shift", ctypes.c_uint64),
        ("address", ctypes.c_uint64),  # Of the stamps.
    )

    shift: int

    def __init__(self, start: int, end: int) -> None:
        super().__init__(start >> _COARSEST << _COARSEST, _COARSEST)
        self._keep(np.zeros((((end - self.start) >> _COARSEST) + 1, STAMPS), np.uint64))

    def _keep(self, table: np.ndarray) -> None:
        self._table, self.address = table, table.ctypes.data
        self.stamps = table.reshape(-1).data

    def granules(self, address: int, size: int) -> range:
        """Where, in `stamps`, those of the granules start that make up exactly these bytes."""
        edges = address | size
        if edges & (1 << self.shift) - 1:
            self._refine((edges & -edges).bit_length() - 1)
        first = (address - self.start) >> self.shift
        return range(first * STAMPS, (first + (size >> self.shift)) * STAMPS, STAMPS)

    def address_of(self, granule: int) -> int:
        return int(self.start + (granule // STAMPS << self.shift))

    def _refine(self, shift: int) -> None:
        # Rows that were never used are not copied, so that they still take no memory.
        used = np.flatnonzero(self._table.reshape(-1)) // STAMPS
        finer = np.zeros((len(self._table), 1 << self.shift - shift, STAMPS), np.uint64)
        finer[used] = self._table[used, None]
        self.shift = shift
        self._keep(finer.reshape(-1, STAMPS))


def shadows_for(buffers: Sequence[Buffer]) -> list[Shadow | None]:
    """One for each buffer that threads can race on. Buffers that overlap have the same."""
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
        if any(buffers[it].array.flags.writeable and not buffers[it].is_private for it in group):
            shadow = Shadow(bounds[group[0]][0], max(bounds[it][1] for it in group))
            for index in group:
                shadows[index] = shadow
    return shadows
