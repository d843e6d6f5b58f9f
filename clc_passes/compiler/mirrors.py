"""Copies a caller's arrays into a helper process, at the same addresses if those are free.

The addresses matter because a tensor map or a table of pointers holds some.
"""

import ctypes
import mmap
from collections.abc import Iterable
from typing import Any, NamedTuple

_FIXED_IF_FREE = 0x100000
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_size_t]
_libc.munmap.argtypes = [ctypes.c_size_t] * 2


class AddressTakenError(Exception):
    """The helper process already uses an address that an array needs."""


class ArrayExtent(NamedTuple):
    """Where one NumPy array lies in the caller's memory."""

    start: int
    end: int
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    is_writable: bool

    @classmethod
    def of(cls, array: Any) -> "ArrayExtent":
        from numpy.lib.array_utils import byte_bounds

        layout = array.ctypes.data, array.shape, array.strides, array.dtype
        return cls(*byte_bounds(array), *layout, array.flags.writeable)

    def read(self, shift: int = 0) -> bytes:
        return bytes((ctypes.c_char * (self.end - self.start)).from_address(self.start + shift))

    def write(self, data: bytes, shift: int = 0) -> None:
        ctypes.memmove(self.start + shift, data, len(data))


class Mirror:
    """The helper's copies of the arrays.

    They keep their alignment and overlaps even if they move.
    """

    def __init__(self, views: Iterable[ArrayExtent], may_move: bool) -> None:
        self._shifts: dict[range, int] = {}
        for pages in _merged_pages(views):
            if (address := _map(pages.start, len(pages), _FIXED_IF_FREE)) != pages.start:
                if address != -1:  # An old Linux treats the address as a hint.
                    _libc.munmap(address, len(pages))
                if not may_move or (address := _map(0, len(pages), 0)) == -1:
                    self.close()
                    raise MemoryError if may_move else AddressTakenError
            self._shifts[pages] = address - pages.start

    def shift(self, view: ArrayExtent) -> int:
        return next(shift for pages, shift in self._shifts.items() if view.start in pages)

    def array(self, view: ArrayExtent) -> Any:
        import numpy as np

        window = (ctypes.c_char * (view.end - view.start)).from_address(
            view.start + self.shift(view)
        )
        array = np.ndarray(
            view.shape, view.dtype, memoryview(window), view.first - view.start, view.strides
        )
        array.flags.writeable = view.is_writable
        return array

    def close(self) -> None:
        for pages, shift in self._shifts.items():
            _libc.munmap(pages.start + shift, len(pages))


def _map(address: int, size: int, flags: int) -> int:
    access = mmap.PROT_READ | mmap.PROT_WRITE
    return _libc.mmap(address, size, access, flags | mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)


def _merged_pages(views: Iterable[ArrayExtent]) -> list[range]:
    merged: list[range] = []
    for start, end in sorted(it[:2] for it in views):
        start, end = start - start % mmap.PAGESIZE, end + -end % mmap.PAGESIZE
        if merged and start <= merged[-1].stop:
            start, end = merged[-1].start, max(merged.pop().stop, end)
        merged.append(range(start, end))
    return merged
