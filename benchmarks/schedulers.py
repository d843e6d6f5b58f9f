"""Times each workload in MLIR under every strategy, and in CUDA under five hand-written schedulers.

Needs an NVIDIA GPU with 4 GiB free, and a C++ compiler for nvcc.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import clc_passes as clc
from clc_passes.conversion.schedulers import batching
from clc_passes.hardware.targets import find_target

from .harness import chart, timing
from .workloads.schedulers import handwritten
from .workloads.schedulers.rows import Workload, workloads

_OF_BEST = 0.95
_OVER_STATIC = ("ragged sums, sigma 1.5", 1.5)
_CAPS = (16, 32, 64, 128, 256)


def launchers(workload: Workload, target: str) -> dict[tuple[str, str], Callable[..., None]]:
    # Where `auto` is `clc`, `atomic` gets a column of its own.
    strategies = ["grid", "static", *(["atomic"] if find_target(target).has_clc else []), "auto"]
    kernels = {strategy: workload.compile(target, strategy) for strategy in strategies}
    found = {
        ("cuda", scheduler): handwritten.twin_of(kernels["grid"].signature, scheduler, target)
        for scheduler in handwritten.SCHEDULERS
    }
    return found | {("mlir", strategy): kernel.launch for strategy, kernel in kernels.items()}


def check_agreement(workload: Workload, launches: dict[Any, Any], target: str) -> None:
    """Every kernel must write the same bits, or its time would mean nothing."""
    output, checksums = workload.arguments[-1], {}
    for name, launch in launches.items():
        handwritten.fill(output, target)
        timing.synchronize()
        launch()
        timing.synchronize()
        checksums[name] = handwritten.checksum(output, target)
    if wrong := [name for name, found in checksums.items() if found != checksums["cuda", "grid"]]:
        sys.exit(f"error: {workload.label}: {wrong} differ from the ordinary CUDA kernel")


def measure(workload: Workload, target: str, stream: int, runs: int) -> dict[str, Any]:
    launches = {name: workload.bind(it, stream) for name, it in launchers(workload, target).items()}
    check_agreement(workload, launches, target)
    row: dict[str, Any] = {"workload": workload.label, "cuda_us": {}, "mlir_us": {}}
    for (side, name), us in timing.median_us(launches, stream, runs, workload.held_sms).items():
        row[f"{side}_us"][name] = round(us, 1)
    row["auto_of_best"] = round(min(row["cuda_us"].values()) / row["mlir_us"]["auto"], 3)
    row["auto_over_static"] = round(row["mlir_us"]["static"] / row["mlir_us"]["auto"], 3)
    if workload.kernel == "empty":
        row["us_by_cap"] = measure_caps(workload, target, stream, runs)
    return row


def measure_caps(workload: Workload, target: str, stream: int, runs: int) -> dict[int, float]:
    """The time of `atomic` with other caps on its batch."""
    launches = {}
    for cap in _CAPS:
        with mock.patch.object(batching, "MAX_BATCH", cap):
            launches[cap] = workload.bind(workload.compile(target, "atomic").launch, stream)
    return {cap: round(us, 1) for cap, us in timing.median_us(launches, stream, runs).items()}


def print_table(results: dict[str, Any]) -> None:
    rows = results["rows"]
    names = [*(f"CUDA {it}" for it in rows[0]["cuda_us"]), *rows[0]["mlir_us"]]
    print(f"{results['gpu']}, {results['target']}, median of {results['runs']} runs, microseconds")
    print(f"{'':30}", *(f"{name:>11}" for name in [*names, "of best", "over static"]))
    for row in rows:
        times = (f"{us:11.1f}" for us in [*row["cuda_us"].values(), *row["mlir_us"].values()])
        ratios = (f"{row[name]:11.2f}" for name in ("auto_of_best", "auto_over_static"))
        print(f"{row['workload']:30}", *times, *ratios)
    print(f"{'atomic, with batches up to':30}", *(f"{cap:11}" for cap in _CAPS))
    for row in filter(lambda row: "us_by_cap" in row, rows):
        print(f"{row['workload']:30}", *(f"{us:11.1f}" for us in row["us_by_cap"].values()))


def print_shortfalls(rows: list[dict[str, Any]]) -> None:
    for row in rows:
        if row["auto_of_best"] < _OF_BEST:
            print(f"short of {_OF_BEST} of the best hand-written scheduler: {row['workload']}")
        if row["workload"] == _OVER_STATIC[0] and row["auto_over_static"] < _OVER_STATIC[1]:
            print(f"short of {_OVER_STATIC[1]} times static: {row['workload']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=41, help="timed runs of each kernel")
    parser.add_argument(
        "--out", type=Path, default=Path("build"), help="folder for schedulers.json and .svg"
    )
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    target, stream = timing.gpu_target(), timing.new_stream()
    options.out.mkdir(parents=True, exist_ok=True)
    rows = [measure(workload, target, stream, options.runs) for workload in workloads(target)]
    results = {"gpu": timing.gpu_name(), "target": target, "runs": options.runs, "rows": rows}
    print_table(results)
    print_shortfalls(rows)
    (options.out / "schedulers.json").write_text(json.dumps(results, indent=1) + "\n")
    chart.draw(results, options.out / "schedulers.svg")


if __name__ == "__main__":
    try:
        main()
    except (clc.CompileError, clc.LaunchError, OSError) as error:
        sys.exit(f"error: {error}")
