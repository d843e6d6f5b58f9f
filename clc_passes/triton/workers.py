"""How many workers a launch starts in place of its grid, and where their counter comes from."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

from ..contract.convention import LaunchConvention
from ..errors import LaunchError
from ..hardware.limits import MAX_TILES

CounterFor: TypeAlias = Callable[[int], contextlib.AbstractContextManager[Any]]
"""Takes a stream, and holds a zeroed counter for one launch on it."""

_AMD_WAVES_PER_UNIT = 32


def added_parameters(convention: LaunchConvention) -> dict[str, str]:
    """What the lowering appends to the kernel's parameters, in Triton's spelling."""
    grid = {f"__clc_grid_{axis}": "i32" for axis in "xyz" if convention.takes_grid}
    return grid | ({"__clc_counter": "*i64"} if convention.takes_counter else {})


def nvidia_residents(ordinal: int, function: int, threads: int, shared_bytes: int) -> int:
    from ..runtime.device import device_at
    from ..runtime.occupancy import resident_workers

    return resident_workers(device_at(ordinal), function, (threads, 1, 1), shared_bytes)


def nvidia_counters(ordinal: int) -> CounterFor:
    from ..runtime.counters import pool_of
    from ..runtime.device import device_at

    return pool_of(device_at(ordinal)).counter_for


def amd_residents(properties: dict[str, int], waves: int, shared_bytes: int) -> int:
    """An estimate, since the runtime is CUDA's."""
    per_unit = min(
        _AMD_WAVES_PER_UNIT // waves, properties["max_shared_mem"] // (shared_bytes or 1)
    )
    return per_unit * properties["multiprocessor_count"]


def amd_counter(stream: int) -> contextlib.AbstractContextManager[Any]:
    import torch

    own = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
    with torch.cuda.stream(own):
        return contextlib.nullcontext(torch.zeros(1, dtype=torch.int64, device="cuda"))


def worker_limit(convention: LaunchConvention, residents: int) -> int:
    # If none fits, the driver is the one to say why.
    return min(max(residents, 1), convention.max_workers or MAX_TILES)


def worker_count(x: int, y: int, z: int, limit: int) -> int:
    tiles = 1.0 * x * y * z  # A product of NumPy's integers would wrap.
    if tiles > MAX_TILES or x < 0 or y < 0 or z < 0:
        raise LaunchError(
            f"a persistent kernel's grid must have no negative size and at most {MAX_TILES} "
            f"programs, found {(x, y, z)}; use larger blocks, or several launches"
        )
    return x * y * z if tiles < limit else limit
