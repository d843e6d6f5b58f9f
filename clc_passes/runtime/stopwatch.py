"""Times one launch on the GPU, without ever waiting for it."""

import weakref

from cuda.bindings import driver as cuda

from .device import Device, check


class Stopwatch:
    """Launch on `stream` inside a `with` block. The stream must not be capturing."""

    def __init__(self, device: Device, stream: int) -> None:
        self._device, self._stream = device, stream
        self._start, self._end = events = [check(cuda.cuEventCreate(0)) for _ in range(2)]
        for event in events:
            weakref.finalize(self, cuda.cuEventDestroy, event).atexit = False

    def __enter__(self) -> None:
        check(cuda.cuEventRecord(self._start, self._stream))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        check(cuda.cuEventRecord(self._end, self._stream))

    def nanoseconds(self) -> float | None:
        """None until the launch has ended."""
        with self._device.setting_up():  # Otherwise the query would spoil a capture.
            failed, milliseconds = cuda.cuEventElapsedTime(self._start, self._end)
        return None if failed else milliseconds * 1e6
