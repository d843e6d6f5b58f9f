"""The host's cost of one launch, beside Triton's for a kernel with the same arguments.

Needs an NVIDIA GPU, torch and Triton.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import clc_passes as clc

from .harness import timing

try:
    import torch
    import triton
    import triton.language as tl

    from clc_passes.triton import persistent
except ImportError as missing:
    sys.exit(f"error: this benchmark needs {missing.name}; install it")

_AXPY = Path(__file__).parents[1] / "kernels" / "axpy.mlir"
_ROUNDS = 101
_LAUNCHES = 200  # few enough to fit the driver's queue, so that the host never waits for the GPU


@triton.jit
def triton_axpy(a, xs, ys, size):  # type: ignore[no-untyped-def]
    places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    inside = places < size
    total = a * tl.load(xs + places, inside) + tl.load(ys + places, inside)
    tl.store(ys + places, total, inside)


def launch_triton(xs: Any, ys: Any, size: int) -> None:
    triton_axpy[((size + 1023) // 1024,)](0.5, xs, ys, size)


def compiled_us(kernel: Any) -> float:
    """What one more launch adds to a call of a compiled function."""

    def launching(count: int) -> Any:
        def launch(xs: Any, ys: Any, size: int) -> None:
            for _ in range(count):
                kernel[((size + 1023) // 1024,)](0.5, xs, ys, size)

        return torch.compile(launch, dynamic=False, fullgraph=True)

    us = host_us({"one": launching(1), "four": launching(4)}, lambda _: 4096)
    return (us["four"] - us["one"]) / 3


def launcher(target: str, strategy: str) -> Callable[[Any, Any, int], None]:
    kernel = clc.compile(_AXPY.read_text("utf-8"), target, strategy)

    def launch(xs: Any, ys: Any, size: int) -> None:
        kernel.launch(0.5, xs, ys, grid=((size + 1023) // 1024,))

    return launch


def host_us(launches: dict[str, Any], size_of: Callable[[int], int]) -> dict[str, float]:
    """`size_of` gives the tensors' size in the nth launch."""
    largest = size_of((_ROUNDS + 1) * _LAUNCHES)
    xs, ys = torch.rand(largest, device="cuda"), torch.rand(largest, device="cuda")
    times: dict[str, list[float]] = {name: [] for name in launches}
    for turn in range(_ROUNDS + 1):
        sizes = map(size_of, range(turn * _LAUNCHES, (turn + 1) * _LAUNCHES))
        calls = [(xs[:size], ys[:size], size) for size in sizes]
        for name, launch in launches.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for arguments in calls:
                launch(*arguments)
            times[name].append((time.perf_counter() - start) / _LAUNCHES * 1e6)
    return {name: statistics.median(us[1:]) for name, us in times.items()}


def main() -> None:
    target = timing.gpu_target()
    launches = {"Triton": launch_triton} | {it: launcher(target, it) for it in ("grid", "atomic")}
    rows = {"default stream": host_us(launches, lambda _: 4096)}
    with torch.cuda.stream(torch.cuda.Stream()):
        rows["another stream"] = host_us(launches, lambda _: 4096)
    rows["a new shape every time"] = host_us(launches, lambda launch: 4096 + 16 * launch)
    print(f"{timing.gpu_name()}, Triton {triton.__version__}, host microseconds for one launch")
    print(f"{'':24}", *(f"{name:>8}" for name in launches), " atomic / Triton")
    for label, us in rows.items():
        ratio = us["atomic"] / us["Triton"]
        print(f"{label:24}", *(f"{it:8.2f}" for it in us.values()), f"{ratio:16.2f}")
    plain, ours = compiled_us(triton_axpy), compiled_us(persistent(triton_axpy))
    print(f"under torch.compile: Inductor's launcher {plain:.2f}, @persistent {ours:.2f}")


if __name__ == "__main__":
    main()
