"""The simulator's time on axpy over 2^20 elements, and how its memory grows. Needs no GPU."""

import time
import tracemalloc
from typing import Any

import numpy as np

import clc_passes as clc
from kernels import EXAMPLES

_ELEMENTS = 2**20
_STRATEGIES = ("clc", "atomic", "static", "grid")

# The simulator's worst case: every thread takes part in the protocol for a single element.
_SCALAR_AXPY = """
gpu.module @kernels {
  gpu.func @axpy(%a: f32, %xs: memref<?xf32>, %ys: memref<?xf32>) kernel
      attributes {known_block_size = array<i32: 256, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %i = gpu.global_id x
      %x1 = memref.load %xs[%i] : memref<?xf32>
      %y1 = memref.load %ys[%i] : memref<?xf32>
      %sum = math.fma %a, %x1, %y1 : f32
      memref.store %sum, %ys[%i] : memref<?xf32>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
"""


def _seconds(kernel: Any, tile: int) -> float:
    """CPU time, the compilation for the host included."""
    xs, ys = np.arange(_ELEMENTS, dtype=np.float32), np.ones(_ELEMENTS, np.float32)
    start = time.process_time()
    kernel.simulate(2.0, xs, ys, grid=_ELEMENTS // tile)
    seconds = time.process_time() - start
    np.testing.assert_array_equal(ys, 2 * xs + 1)
    return seconds


def _peak_mib(kernel: Any, tiles: int, workers: int) -> float:
    """What a run allocates at most, beside its arguments. Early failures keep workers changing."""
    xs, ys = np.ones((2, tiles * 1024), np.float32)
    tracemalloc.start()
    kernel.simulate(2.0, xs, ys, grid=tiles, workers=workers, early_failure_rate=0.05)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def main() -> None:
    print(f"axpy on {_ELEMENTS} elements, 4 workers of 256 threads, seconds of CPU")
    print("| elements per thread |", " | ".join(_STRATEGIES), "|")
    for per_thread, build in (
        (4, lambda strategy: EXAMPLES["axpy"].compile("sm_100a", strategy)),
        (1, lambda strategy: clc.compile(_SCALAR_AXPY, "sm_100a", strategy)),
    ):
        times = [_seconds(build(strategy), 256 * per_thread) for strategy in _STRATEGIES]
        print(f"| {per_thread} |", " | ".join(f"{it:.1f}" for it in times), "|", flush=True)

    kernel = EXAMPLES["axpy"].compile("sm_100a", "clc")
    _peak_mib(kernel, 1, 1)
    print("\n| tiles | workers | peak MiB |")
    for tiles, workers in ((64, 4), (1024, 4), (64, 16)):
        print(f"| {tiles} | {workers} | {_peak_mib(kernel, tiles, workers):.1f} |", flush=True)


if __name__ == "__main__":
    main()
