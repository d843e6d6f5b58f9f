"""Times one launch on the GPU, without ever waiting for it."""

import weakref

from cuda.bindings import driver as cuda

from .device import Device, check

_HEAD_START_NS = 100_000
_PAUSING_KERNEL = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry clc_pause(.param .u64 nanoseconds) {
  .reg .b64 %now, %end; .reg .pred %is_early;
  ld.param.u64 %end, [nanoseconds];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %is_early, %now, %end;
  @%is_early bra again;
  ret;
}
\0"""


class Stopwatch:
    """Launch on `stream` inside a `with` block. The stream must not be capturing."""

    def __init__(self, device: Device, stream: int, hides_host: bool = False) -> None:
        """On an idle stream the host's part of the launch counts too, unless `hides_host`."""
        self.was_idle = hides_host and device.is_idle(stream)
        self._device, self._stream = device, stream
        self._start, self._end = events = [check(cuda.cuEventCreate(0)) for _ in range(2)]
        for event in events:
            weakref.finalize(self, cuda.cuEventDestroy, event).atexit = False

    def __enter__(self) -> None:
        if self.was_idle:
            self._device.start_small_kernel(_PAUSING_KERNEL, _HEAD_START_NS, self._stream)
        check(cuda.cuEventRecord(self._start, self._stream))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        check(cuda.cuEventRecord(self._end, self._stream))

    def nanoseconds(self) -> float | None:
        """None until the launch has ended."""
        with self._device.setting_up():  # Otherwise the query would spoil a capture.
            failed, milliseconds = cuda.cuEventElapsedTime(self._start, self._end)
        return None if failed else milliseconds * 1e6
