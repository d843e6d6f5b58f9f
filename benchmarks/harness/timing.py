"""What the benchmarks share: timing by CUDA events, and a rival kernel that holds SMs."""

import functools
import statistics
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cuda.bindings import driver as cuda

import clc_passes as clc
from clc_passes.runtime import present_target
from clc_passes.runtime.device import DEFAULT_STREAM, check, current_device

Name = TypeVar("Name")

_WARM_UP_RUNS = 3
# Long enough for Python to queue a launch behind it, so that no host time is measured.
_HEAD_START_US = 300
_HELD_US = 3000

_WAIT = """
gpu.module @rival {
  gpu.func @wait(%nanoseconds: i64) kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %start = nvvm.read.ptx.sreg.globaltimer : i64
    %end = arith.addi %start, %nanoseconds : i64
    %nap = arith.constant 1000 : i32
    scf.while : () -> () {
      %now = nvvm.read.ptx.sreg.globaltimer : i64
      %early = arith.cmpi slt, %now, %end : i64
      scf.condition(%early)
    } do {
      nvvm.nanosleep %nap
      scf.yield
    }
    gpu.return
  }
}
"""


def gpu_target() -> str:
    """The target of the GPU, which this thread then uses. Exits if there is none."""
    target = present_target()
    if target is None:
        sys.exit("error: this benchmark needs an NVIDIA GPU, and found none")
    check(cuda.cuCtxSetCurrent(current_device().context))
    return target.name


def gpu_name() -> str:
    return current_device().name


def new_stream() -> int:
    """A stream that does not wait for the default one."""
    gpu_target()
    return int(check(cuda.cuStreamCreate(int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))))


def synchronize() -> None:
    check(cuda.cuCtxSynchronize(), "finish the GPU's kernels")


@functools.cache
def _wait_kernel() -> Any:
    return clc.compile(_WAIT, target=gpu_target())


@functools.cache
def _rival_stream() -> int:
    return new_stream()


def delay(stream: int, microseconds: int) -> None:
    """Makes what is queued next on the stream wait, so that it can all start together."""
    _wait_kernel().launch(microseconds * 1000, grid=1, stream=stream)


def hold_sms(count: int, microseconds: int) -> None:
    """Takes nearly all the shared memory of `count` SMs for a while, on a stream of its own."""
    shared_bytes = current_device().shared_memory_bytes
    _wait_kernel().launch(
        microseconds * 1000, grid=count, stream=_rival_stream(), dynamic_shared_memory=shared_bytes
    )


def median_us(
    launches: Mapping[Name, Callable[[], object]],
    stream: int = DEFAULT_STREAM,
    runs: int = 21,
    held_sms: int = 0,
) -> dict[Name, float]:
    """The GPU time of each function, which must queue its work on `stream`.

    The functions take turns, so that a drift in the clocks reaches them all alike.
    """
    gpu_target()
    start, end = (check(cuda.cuEventCreate(0)) for _ in range(2))
    times: dict[Name, list[float]] = {name: [] for name in launches}
    for _ in range(_WARM_UP_RUNS + runs):
        for name, launch in launches.items():
            if held_sms:
                hold_sms(held_sms, _HELD_US)
            delay(stream, _HEAD_START_US)
            check(cuda.cuEventRecord(start, stream))
            launch()
            check(cuda.cuEventRecord(end, stream))
            synchronize()
            times[name].append(1000 * check(cuda.cuEventElapsedTime(start, end)))
    for event in (start, end):
        cuda.cuEventDestroy(event)
    return {name: statistics.median(us[_WARM_UP_RUNS:]) for name, us in times.items()}
