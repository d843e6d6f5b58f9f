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


def _segment_offsets(sigma: float) -> DeviceArray:
    """Log-normal lengths, capped at 16 times their mean, that cover 1 GiB of 16-byte vectors."""
    weights = np.random.default_rng(1).lognormal(0, sigma, _SEGMENTS)
    weights = weights.clip(max=16 * np.exp(sigma**2 / 2))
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
        label, offsets = f"ragged sums, sigma {sigma}", _segment_offsets(sigma)
        rows += [
            Workload(label, "ragged", _SEGMENTS, (offsets, keys, sums)),
            Workload(f"{label}, table", "ragged_table", _SEGMENTS, (offsets, keys, table, sums)),
        ]
    heavy_last = (_LIGHT_TILES - _HEAVY_TILES, _HEAVY_TILES, marks, results)
    heavy_amid = (_LIGHT_TILES // 2, _HEAVY_TILES, marks, results)
    return [
        *rows,
        Workload("FMA tiles", "fma", _FMA_TILES, (results,)),
        Workload("FMA tiles, 16 SMs held", "fma", _FMA_TILES, (results,), held_sms=16),
        Workload("heavy tiles after light", "mixed", _LIGHT_TILES, heavy_last),
        Workload("heavy tiles amid light", "mixed", _LIGHT_TILES, heavy_amid),
    ]
