"""What a launch asks of its stream. CUDA's bindings are loaded only when they are needed."""

from typing import Any


def is_capturing(stream: int) -> bool:
    from ...runtime import device

    return stream > device.DEFAULT_STREAM and device.is_capturing(stream)


def stopwatch(ordinal: int, stream: int) -> Any:
    from ...runtime.device import DEFAULT_STREAM, device_at
    from ...runtime.stopwatch import Stopwatch

    return Stopwatch(device_at(ordinal), stream or DEFAULT_STREAM)
