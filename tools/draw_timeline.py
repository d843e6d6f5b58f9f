"""Draws `static` beside `auto` on ragged sums, from the GPU: docs/images/timeline.svg."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import clc_passes as clc
from benchmarks.harness import timing
from clc_passes.runtime import DeviceArray
from clc_passes.timeline import Timeline, picture, record

_ROOT = Path(__file__).parents[1]
_SEGMENTS = 16384
_MEAN_LENGTH = 8192
_RUNS = 5


def ragged_offsets() -> np.ndarray:
    """Log-normal lengths, capped at 8 times their mean."""
    weights = np.random.default_rng(1).lognormal(0, 1, _SEGMENTS).clip(max=8 * np.exp(0.5))
    lengths = (weights / weights.mean() * _MEAN_LENGTH).astype(np.int32)
    return np.append(0, lengths.cumsum()).astype(np.int32)


def median_run(strategy: str, arguments: list[DeviceArray]) -> Timeline:
    text = (_ROOT / "kernels" / "segment_sum.mlir").read_text("utf-8")
    target = timing.gpu_target()
    plain, timed = (clc.compile(text, target, strategy, instrument=it) for it in (False, True))
    runs = [record(timed, *arguments, grid=_SEGMENTS) for _ in range(_RUNS)]
    timeline = sorted(runs, key=lambda it: it.span)[_RUNS // 2]
    (bare,) = timing.median_us(
        {strategy: lambda: plain.launch(*arguments, grid=_SEGMENTS)}
    ).values()
    print(f"{timeline}; {bare:.1f} us without instrumentation")
    name = strategy if strategy == plain.strategy else f"{strategy} ({plain.strategy})"
    return replace(timeline, title=f"{name}, {timing.gpu_name()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", type=Path, default=_ROOT / "docs" / "images" / "timeline.svg")
    path = parser.parse_args().o
    timing.gpu_target()
    offsets = ragged_offsets()
    values = np.random.default_rng(2).random(offsets[-1], np.float32)
    arguments = [DeviceArray(it) for it in (offsets, values, np.zeros(_SEGMENTS, np.float32))]
    timelines = [median_run(strategy, arguments) for strategy in ("static", "auto")]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(picture(timelines), encoding="utf-8")


if __name__ == "__main__":
    main()
