"""How the compiler scales with its input, how fast it starts, and whether it leaks. No GPU."""

import gc
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import clc_passes as clc

_COMPILES = 1000
_ROUNDS = 5
_MIB = 2**20


def _module(kernels: int, ops: int) -> str:
    """Each kernel's body is a chain of about `ops` ops that no optimiser can shorten."""
    steps = ops // 2
    chain = "\n".join(
        f"%a{i} = arith.mulf %v{i}, %v{i} : f32\n%v{i + 1} = arith.addf %a{i}, %v0 : f32"
        for i in range(steps)
    )
    functions = "".join(
        f"""gpu.func @k{index}(%data: memref<?xf32>) kernel {{
          "clc.persistent_loop"() ({{
          ^bb0(%x: index, %y: index, %z: index):
            %v0 = memref.load %data[%x] : memref<?xf32>
            {chain}
            memref.store %v{steps}, %data[%x] : memref<?xf32>
            "clc.yield"() : () -> ()
          }}) : () -> ()
          gpu.return
        }}
        """
        for index in range(kernels)
    )
    return f"gpu.module @kernels {{\n{functions}}}"


def _compile(kernels: int, ops: int) -> None:
    clc.compile(_module(kernels, ops), "sm_100a", kernel="k0")


def _processes() -> list[Path]:
    """This process and its living helpers."""
    own = Path(f"/proc/{os.getpid()}")
    helpers = (own / "task" / own.name / "children").read_text().split()
    return [own, *(Path("/proc", pid) for pid in helpers)]


def _memory(field: str) -> int:
    lines = [line for it in _processes() for line in (it / "status").read_text().splitlines()]
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(field))


def _peak_memory(size: tuple[int, int]) -> int:
    """Of a fresh process that compiles this much, with its helper and ptxas."""
    _compile(*size)
    ptxas = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return _memory("VmHWM") + ptxas


def _seconds(size: tuple[int, int], times: int) -> float:
    start = time.perf_counter()
    for _ in range(times):
        _compile(*size)
    return (time.perf_counter() - start) / times


def _growth(what: str, small: tuple[int, int], large: tuple[int, int]) -> None:
    """The sizes take turns of about equal length, so that a drift in speed reaches both alike."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        memory_1, memory_10 = fresh.map(_peak_memory, (small, large))
    _compile(1, 2)
    rounds = [(_seconds(small, times=10), _seconds(large, times=1)) for _ in range(_ROUNDS)]
    time_1, time_10 = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{what}: {time_10 / time_1:.1f} times the time ({time_1:.2f} s to {time_10:.2f} s), "
        f"{memory_10 / memory_1:.1f} times the peak memory ({memory_10 // _MIB} MiB)"
    )


def _help_seconds() -> float:
    start = time.perf_counter()
    subprocess.check_output([Path(sys.executable).with_name("clc-opt"), "--help"])
    return time.perf_counter() - start


def _held() -> tuple[int, int]:
    gc.collect()
    return _memory("VmRSS"), sum(len(list((it / "fd").iterdir())) for it in _processes())


def _leaks() -> None:
    """The first round only lets the allocators and caches settle."""
    marks = []
    for _round in range(2):
        for _ in range(_COMPILES):
            _compile(1, 10)
        marks.append(_held())
    memory, files = (after - before for before, after in zip(*marks, strict=True))
    print(f"{_COMPILES} compiles: {memory / _MIB:+.1f} MiB resident, {files:+} open files")


def main() -> None:
    _leaks()
    _growth("20 to 200 kernels", (20, 20), (200, 20))
    _growth("2,000 to 20,000 ops in a body", (1, 2000), (1, 20_000))
    print(f"clc-opt --help: {statistics.median(_help_seconds() for _ in range(11)):.2f} s")


if __name__ == "__main__":
    main()
