"""The benchmark's rows: a kernel of this folder, its arguments and its tile count."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import clc_passes as clc
from clc_passes.runtime import DeviceArray

from .handwritten import fill

_GIB_OF_WORDS = 2**28
_LIGHT_TILES = 2**20
_SEGMENTS = 16384
_TABLE_ENTRIES = 24576
_FMA_TILES = 8448
_HEAVY_TILES = 4224
_SCATTERING = 2654435761


@dataclass(frozen=True)
class Workload:
    label: str
    kernel: str
    tiles: int
    arguments: tuple[Any, ...]
    """The last one is the output."""
    held_sms: int = 0

    def compile(self, target: str, strategy: str) -> Any:
        path = Path(__file__).with_name(f"{self.kernel}.mlir")
        return clc.compile(path.read_text("utf-8"), target, strategy, filename=str(path))

    def bind(self, launch: Callable[..., None], stream: int) -> Callable[[], None]:
        return functools.partial(launch, *self.arguments, grid=self.tiles, stream=stream)


def _log_normal(sigma: float) -> np.ndarray:
    """Capped at 16 times the mean."""
    weights = np.random.default_rng(1).lognormal(0, sigma, _SEGMENTS)
    return weights.clip(max=16 * np.exp(sigma**2 / 2))


def _segment_offsets(weights: np.ndarray) -> DeviceArray:
    """Of segments whose lengths follow `weights`, and that cover 1 GiB of 16-byte vectors."""
    lengths = (weights / weights.sum() * (_GIB_OF_WORDS // 4)).astype(np.int32)
    return DeviceArray(np.concatenate([[0], lengths.cumsum()]).astype(np.int32))


def workloads(target: str) -> list[Workload]:
    def random(count: int, dtype: type = np.float32) -> DeviceArray:
        words = DeviceArray(np.empty(count, dtype))
        fill(words, target)
        return words

    x, y, keys = random(_GIB_OF_WORDS), random(_GIB_OF_WORDS), random(_GIB_OF_WORDS, np.int32)
    table, marks = random(_TABLE_ENTRIES), random(_LIGHT_TILES, np.int32)
    sums, results = random(_SEGMENTS * 8), random(_FMA_TILES * 256)
    rows = [
        Workload("2^20 empty tiles", "empty", _LIGHT_TILES, (marks,)),
        Workload("axpy, 1,024 a tile", "axpy_1024", _GIB_OF_WORDS // 1024, (x, y)),
        Workload("axpy, 4,096 a tile", "axpy_4096", _GIB_OF_WORDS // 4096, (x, y)),
    ]
    for sigma in (1.0, 1.5):
        label, offsets = f"ragged sums, sigma {sigma}", _segment_offsets(_log_normal(sigma))
        rows += [
            Workload(label, "ragged", _SEGMENTS, (offsets, keys, sums)),
            Workload(f"{label}, table", "ragged_table", _SEGMENTS, (offsets, keys, table, sums)),
        ]
    ramp = np.arange(_SEGMENTS)
    for label, weights in (("ramp up", ramp), ("ramp down", ramp[::-1])):
        rows.append(Workload(label, "ragged", _SEGMENTS, (_segment_offsets(weights), keys, sums)))

    def mixed(label: str, *pattern: int, tiles: int = _LIGHT_TILES) -> Workload:
        return Workload(label, "mixed", tiles, (*pattern, marks, y))

    return [
        *rows,
        Workload("FMA tiles", "fma", _FMA_TILES, (results,)),
        Workload("FMA tiles, 16 SMs held", "fma", _FMA_TILES, (results,), held_sms=16),
        mixed("heavy tiles after light", 1, _LIGHT_TILES - _HEAVY_TILES, -1, _HEAVY_TILES),
        mixed("heavy tiles amid light", 1, _LIGHT_TILES // 2, -1, _HEAVY_TILES),
        mixed("four bands of heavy tiles", 1, 100_000, 2**18 - 1, _HEAVY_TILES // 4),
        mixed("every eighth tile heavy", 1, 0, 7, 1, tiles=8 * _FMA_TILES),
        mixed("rare heavy tiles", _SCATTERING, 0, -1, 2**32 // 512),
    ]
