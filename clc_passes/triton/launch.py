"""Launches workers in place of a grid, for the strategies that take the grid as arguments."""

from collections.abc import Callable
from typing import Any, TypeAlias

from ..dialect.kernel import MAX_TILES, LaunchConvention
from ..errors import LaunchError

Launch: TypeAlias = Callable[..., None]
"""Takes the grid's x, y and z, a stream, and then more that ends in the kernel's arguments."""

_AMD_WAVES_PER_UNIT = 32


def added_parameters(convention: LaunchConvention) -> dict[str, str]:
    """What the lowering appends to the kernel's parameters, in Triton's spelling."""
    grid = {f"__clc_grid_{axis}": "i32" for axis in "xyz" if convention.takes_grid}
    return grid | ({"__clc_counter": "*i64"} if convention.takes_counter else {})


def on_nvidia(
    launch: Launch,
    convention: LaunchConvention,
    ordinal: int,
    function: int,
    threads: int,
    shared_bytes: int,
) -> Launch:
    from ..runtime.counters import counter_for
    from ..runtime.device import device_at
    from ..runtime.occupancy import resident_workers

    device = device_at(ordinal)
    resident = resident_workers(device, function, (threads, 1, 1), shared_bytes)
    limit = _worker_limit(convention, resident)
    if not convention.takes_counter:
        return _without_counter(launch, limit)

    def launch_workers(x: int, y: int, z: int, stream: int, *arguments: Any) -> None:
        workers = _workers(x, y, z, limit)
        with counter_for(device, stream) as counter:
            launch(workers, 1, 1, stream, *arguments, x, y, z, counter)

    return launch_workers


def on_amd(
    launch: Launch,
    convention: LaunchConvention,
    properties: dict[str, int],
    waves: int,
    shared_bytes: int,
) -> Launch:
    """The runtime is CUDA's, so this estimates the occupancy and takes its counters from torch."""
    per_unit = min(
        _AMD_WAVES_PER_UNIT // waves, properties["max_shared_mem"] // (shared_bytes or 1)
    )
    limit = _worker_limit(convention, per_unit * properties["multiprocessor_count"])
    if not convention.takes_counter:
        return _without_counter(launch, limit)
    import torch

    def launch_workers(x: int, y: int, z: int, stream: int, *arguments: Any) -> None:
        workers = _workers(x, y, z, limit)
        with torch.cuda.stream(_torch_stream(torch, stream)):
            counter = torch.zeros(1, dtype=torch.int64, device="cuda")
        launch(workers, 1, 1, stream, *arguments, x, y, z, counter)

    return launch_workers


def _torch_stream(torch: Any, stream: int) -> Any:
    return torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()


def _without_counter(launch: Launch, limit: int) -> Launch:
    def launch_workers(x: int, y: int, z: int, stream: int, *arguments: Any) -> None:
        launch(_workers(x, y, z, limit), 1, 1, stream, *arguments, x, y, z)

    return launch_workers


def _worker_limit(convention: LaunchConvention, resident: int) -> int:
    # If none fits, the driver is the one to say why.
    return min(max(resident, 1), convention.max_workers or MAX_TILES)


def _workers(x: int, y: int, z: int, limit: int) -> int:
    tiles = 1.0 * x * y * z  # A product of NumPy's integers would wrap.
    if tiles > MAX_TILES or x < 0 or y < 0 or z < 0:
        raise LaunchError(
            f"a persistent kernel's grid must have no negative size and at most {MAX_TILES} "
            f"programs, found {(x, y, z)}; use larger blocks, or several launches"
        )
    return x * y * z if tiles < limit else limit
