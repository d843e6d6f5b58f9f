"""Draws ragged sums from the GPU: `static` beside `auto`, and a plain grid beside a plan."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import clc_passes as clc
from benchmarks.harness import timing
from clc_passes.runtime import DeviceArray
from clc_passes.timeline import Timeline, picture, record

_ROOT = Path(__file__).parents[1]
_ELEMENTS = 2**27
_RUNS = 5


def ragged_sums(segments: int, cap: float) -> list[DeviceArray]:
    """Log-normal lengths, of at most `cap` times their mean."""
    weights = np.random.default_rng(1).lognormal(0, 1, segments).clip(max=cap * np.exp(0.5))
    lengths = (weights / weights.sum() * _ELEMENTS).astype(np.int32)
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    values = np.random.default_rng(2).random(offsets[-1], np.float32)
    return [DeviceArray(it) for it in (offsets, values, np.zeros(segments, np.float32))]


def median_run(title: str, name: str, strategy: str, arguments: list[DeviceArray]) -> Timeline:
    text = (_ROOT / "kernels" / f"{name}.mlir").read_text("utf-8")
    target, (grid,) = timing.gpu_target(), arguments[-1].shape
    plain, timed = (clc.compile(text, target, strategy, instrument=it) for it in (False, True))
    runs = [record(timed, *arguments, grid=grid) for _ in range(_RUNS)]
    timeline = sorted(runs, key=lambda it: it.span)[_RUNS // 2]
    (bare,) = timing.median_us({title: lambda: plain.launch(*arguments, grid=grid)}).values()
    print(f"{timeline}; {bare:.1f} us without instrumentation")
    return replace(timeline, title=f"{title}, {timing.gpu_name()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", type=Path, default=_ROOT / "docs" / "images", help="a folder")
    folder = parser.parse_args().o
    timing.gpu_target()
    many, few = ragged_sums(16384, cap=8), ragged_sums(2048, cap=32)
    pictures = {
        "timeline.svg": [median_run(it, "segment_sum", it, many) for it in ("static", "auto")],
        "plan.svg": [
            median_run("a plain grid", "segment_sum", "grid", few),
            median_run("with a plan", "segment_sum_split", "grid", few),
        ],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, timelines in pictures.items():
        (folder / name).write_text(picture(timelines), encoding="utf-8")


if __name__ == "__main__":
    main()
