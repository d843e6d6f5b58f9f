"""What the loop costs beside Triton's `clc=True`: instructions, barriers and compile time.

Both compile one atomic add per tile for sm_100a. Needs Triton 3.9, and no GPU.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import clc_passes as clc

from .harness import sass

_RUNS = 31

_OURS = """
gpu.module @kernels {
  gpu.func @count(%hits: memref<?xi32>) kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : i32
    %thread = gpu.thread_id x
    %is_first = arith.cmpi eq, %thread, %zero : index
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      scf.if %is_first {
        %old = memref.atomic_rmw addi %one, %hits[%x] : (i32, memref<?xi32>) -> i32
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
"""


@triton.jit
def count(hits: tl.tensor) -> None:
    tl.atomic_add(hits + tl.program_id(0), 1, sem="relaxed")


def _ours(persistent: bool) -> bytes:
    return clc.compile(_OURS, "sm_100a", "clc" if persistent else "grid").cubin


def _tritons(persistent: bool) -> bytes:
    source = triton.compiler.ASTSource(count, {"hits": "*i32"})
    target = GPUTarget("cuda", 100, 32)
    return triton.compile(source, target=target, options={"clc": persistent}).asm["cubin"]


def _milliseconds(build: Callable[[bool], bytes]) -> float:
    start = time.perf_counter()
    build(True)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    compilers = {"clc-passes": _ours, f"Triton {triton.__version__}": _tritons}
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_ALWAYS_COMPILE="1")
        code = {
            name: [sass.instructions(build(persistent)) for persistent in (False, True)]
            for name, build in compilers.items()
        }
        rounds = [list(map(_milliseconds, compilers.values())) for _ in range(_RUNS)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]

    print(f"{'':14}{'instructions added':>20}{'block barriers':>16}{'compile, ms':>13}")
    for (name, (plain, persistent)), ms in zip(code.items(), times, strict=True):
        barriers = sum("BAR.SYNC" in it for it in persistent)
        print(f"{name:14}{len(persistent) - len(plain):20}{barriers:16}{ms:13.1f}")
    print(f"compile time ratio: {times[0] / times[1]:.2f}")
    print("Barriers are counted in the whole kernel, with those that run once at its start.")


if __name__ == "__main__":
    main()
