"""What a launch asks of the GPU and its streams."""

from typing import Any

from triton.runtime import driver

_AMD_WAVES_PER_UNIT = 32


def residents(kernel: Any, ordinal: int) -> int:
    """The programs of a loaded `CompiledKernel` that a GPU holds at once."""
    metadata = kernel.metadata
    if metadata.target.backend == "hip":
        properties = driver.active.utils.get_device_properties(ordinal)
        return _amd_residents(properties, metadata.num_warps, metadata.shared)
    from ...runtime.device import device_at
    from ...runtime.occupancy import resident_workers

    block = metadata.num_warps * metadata.warp_size, 1, 1
    cluster = metadata.num_ctas, 1, 1
    return resident_workers(device_at(ordinal), kernel.function, block, metadata.shared, cluster)


def is_capturing(stream: int) -> bool:
    from ...runtime import device

    return stream > device.DEFAULT_STREAM and device.is_capturing(stream)


def stopwatch(ordinal: int, stream: int) -> Any:
    from ...runtime.device import DEFAULT_STREAM, device_at
    from ...runtime.stopwatch import Stopwatch

    return Stopwatch(device_at(ordinal), stream or DEFAULT_STREAM)


def _amd_residents(properties: dict[str, int], waves: int, shared_bytes: int) -> int:
    """Estimate the workers that fit, since our runtime cannot ask HIP."""
    per_unit = min(
        _AMD_WAVES_PER_UNIT // waves, properties["max_shared_mem"] // (shared_bytes or 1)
    )
    return per_unit * properties["multiprocessor_count"]
