"""Times uncached compiles of `persistent` Triton kernels against plain ones. Needs no GPU."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import triton

from .workloads.triton.compiles import KERNELS, compilers

_RUNS = 11


def _milliseconds(compile_once: Callable[[], Any]) -> float:
    start = time.perf_counter()
    compile_once()
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    print(f"Triton {triton.__version__}; median of {_RUNS}, after a first compile in the process")
    print(f"{'':14}{'target':>8}{'plain, ms':>11}{'ours, ms':>10}{'ratio':>7}")
    for sm in (90, 100):
        for name in KERNELS:
            both = compilers(name, sm)
            runs = [[_milliseconds(it) for it in both] for _ in range(1 + _RUNS)]
            plain, ours = map(statistics.median, zip(*runs[1:], strict=True))
            # Round by round, since the host's speed drifts.
            ratio = statistics.median(second / first for first, second in runs[1:])
            print(f"{name:14}{f'sm_{sm}':>8}{plain:11.0f}{ours:10.0f}{ratio:7.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_ALWAYS_COMPILE="1")
        main()
