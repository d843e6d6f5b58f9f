"""Which bytes of shared memory a tensor core reads, given a matrix descriptor."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ..engine.rules import RuleError
from ..engine.shared import RANK_SHIFT, Cell, SharedMemory
from ..engine.sites import Site
from ..engine.threads import Thread
from ..models.tensor_maps import CHUNK, swizzled

DEPTH = 32
"""The bytes along K that one instruction takes from each row of a dense matrix."""
_SWIZZLES = {0: (16, 16), 1: (128, 32), 2: (128, 16), 4: (64, 16), 6: (32, 16)}
"""The swizzle's span and atom in bytes, by the descriptor's top three bits."""


class Matrix(NamedTuple):
    """An operand's rows `first` to `end` along M or N. If transposed, that axis is contiguous."""

    descriptor: int
    first: int
    end: int
    depth: int = DEPTH
    element_bits: int = 8
    is_transposed: bool = False


@functools.lru_cache(4096)
def chunks_of(matrix: Matrix) -> np.ndarray:
    """The offset of every 16 bytes, by row and then along K unless it is transposed."""
    start, leading, stride = ((matrix.descriptor >> it & 0x3FFF) * CHUNK for it in (0, 16, 32))
    span, atom = _SWIZZLES[matrix.descriptor >> 61]
    if matrix.is_transposed:
        bounds = (it * matrix.element_bits // 8 for it in (matrix.first, matrix.end))
        along = np.arange(next(bounds) // CHUNK * CHUNK, next(bounds), CHUNK)[:, None]
        k, group = np.arange(8 * matrix.depth // matrix.element_bits), 8 * CHUNK // atom
        if span == CHUNK:
            leading, stride = stride, leading
        offsets = along // span * leading + along % span + k // group * stride + k % group * span
    else:
        row, k = np.arange(matrix.first, matrix.end)[:, None], np.arange(0, matrix.depth, CHUNK)
        offsets = (
            row // 8 * stride + row % 8 * span + (k // CHUNK * leading if span == CHUNK else k)
        )
    return swizzled(start + offsets, span, atom)


def places_of(matrix: Matrix, width: int) -> np.ndarray:
    """The distance in bits of each element of `width` bits, by row and K."""
    chunks = 8 * chunks_of(matrix)
    # Values of 4 and 6 bits that take a byte each are packed at the start of their 16 bytes.
    count = CHUNK * 8 // matrix.element_bits
    if matrix.is_transposed:
        row = np.arange(matrix.first, matrix.end)
        return np.asarray(
            chunks[row // count - matrix.first // count] + row[:, None] % count * width
        )
    return np.asarray(chunks[:, :, None] + np.arange(count) * width).reshape(len(chunks), -1)


@functools.lru_cache(4096)
def _footprint(matrix: Matrix) -> tuple[frozenset[int], list[tuple[int, int]]]:
    """The chunks, and the start and size of each run of 128-byte lines that holds them."""
    chunks = np.unique(chunks_of(matrix))
    gaps = np.flatnonzero(np.diff(chunks >> 7) > 1) + 1
    runs = [(int(it[0]), int(it[-1] - it[0]) + CHUNK) for it in np.split(chunks, gaps)]
    return frozenset(chunks.tolist()), runs


class Footprints(dict[tuple[Matrix, int], tuple[int, list[Cell]]]):
    """Caches the cells of each matrix in each block. An entry is valid until a cell is split."""


def cells_of(thread: Thread, site: Site, matrix: Matrix, rank: int) -> list[Cell]:
    """The cells of shared memory that a matrix occupies.

    A buffer that one copy has filled stays one cell, however little of each line is read. In a
    cluster that is not watched, this checks only the bounds and returns no cells.
    """
    memory, known = thread.cluster.parts[SharedMemory], thread.cluster.parts[Footprints]
    count, cells = known.get((matrix, rank), (-1, []))
    if count == len(memory.cells) * thread.cluster.is_watched:
        return cells
    if matrix.descriptor >> 61 not in _SWIZZLES:
        message = f"in {thread} is given the descriptor {matrix.descriptor:#x}, whose swizzle"
        raise RuleError("not-modelled", site, f"{message} is not modelled")
    (chunks, runs), base, cells = _footprint(matrix), rank << RANK_SHIFT, []
    for start, size in runs:
        memory.check_within(thread, site, base + start, size)
        if not thread.cluster.is_watched:
            continue
        # Bytes whose writes were not recorded may hold any number of buffers.
        for cell in memory.overlapping(base + start, size):
            if cell.size > CHUNK and not (cell.incoming or cell.writes):
                low, high = (
                    max(cell.address - base, start),
                    min(cell.address - base + cell.size, start + size),
                )
                for offset in chunks.intersection(range(low & -CHUNK, high, CHUNK)):
                    memory.find(thread, site, base + offset, CHUNK, 1)
        for cell in memory.overlapping(base + start, size):
            offset = cell.address - base
            if offset in chunks or not chunks.isdisjoint(
                range(offset & -CHUNK, offset + cell.size, CHUNK)
            ):
                cells.append(cell)
    known[matrix, rank] = len(memory.cells) * thread.cluster.is_watched, cells
    return cells
