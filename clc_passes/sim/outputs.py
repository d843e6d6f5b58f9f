"""Compares the outputs of two runs, element by element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from .arguments import PLAN_BUFFERS
from .engine import unwritten
from .engine.changes import Bounds, Changes
from .engine.layout import Buffer

_NOISE_MARGIN = 3
"""Two right results may differ by this many times the largest rounding error that was seen."""


class Difference:
    """The elements of one buffer in which two runs differ. A NaN equals a NaN, and 0 equals -0."""

    def __init__(
        self, buffer: Buffer, pages: list[Bounds], first: Changes, second: Changes
    ) -> None:
        dtype, (start, end) = buffer.array.dtype, buffer.bounds
        self.is_float = "float" in dtype.name
        is_number = (self.is_float or dtype.kind in "iu") and not start % dtype.itemsize
        self.buffer, self._dtype = buffer, dtype if is_number else np.dtype(np.uint8)
        self._pages, self._runs = pages, (first, second)
        self._parts = [(max(low, start), min(high, end)) for low, high in pages]
        self.first, self.second = self._elements(first), self._elements(second)
        self.differs = np.asarray(self.first != self.second)
        if self.is_float:
            with np.errstate(all="ignore"):
                self.differs &= ~(np.isnan(self.first) & np.isnan(self.second))

    def __bool__(self) -> bool:
        return bool(self.differs.any())

    def _elements(self, run: Changes) -> np.ndarray:
        """What `run` left in the pages that differ. A page that it did not touch is unchanged."""
        data = []
        for page, (low, high) in zip(self._pages, self._parts, strict=True):
            holder = next(it for it in (run, *self._runs) if page in it.before)
            whole = run.after(page) if holder is run else holder.before[page]
            data.append(whole[low - page[0] : high - page[0]])
        return np.frombuffer(b"".join(data), self._dtype)

    def _gaps(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(a.astype(np.float64) - b.astype(np.float64)))

    def _allow(self, tolerance: np.ndarray) -> None:
        tolerance = np.where(np.isfinite(tolerance), tolerance, 0)
        self.differs &= ~((self._gaps(self.first, self.second) <= tolerance) & (tolerance > 0))

    def allow_last_digit(self) -> None:
        if self.is_float:
            self._allow(
                self._gaps(self.first, np.zeros(1)) * float(ml_dtypes.finfo(self._dtype).eps)
            )

    def allow_half_the_digits(self) -> None:
        """Excuse differences in the lower half of the digits, for rounding that no probe varies.

        A sum that cancels to nearly zero gets the tolerance of a typical element.
        """
        if self.is_float:
            sizes = self._gaps(self.first, np.zeros(1))
            typical = np.median(np.append(sizes[np.isfinite(sizes) & self.differs], 0))
            self._allow(np.maximum(sizes, typical) * float(ml_dtypes.finfo(self._dtype).eps) ** 0.5)

    def allow_noise(self, run: Changes, probe: Changes) -> None:
        """Excuse what rounding explains. `probe` repeats `run` with floats rounded at random."""
        self._allow(_NOISE_MARGIN * self._gaps(self._elements(run), self._elements(probe)))

    def allow_unwritten(self, fill: int) -> None:
        """Excuse the elements that both runs left unwritten, or only copied unwritten memory to.

        In the second run, each half word of unwritten memory held `fill` in place of the mark.
        """
        marks = np.concatenate([unwritten.marks_like(low, high - low) for low, high in self._parts])
        fills = np.where(marks == unwritten.MARK & 0xFF, fill & 0xFF, fill >> 8)
        first, second = self.first.view(np.uint8), self.second.view(np.uint8)
        # The mark alone proves nothing: it also survives an atomic maximum.
        is_copy = (first == marks) & ((second == fills) | (second == marks))
        self.differs &= ~is_copy.reshape(len(self.first), -1).all(1)

    def describe(self, of_first: str, of_second: str) -> str:
        at, array = int(self.differs.argmax()), self.buffer.array
        return (
            f"{self.buffer.name} differs in {self.differs.sum()} of "
            f"{array.nbytes // self._dtype.itemsize} elements, and {self._index(at)} is "
            f"{self.first[at]!s} {of_first} but {self.second[at]!s} {of_second}"
        )

    def _index(self, at: int) -> str:
        rest = at * self._dtype.itemsize
        for low, high in self._parts:
            if rest < high - low:
                return index_of(self.buffer, low + rest)
            rest -= high - low
        raise IndexError(at)


def index_of(buffer: Buffer, address: int) -> str:
    """Name the element at an address, as in "[3, 1]", or "byte 20" if none starts there."""
    array, rest = buffer.array, address - buffer.bounds[0]
    index = [0] * array.ndim
    for axis in sorted(range(array.ndim), key=lambda it: -abs(array.strides[it])):
        stride, last = array.strides[axis], array.shape[axis] - 1
        steps = min(rest // abs(stride), last) if stride else 0
        index[axis], rest = steps if stride >= 0 else last - steps, rest - steps * abs(stride)
    return f"byte {address - buffer.bounds[0]}" if rest else str(index)


def differences(buffers: Sequence[Buffer], first: Changes, second: Changes) -> Iterator[Difference]:
    """Yield a `Difference` for each of the user's arrays in which the two runs differ."""

    def result(run: Changes, other: Changes, page: Bounds) -> bytes:
        return run.after(page) if page in run.before else other.before[page]

    pages = sorted(first.before.keys() | second.before.keys())
    pages = [it for it in pages if result(first, second, it) != result(second, first, it)]
    for buffer in buffers:
        start, end = buffer.bounds
        own = [it for it in pages if it[0] < end and start < it[1]]
        if own and buffer.array.flags.writeable and buffer.name not in PLAN_BUFFERS:
            yield from filter(None, [Difference(buffer, own, first, second)])
