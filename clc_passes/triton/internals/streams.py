"""What a launch asks of its stream and its GPU. CUDA's bindings are loaded only when needed."""

import functools
from typing import Any

_LEGACY_STREAM = 1


@functools.cache
def _devices() -> Any:
    from ...runtime import device

    return device


def is_capturing(stream: int) -> bool:
    return stream > _LEGACY_STREAM and _devices().is_capturing(stream)


def stopwatch(ordinal: int, stream: int) -> Any:
    from ...runtime.stopwatch import Stopwatch

    return Stopwatch(_devices().device_at(ordinal), stream or _LEGACY_STREAM)


def model_of(ordinal: int) -> str | None:
    """What tells GPUs apart whose timings may differ. None if the driver does not say."""
    try:
        device = _devices().device_at(ordinal)
        return f"{device.name} with {device.multiprocessors} SMs"
    except Exception:
        return None
