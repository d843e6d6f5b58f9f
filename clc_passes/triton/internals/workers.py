"""How many workers a launch starts in place of its grid, and where their counter comes from."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from ...contract.convention import COUNTER, SEATED, LaunchConvention
from ...contract.grid import check_grid
from .occupancy import residents as residents

CounterFor: TypeAlias = Callable[[int], contextlib.AbstractContextManager[Any]]
"""Takes a stream, and holds a zeroed counter for one launch on it."""

_CACHED_GRIDS = 4096
_NO_CLUSTER = (1, 1, 1)


def added_parameters(convention: LaunchConvention) -> dict[str, str]:
    """What the lowering appends to the kernel's parameters, in Triton's spelling."""
    return {
        f"__clc_{it.name}": "*i64" if it == COUNTER else it.type for it in convention.parameters
    }


def worker_counts(
    name: str, convention: LaunchConvention, residents: int
) -> Callable[[int, int, int], int]:
    """A function from a logical grid, which it checks, to the workers to start."""

    @functools.lru_cache(_CACHED_GRIDS)
    def count(x: int, y: int, z: int) -> int:
        # A product of NumPy's integers would wrap.
        grid = operator.index(x), operator.index(y), operator.index(z)
        check_grid(name, grid, _NO_CLUSTER)
        return convention.launched_grid(grid, _NO_CLUSTER, residents)[0]

    return count


def nvidia_counters(ordinal: int) -> CounterFor:
    from ...runtime.counters import pool_of
    from ...runtime.device import device_at

    return pool_of(device_at(ordinal)).counter_for


def plan_memory(ordinal: int, is_needed: bool) -> Callable[..., Any]:
    """Takes a stream and a plan's sizes, and holds the plan's memory for one launch."""
    if not is_needed:
        return lambda *_: contextlib.nullcontext((0, 0, 0))
    from ...runtime.device import device_at
    from ...runtime.workspaces import workspaces_of

    return workspaces_of(device_at(ordinal)).for_launch


def stopwatch(ordinal: int, stream: int, hides_host: bool) -> Any:
    """One for a launch on `stream`, or None if that is being captured."""
    from ...runtime.device import DEFAULT_STREAM, device_at, is_capturing
    from ...runtime.stopwatch import Stopwatch

    if stream > DEFAULT_STREAM and is_capturing(stream):
        return None
    return Stopwatch(device_at(ordinal), stream or DEFAULT_STREAM, hides_host)


def is_ahead_of_gpu(ordinal: int, stream: int, asks_gpu: bool) -> bool:
    """Whether the host's time for a launch is hidden: in a capture, or behind queued work."""
    from ...runtime.device import DEFAULT_STREAM, device_at, is_capturing

    if stream > DEFAULT_STREAM and is_capturing(stream):
        return True
    return asks_gpu and not device_at(ordinal).is_idle(stream or DEFAULT_STREAM)


def amd_counter(stream: int) -> contextlib.AbstractContextManager[Any]:
    import torch

    own = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
    with torch.cuda.stream(own):
        if torch.cuda.is_current_stream_capturing():
            return contextlib.nullcontext(SEATED)
        return contextlib.nullcontext(torch.zeros(1, dtype=torch.int64, device="cuda"))
