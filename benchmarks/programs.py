"""Times whole programs with and without `enable`, and what it costs a kernel that stays plain.

Needs an NVIDIA GPU, Triton and torch.
"""

import argparse
import contextlib
import functools
import operator
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
import torch._functorch.config

from clc_passes.triton import enable

from .harness import timing
from .workloads import programs
from .workloads.library import CASES
from .workloads.plans import decode
from .workloads.programs import Step

FLEX = {
    "causal, 8 heads of 4K": (8, 4096, 1),
    "causal, 32 heads of 8K": (32, 8192, 1),
    "documents, 8 heads of 16K": (8, 16384, 8),
    "documents, 32 heads of 8K": (32, 8192, 8),
}
_WARM_UP_STEPS = 16
_HEAD_START_US = 10_000
_LAUNCHES, _ROUNDS = 100, 51
_PLAIN_CASES = ("rms_norm", "rotary", "embedding", "adamw", "matmul", "chunk_outputs")


def _under(options: Mapping[str, Any] | None) -> Any:
    return contextlib.nullcontext() if options is None else enable(**options)


def gpu_microseconds(steps: Mapping[str, tuple[Step, Any]], runs: int = 21) -> dict[str, float]:
    """Each step comes with its options for `enable`, or None. The steps take turns."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(_WARM_UP_STEPS + runs):
        for name, (step, options) in steps.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            with _under(options):
                timing.delay(1, _HEAD_START_US)
                start.record()
                step()
                end.record()
            torch.cuda.synchronize()
            times[name].append(1000 * start.elapsed_time(end))
    return {name: statistics.median(it[_WARM_UP_STEPS:]) for name, it in times.items()}


def show(title: str, plain: Step, ours: Step, options: Mapping[str, Any] | None) -> None:
    us = gpu_microseconds({"plain": (plain, None), "ours": (ours, options)})
    expected = [it.clone() for it in plain()]
    with _under(options):
        pairs = list(zip(ours(), expected, strict=True))
    error = max(float((a.float() - b.float()).abs().max() / b.abs().max()) for a, b in pairs)
    bits = "same bits" if all(torch.equal(*it) for it in pairs) else f"off by {error:.1e}"
    speed = us["plain"] / us["ours"]
    print(f"{title:40}{us['plain']:10.1f}{us['ours']:10.1f}{speed:8.3f}  {bits}", flush=True)


def time_flex(rows: Sequence[int]) -> None:
    torch._functorch.config.donated_buffer = False  # The backward pass runs many times.
    for name, sizes in (list(FLEX.items())[it] for it in rows):
        for direction, step in programs.flex(*sizes).items():
            show(f"{name}, {direction}", step, step, {})


def time_training() -> None:
    step = programs.training()
    show("a training step", step, step, {})
    show("the same, plain beside plain", step, step, None)


def time_decoding() -> None:
    batches = {"log-normal": programs.log_normal_lengths(64), "even": [2048] * 64}
    model = programs.Decoding(64, max(map(sum, batches.values())))
    plain = model.captured()
    with enable("whole", split=True):
        ours = model.captured()
    for name, lengths in batches.items():
        model.set_lengths(lengths)
        show(f"a decode step, 64 {name} requests", plain, ours, None)


def show_host_time(title: str, launch: Callable[[], object], options: Mapping[str, Any]) -> None:
    rounds = []
    for _ in range(_ROUNDS):
        both = []
        for own in (None, options):
            with _under(own):
                launch()
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(_LAUNCHES):
                    launch()
                both.append((time.perf_counter() - start) / _LAUNCHES * 1e6)
        rounds.append(both)
    plain, ours = zip(*rounds, strict=True)
    # Round by round, since the host's speed drifts.
    added, ratio = (
        statistics.median(map(it, ours, plain)) for it in (operator.sub, operator.truediv)
    )
    print(f"{title:40}{statistics.median(plain):10.2f}{added:+10.2f}{ratio:8.2f}", flush=True)


def time_host() -> None:
    print(f"{'host time of a launch':40}{'plain, us':>10}{'added':>10}{'ratio':>8}")
    for case in (it for it in CASES if it.name in ("embedding", "rotary", "quantize_groups")):
        for grid in ((4,), case.grid):
            launch = functools.partial(_launch, case.kernel, grid, case.on_gpu(), case.meta)
            show_host_time(f"{case.name}, {grid}", launch, {})
    q = torch.zeros(256, decode.HEADS * decode.GROUP, decode.DIM, device="cuda").half()
    offsets = torch.arange(257, dtype=torch.int32, device="cuda")
    arguments = q, q, q, q.clone(), offsets, decode.HEADS, decode.GROUP, decode.DIM
    launch = functools.partial(_launch, decode.whole, (8, 256), arguments, decode.CONFIG)
    for options in ({}, {"order": "longest-first"}, {"split": True}):
        show_host_time(f"decode, {options}", launch, options)
    sines = torch.compile(torch.sin, dynamic=False)
    show_host_time("a compiled sine", functools.partial(sines, q), {})


def _launch(kernel: Any, grid: Any, arguments: Sequence[Any], meta: Mapping[str, Any]) -> None:
    kernel[grid](*arguments, **meta)


def time_compiles() -> None:
    print(f"{'first launch, with empty caches':40}{'plain, ms':>10}{'ours':>10}{'ratio':>8}")
    both: list[dict[str, Any] | None] = [None, {}]
    for case in (it for it in CASES if it.name in _PLAIN_CASES):
        arguments = case.on_gpu()
        runs = [[_first_launch_ms(case, arguments, it) for it in both] for _ in range(6)][1:]
        plain, ours = map(statistics.median, zip(*runs, strict=True))
        ratio = statistics.median(second / first for first, second in runs)
        print(f"{case.name:40}{plain:10.0f}{ours:10.0f}{ratio:8.2f}", flush=True)


def _first_launch_ms(case: Any, arguments: Sequence[Any], options: Any) -> float:
    case.kernel.device_caches.clear()
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache),
        _under(options),
    ):
        start = time.perf_counter()
        _launch(case.kernel, case.grid, arguments, case.meta)
        return 1000 * (time.perf_counter() - start)


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "flex": lambda: time_flex(flags.flex_rows),
        "training": time_training,
        "decoding": time_decoding,
        "host": time_host,
        "compiles": time_compiles,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--flex-rows", nargs="+", type=int, choices=range(4), default=range(4))
    flags = parser.parse_args()
    timing.gpu_target()
    print(f"{timing.gpu_name():40}{'plain, us':>10}{'ours, us':>10}{'speed':>8}")
    for name in flags.only:
        torch.manual_seed(0)
        parts[name]()


if __name__ == "__main__":
    main()
