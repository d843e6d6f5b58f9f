"""Random inputs for each example kernel, and its result as NumPy computes it in float64."""

import numpy as np
from numpy.random import Generator

from .example import Problem


def _normal(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _unwritten(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, np.float32)


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def _ragged_offsets(rng: Generator, segments: int, median: int) -> np.ndarray:
    """Log-normal lengths. One segment in ten is empty, but never the first."""
    lengths = np.ceil(median * rng.lognormal(0, 1.5, segments).clip(max=50))
    lengths[1:] *= rng.random(segments)[1:] > 0.1
    return _offsets(lengths)


def _segment_of(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _segment_sums(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(offsets) - 1, *values.shape[1:]))
    np.add.at(sums, _segment_of(offsets), values.astype(np.float64))
    return sums


def axpy(rng: Generator, tiles: int) -> Problem:
    size = max(tiles * 1024 - 5, 0)  # The last tile ends inside a vector.
    x, y = _normal(rng, size), _normal(rng, size)
    return Problem([0.75, x, y], {2: 0.75 * x.astype(np.float64) + y})


def segment_sum(rng: Generator, tiles: int) -> Problem:
    offsets = _ragged_offsets(rng, tiles, median=200)
    values = _normal(rng, offsets[-1])
    return Problem([offsets, values, _unwritten(tiles)], {2: _segment_sums(offsets, values)})


def segment_lookup(rng: Generator, tiles: int) -> Problem:
    offsets, table = _ragged_offsets(rng, tiles, median=200), _normal(rng, 8192)
    keys = rng.integers(0, len(table), offsets[-1], np.int32)
    sums = _segment_sums(offsets, table[keys])
    return Problem([offsets, keys, table, _unwritten(tiles)], {3: sums})


def spmv(rng: Generator, tiles: int) -> Problem:
    rows, width = max(tiles * 4 - 1, 0), 4096  # The last tile lacks a row.
    offsets = _offsets((rng.zipf(1.6, rows) - 1).clip(max=width))
    columns = rng.integers(0, width, offsets[-1], np.int32)
    values, x = _normal(rng, offsets[-1]), _normal(rng, width)
    y = _segment_sums(offsets, values.astype(np.float64) * x[columns])
    return Problem([offsets, columns, values, x, _unwritten(rows)], {4: y})


def histogram(rng: Generator, tiles: int) -> Problem:
    keys = (rng.geometric(0.01, max(tiles * 2048 - 5, 0)) % 256).astype(np.uint8)
    return Problem([keys, np.zeros(256, np.int32)], {1: np.bincount(keys, minlength=256)})


def softmax(rng: Generator, tiles: int) -> Problem:
    offsets = _ragged_offsets(rng, tiles, median=100)
    logits = 4 * _normal(rng, offsets[-1]) + 100  # exp(100) overflows an f32.
    weights = np.exp(logits.astype(np.float64))
    expected = weights / _segment_sums(offsets, weights)[_segment_of(offsets)]
    return Problem([offsets, logits, _unwritten(len(logits))], {2: expected}, tolerance=1e-5)


def cluster_norm(rng: Generator, tiles: int) -> Problem:
    offsets = _ragged_offsets(rng, tiles, median=400)
    x = _normal(rng, offsets[-1])
    norms = np.sqrt(_segment_sums(offsets, x.astype(np.float64) ** 2))
    expected = x / norms[_segment_of(offsets)]
    return Problem([offsets, x, _unwritten(len(x))], {2: expected}, tolerance=1e-5)


def embedding_bag(rng: Generator, tiles: int) -> Problem:
    offsets, table = _ragged_offsets(rng, tiles, median=3), _normal(rng, 100, 256)
    keys = rng.integers(0, len(table), offsets[-1], np.int32)
    sums = _segment_sums(offsets, table[keys])
    return Problem([offsets, keys, table, _unwritten(tiles, 256)], {3: sums})


def scatter_add(rng: Generator, tiles: int) -> Problem:
    """An f16 problem, in two passes for an even number of tiles. Half the indices name row 1."""
    passes, batch, packs, rows = 2 - tiles % 2, 16, 3, 50 + tiles
    count = max(tiles // passes * batch - 5, 0)  # The last batch is short.
    index = np.where(rng.random(count) < 0.5, 1, rng.integers(0, rows, count))
    # Sums of these are exact in f16, in any order.
    out, source = (rng.integers(-1, 2, (it, packs * 8)).astype(np.float16) for it in (rows, count))
    expected = out.astype(np.float64)
    np.add.at(expected, index, source)
    sizes = [rows, packs, packs, packs, packs, batch, passes]
    return Problem([out, index, source, np.zeros(1, np.int64), *sizes], {0: expected})
