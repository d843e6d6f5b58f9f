"""Queries about a launch's stream and GPU. CUDA's bindings are imported only when needed."""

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
    """The GPU's model, under which timings are stored. None if the driver does not say."""
    try:
        device = _devices().device_at(ordinal)
        return f"{device.name} with {device.multiprocessors} SMs"
    except Exception:
        return None
