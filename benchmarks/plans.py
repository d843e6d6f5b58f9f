"""Times Triton kernels that have plans, with default options and with planning inside the time.

Needs an NVIDIA GPU with 8 GiB free, Triton and torch.
"""

import argparse
import multiprocessing
import random
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeAlias

import torch
from torch.profiler import ProfilerActivity, profile

from .harness import timing
from .workloads.shapes import LATER_SHAPES, UNEVEN_SHAPES
from .workloads.triton import planned

_LAUNCHES_TO_CHOOSE = 12
_TOLERANCE = 0.02
_PLANNED_TILES = (105, 1049, 10486, 104858, 2**20)
_PROFILED_LAUNCHES = 11


def log_normal(count: int, total: int, sigma: float = 1.0, seed: int = 0) -> list[int]:
    draw = random.Random(seed).lognormvariate
    shares = [draw(0, sigma) for _ in range(count)]
    whole = sum(shares)
    return [max(int(total * it / whole), 1) for it in shares]


def up_to(count: int, longest: int) -> list[int]:
    return random.Random(0).sample(range(1, longest), count)


Rows: TypeAlias = dict[str, tuple[Any, ...]]


def _shapes(shapes: Sequence[tuple[int, ...]]) -> Rows:
    return {" x ".join(map(str, shape)): shape for shape in shapes}


# For each workload: the rows that the plans were tuned on, and those added afterwards.
ROWS: dict[Callable[..., planned.Workload], tuple[Rows, Rows]] = {
    planned.causal_attention: (
        {
            "one of 4K": ([4096],),
            "one of 8K": ([8192],),
            "6 ragged": (log_normal(6, 12288),),
            "24 ragged": (log_normal(24, 28672),),
        },
        {
            "one of 6K": ([6144],),
            "one of 16K, 4 heads": ([16384], 4),
            "3 of 3K": ([3072] * 3,),
            "4 ragged": (log_normal(4, 16384, seed=1),),
        },
    ),
    planned.decode_attention: (
        {
            "one of 128K": ([131072],),
            "one of 64K among 15 of up to 12K": ([*up_to(15, 12288), 65536],),
            "64 log-normal": (log_normal(64, 212992, 1.5),),
            "33 of 4K": ([4096] * 33,),
            "4 of 2K": ([2048] * 4,),
        },
        {
            "3 of 70K": ([71680] * 3,),
            "one of 100K among 40 of up to 4K": ([102400, *up_to(40, 4096)],),
            "128 log-normal": (log_normal(128, 327680, 1.2, seed=1),),
            "96 of 2K": ([2048] * 96,),
            "one of 16K": ([16384],),
        },
    ),
    planned.dense_matmul: (_shapes(UNEVEN_SHAPES), _shapes(LATER_SHAPES)),
}
_WHOLE_WAVES = {"4096 x 4096 x 4096": (4096,) * 3}


def measure(work: planned.Workload) -> dict[str, float]:
    forms = {("ours", 0): work.ours}
    forms |= {(name, at): it for name, own in work.peers.items() for at, it in enumerate(own)}
    timing.median_us({"ours": work.ours}, runs=_LAUNCHES_TO_CHOOSE)
    ours = work.ours()
    for launch in forms.values():
        if (result := launch()) is not None:
            torch.testing.assert_close(ours, result, rtol=_TOLERANCE, atol=_TOLERANCE)
    times = timing.median_us(forms)
    return {name: min(it for (own, _), it in times.items() if own == name) for name, _ in forms}


def compile_row(kind: int, row: int) -> None:
    """Fill Triton's cache."""
    make, (rows, _) = list(ROWS.items())[kind]
    work = make(*list(rows.values())[row])
    launches = [work.ours, *(it for own in work.peers.values() for it in own)]
    for launch in launches[row:] + launches[:row]:
        launch()


def report(make: Callable[..., planned.Workload], title: str, rows: Rows) -> None:
    speeds = []
    print(f"{make.__name__}, {title}")
    for name, arguments in rows.items():
        times = measure(make(*arguments))
        ours, peer, *_ = times.values()
        speeds.append(peer / ours)
        cells = "".join(f"{form:>12} {it:7.1f}" for form, it in times.items())
        print(f"  {name:36}{cells}{speeds[-1]:8.3f}", flush=True)
    print(f"  geometric mean {statistics.geometric_mean(speeds):.3f}")


def report_planner() -> None:
    print("the planner alone, on log-normal lengths")
    for tiles in _PLANNED_TILES:
        launch = planned.ragged_counts(log_normal(tiles, 8 * tiles))
        launch()
        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as run:
            for _ in range(_PROFILED_LAUNCHES):
                launch()
            torch.cuda.synchronize()
        (planner,) = (it for it in run.key_averages() if "planner" in it.key)
        print(f"  {tiles:9,} tiles {planner.device_time:9.1f}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    timing.gpu_target()
    jobs = [(kind, row) for kind in range(len(ROWS)) for row in range(2)]
    with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_row, *zip(*jobs, strict=True)))
    print(f"{timing.gpu_name()}: times in us, and our speed beside the first peer")
    for make, (tuned_on, added) in ROWS.items():
        report(make, "tuned on", tuned_on)
        report(make, "added afterwards", added)
    report(planned.dense_matmul, "whole waves", _WHOLE_WAVES)
    report_planner()


if __name__ == "__main__":
    main()
