"""Times Triton kernels that have plans, with default options and with planning inside the time.

Needs an NVIDIA GPU with 8 GiB free, Triton and torch.
"""

import argparse
import multiprocessing
import random
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from .harness import timing
from .workloads.triton import planned

_LAUNCHES_TO_CHOOSE = 12
_TOLERANCE = 0.02


def log_normal(count: int, total: int, sigma: float = 1.0, seed: int = 0) -> list[int]:
    draw = random.Random(seed).lognormvariate
    shares = [draw(0, sigma) for _ in range(count)]
    return [max(int(total * it / sum(shares)), 1) for it in shares]


def up_to(count: int, longest: int) -> list[int]:
    return random.Random(0).sample(range(1, longest), count)


ROWS: dict[Callable[..., planned.Workload], dict[str, tuple[Any, ...]]] = {
    planned.causal_attention: {
        "one of 4K": ([4096],),
        "one of 8K": ([8192],),
        "6 ragged": (log_normal(6, 12288),),
        "24 ragged": (log_normal(24, 28672),),
    },
    planned.decode_attention: {
        "one of 128K": ([131072],),
        "one of 64K among 15 of up to 12K": ([*up_to(15, 12288), 65536],),
        "64 log-normal": (log_normal(64, 212992, 1.5),),
        "33 of 4K": ([4096] * 33,),
        "4 of 2K": ([2048] * 4,),
    },
    planned.dense_matmul: {
        " x ".join(map(str, shape)): shape
        for shape in (
            (1792, 2560, 8192), (2304, 2048, 8192), (256, 4096, 16384), (512, 512, 65536),
            (1024, 4608, 14336), (3072, 3072, 3072), (4096, 4096, 4096),
        )
    },
}  # fmt: skip


def measure(work: planned.Workload) -> dict[str, float]:
    forms = {("ours", 0): work.ours}
    forms |= {(name, at): it for name, own in work.peers.items() for at, it in enumerate(own)}
    for _ in range(_LAUNCHES_TO_CHOOSE):
        ours = work.ours()
        torch.cuda.synchronize()
    for launch in forms.values():
        if (result := launch()) is not None:
            torch.testing.assert_close(ours, result, rtol=_TOLERANCE, atol=_TOLERANCE)
    times = timing.median_us(forms)
    return {name: min(it for (own, _), it in times.items() if own == name) for name, _ in forms}


def compile_row(kind: int, row: int) -> None:
    """Fill Triton's cache."""
    make, rows = list(ROWS.items())[kind]
    work = make(*list(rows.values())[row])
    launches = [work.ours, *(it for own in work.peers.values() for it in own)]
    for launch in launches[row:] + launches[:row]:
        launch()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    timing.gpu_target()
    jobs = [(kind, row) for kind in range(len(ROWS)) for row in range(4)]
    with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_row, *zip(*jobs, strict=True)))
    print(f"{timing.gpu_name()}: times in us, and our speed beside the first peer")
    for make, rows in ROWS.items():
        speeds = []
        print(make.__name__)
        for name, arguments in rows.items():
            times = measure(make(*arguments))
            ours, peer, *_ = times.values()
            speeds.append(peer / ours)
            cells = "".join(f"{form:>12} {it:7.1f}" for form, it in times.items())
            print(f"  {name:36}{cells}{speeds[-1]:8.3f}", flush=True)
        print(f"  geometric mean {statistics.geometric_mean(speeds):.3f}")


if __name__ == "__main__":
    main()
