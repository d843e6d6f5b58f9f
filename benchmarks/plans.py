"""Times unedited Triton kernels under `split=True`, eagerly and in graphs made on dummy lengths.

Needs an NVIDIA GPU with 16 GiB free, Triton and torch.
"""

import argparse
import functools
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import torch

from .harness import timing
from .workloads.plans import decode, experts, matmuls, prefill, segments
from .workloads.plans.case import Case, Launch, log_normal
from .workloads.plans.summary import Times, summary
from .workloads.shapes import LATER_SHAPES, UNEVEN_SHAPES

LAYERS = 8
_RUNS = 9
_LAUNCHES_TO_CHOOSE = 12
_TOLERANCE = 0.03
_HOST_LAUNCHES, _HOST_ROUNDS = 200, 21

Rows: TypeAlias = dict[str, Callable[[], Case]]

EVEN_BATCHES = (
    (1, 1),
    (1, 4),
    (1, 16),
    (1, 96),
    (4, 2),
    (16, 0.25),
    (64, 0.25),
    (20, 3),
    (33, 4),
    (64, 2),
    (256, 0.5),
)
BATCHES = {f"{count} of {size:g}K": [int(size * 1024)] * count for count, size in EVEN_BATCHES} | {
    "8 log-normal": log_normal(8, 12288),
    "one of 40K among 23": [*log_normal(23, 65536, 0.5), 40960],
    "31 of 1K and one of 32K": [1024] * 31 + [32768],
    "16 log-normal": log_normal(16, 65536, 1.2, seed=2),
    "48 log-normal": log_normal(48, 49152, 0.8, seed=3),
    "64 log-normal": log_normal(64, 212992, 1.5),
    "128 log-normal": log_normal(128, 327680, 1.2, seed=1),
    "256 log-normal": log_normal(256, 204800),
}
_PROMPTS = {
    "one of 4K": ([4096],),
    "one of 8K": ([8192],),
    "one of 8K, 32 heads": ([8192], 32),
    "6 ragged": (log_normal(6, 12288),),
    "24 ragged": (log_normal(24, 28672),),
    "64 of 256": ([256] * 64,),
}
_THIN = [(m, n, k) for m in (1, 16, 128) for n, k in ((4096, 4096), (4096, 14336), (1024, 8192))]
_ROUTED = [(m, n, k) for m in (1, 16, 512) for n, k in ((14336, 4096), (4096, 14336), (1024, 4096))]
_SEGMENTS = ((4000, 4608), (20_000, 3584), (200_000, 512), (1_000_000, 128))


def _rows(make: Callable[..., Case], arguments: dict[str, Sequence[Any]]) -> Rows:
    return {name: functools.partial(make, *it) for name, it in arguments.items()}


def _shapes(shapes: Sequence[tuple[int, ...]]) -> dict[str, Sequence[Any]]:
    return {" x ".join(map(str, shape)): shape for shape in shapes}


TABLES: dict[str, Rows] = {
    "decode": _rows(decode.case, {name: [it] for name, it in BATCHES.items()}),
    "prefill": _rows(prefill.case, dict(_PROMPTS)),
    "experts": _rows(experts.case, _shapes(_ROUTED)),
    "thin matmuls": _rows(matmuls.thin, _shapes(_THIN)),
    "partial waves": _rows(matmuls.partial_waves, _shapes(UNEVEN_SHAPES + LATER_SHAPES)),
    "even segments": _rows(segments.case, {f"{n:,}": (n, it, True) for n, it in _SEGMENTS}),
    "heavy-tailed segments": _rows(
        segments.case, {f"{n:,}": (n, it, False) for n, it in _SEGMENTS}
    ),
}


def _graph_of(launch: Launch) -> Launch:
    launch()
    # `torch.cuda.graph` would empty torch's cache for each graph, which takes long.
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        for _ in range(LAYERS):
            launch()
        graph.capture_end()
    return graph.replay


def measure(case: Case) -> Times:
    launches = {(name, at): it for name, own in case.forms.items() for at, it in enumerate(own)}
    real = [it.clone() for it in case.lengths]
    for tensor in case.lengths:
        tensor.copy_(torch.arange(len(tensor)))
    graphs = {key: _graph_of(it) for key, it in launches.items()}
    for tensor, values in zip(case.lengths, real, strict=True):
        tensor.copy_(values)
    expected = case.forms["unsplit"][0]().clone()
    for launch in launches.values():
        if (result := launch()) is not None:
            torch.testing.assert_close(result, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
    for _ in range(_LAUNCHES_TO_CHOOSE if "unedited" in case.forms else 0):
        case.forms["unedited"][0]()
        torch.cuda.synchronize()

    def fastest(forms: dict[Any, Launch], count: int) -> dict[str, float]:
        times = timing.median_us(forms, runs=_RUNS)
        return {
            name: min(it for key, it in times.items() if key[0] == name) / count
            for name, _ in forms
        }

    return {"graph": fastest(graphs, LAYERS), "eager": fastest(launches, 1)}


def host_us(case: Case) -> dict[str, float]:
    """The host's time for a launch, while the GPU is kept from holding it up."""
    rounds: dict[str, list[float]] = {name: [] for name in ("ours", "unsplit")}
    for _ in range(_HOST_ROUNDS):
        for name, times in rounds.items():
            (launch,) = case.forms[name]
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_HOST_LAUNCHES):
                launch()
            times.append((time.perf_counter() - start) / _HOST_LAUNCHES * 1e6)
    return {name: statistics.median(it) for name, it in rounds.items()}


def compile_row(job: tuple[str, str, int]) -> None:
    """Fill Triton's cache. Jobs start at different forms, so that each compiles its own."""
    table, row, first = job
    launches = [it for own in TABLES[table][row]().forms.values() for it in own]
    for launch in launches[first:] + launches[:first]:
        launch()


def report(table: str, rows: Rows) -> dict[str, Times]:
    results = {}
    print(f"{table}: us for a layer of a graph, and for an eager launch")
    for name, make in rows.items():
        times = results[name] = measure(make())
        cells = (
            f"{form:>13} {us:7.1f} {times['eager'][form]:7.1f}"
            for form, us in times["graph"].items()
        )
        print(f"  {name:24}{''.join(cells)}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES), metavar="TABLE")
    parser.add_argument("--json", type=Path, help="write the times to this file")
    parser.add_argument("--chart", type=Path, help="draw the decode rows in this SVG file")
    options = parser.parse_args()
    timing.gpu_target()
    jobs = [
        (it, list(TABLES[it])[at], first) for it in options.only for at, first in ((0, 0), (-1, -1))
    ]
    workers = min(len(jobs), os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_row, jobs))
    print(timing.gpu_name())
    results: dict[str, Any] = {it: report(it, TABLES[it]) for it in options.only}
    print("", *summary(results), "", sep="\n")
    host = host_us(decode.case([1]))
    print(f"the host's time for a launch: ours {host['ours']:.1f}, unsplit {host['unsplit']:.1f}")
    results |= {"gpu": timing.gpu_name(), "host": host}
    if options.json:
        options.json.write_text(json.dumps(results))
    if options.chart and "decode" in results:
        from .harness.chart import draw_decode

        draw_decode(results, options.chart)


if __name__ == "__main__":
    main()
