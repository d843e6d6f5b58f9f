"""Marks global memory that nothing has written.

The mark is a bit pattern in the memory itself, so a copy keeps it and a write removes it. It is a
NaN in every float type of 16 bits or more.
"""

import numpy as np

from .cpu_memory import cpu_bytes
from .layout import Buffer
from .meter import SITES, Meter
from .sites import Site

MARK = 0x7FF5


def marks_like(address: int, size: int) -> np.ndarray:
    """The bytes that memory holds at `address` while it is unwritten."""
    return np.full(size // 2 + 2, MARK, np.uint16).view(np.uint8)[address % 2 :][:size]


def mark(address: int, size: int) -> None:
    head = min(address % 2, size)
    end = head + (size - head) // 2 * 2
    data = cpu_bytes(address, size)
    data[head:end].view(np.uint16)[:] = MARK
    data[:head], data[end:] = MARK >> 8, MARK & 0xFF


def units_of(start: int, end: int, unit: int) -> tuple[np.ndarray, np.ndarray]:
    """The aligned words of `unit` bytes from `start` to `end`, and which of them hold the mark."""
    start += -start % unit
    words = cpu_bytes(start, max(end - start, 0) // unit * unit).view(f"u{unit}")
    return words, words == int.from_bytes(MARK.to_bytes(2) * (unit // 2))


def note_read(meter: Meter, site: Site, buffer: Buffer, address: int, size: int) -> None:
    unit, number = buffer.mark_bytes, site.number if site.number < SITES else 0
    if not unit or meter.unwritten[number]:
        return
    start, end = address - address % unit, address + size + -(address + size) % unit
    if MARK.to_bytes(2, "little") in cpu_bytes(start, end - start).tobytes():
        for index in np.flatnonzero(units_of(start, end, unit)[1])[:1].tolist():
            meter.unwritten[number], meter.read_unwritten = max(start + index * unit, address), 1
