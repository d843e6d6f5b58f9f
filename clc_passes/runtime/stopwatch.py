"""Times one launch on the GPU, without ever waiting for it."""

import weakref

from cuda.bindings import driver as cuda

from .device import Device, check


class Stopwatch:
    """The stream must not be capturing. If an event cannot be recorded, `nanoseconds` raises."""

    def __init__(self, device: Device, stream: int) -> None:
        device.ensure_context()
        self._device, self._stream = device, stream
        self._start, self._end = events = [check(cuda.cuEventCreate(0)) for _ in range(2)]
        for event in events:
            weakref.finalize(self, cuda.cuEventDestroy, event).atexit = False

    def start(self) -> None:
        cuda.cuEventRecord(self._start, self._stream)

    def stop(self) -> None:
        cuda.cuEventRecord(self._end, self._stream)

    def nanoseconds(self) -> float | None:
        """None until the launch has ended."""
        with self._device.capture_safe():
            result = cuda.cuEventElapsedTime(self._start, self._end)
        if result[0] == cuda.CUresult.CUDA_ERROR_NOT_READY:
            return None
        return check(result, "time a launch") * 1e6
