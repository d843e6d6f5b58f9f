"""Times several forms of one launch on the GPU."""

import random
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch

_CACHE_SWEEP_BYTES = 256 * 2**20


class ColdCache:
    """Call it to flush the L2 cache. The host gets ahead meanwhile, which hides its launch time."""

    def __init__(self) -> None:
        self._sweep = torch.empty(_CACHE_SWEEP_BYTES, dtype=torch.uint8, device="cuda")

    def __call__(self) -> None:
        for _ in range(2):
            self._sweep.zero_()


def median_microseconds(
    launches: Mapping[str, Callable[[], object]], prepare: Callable[[], None], rounds: int
) -> dict[str, float]:
    """The forms run in shuffled turns, so that clock speeds and predecessors favour none."""
    events: dict[str, list[Any]] = {form: [] for form in launches}
    turns = list(launches.items())
    for seed in range(rounds):
        random.Random(seed).shuffle(turns)
        for form, launch in turns:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            prepare()
            start.record()
            launch()
            end.record()
            events[form].append((start, end))
    torch.cuda.synchronize()
    return {
        form: 1000 * statistics.median(start.elapsed_time(end) for start, end in pairs)
        for form, pairs in events.items()
    }
