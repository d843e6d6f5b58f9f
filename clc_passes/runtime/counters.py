"""Tile counters for the `atomic` strategy.

A kernel finds its counter zeroed and leaves it zeroed, so launches may share one as long as they
cannot overlap. Launches on one stream cannot, so a stream owns a counter. A captured launch is
replayed on any stream, even beside itself, so it gets a line of `SEATED` counters until its graph
is destroyed.

    with pool_of(device).counter_for(stream) as address:  # with the device current
        launch(..., address, stream)
"""

import ctypes
import functools
import threading
from typing import Any

from cuda.bindings import driver as cuda

from ..contract.convention import COUNTER_SPACING, OWNING_STREAMS, SEATED
from .device import DEFAULT_STREAM, Device, check, is_capturing

_FIRST_BLOCK = 512

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p


class CounterLease:
    """Device memory for one launch, which the caller makes inside a `with` block."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __enter__(self) -> int:
        return self.address

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    def reclaim(self) -> bool:
        """Whether no launch can use the counter any more. If so, drops what tracked that."""
        return False


class _GraphLease(CounterLease):
    """Held by a graph, and by every executable and clone made from it."""

    def __init__(self, address: int, graph: Any) -> None:
        super().__init__(address)
        # The driver calls the destructor on a thread of its own, even while Python exits, so it
        # must not be Python code. `time(&word)` is a C function that makes a word non-zero.
        self._destroyed = ctypes.c_int64.from_address(_libc.calloc(1, 8))
        destructor = cuda.CUhostFn(ctypes.cast(_libc.time, ctypes.c_void_p).value)
        flags = int(cuda.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        lease = cuda.cuUserObjectCreate(ctypes.addressof(self._destroyed), destructor, 1, flags)
        move = int(cuda.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        check(cuda.cuGraphRetainUserObject(graph, check(lease), 1, move))

    def __enter__(self) -> int:
        return self.address | SEATED

    def reclaim(self) -> bool:
        if not self._destroyed.value:
            return False
        _libc.free(ctypes.byref(self._destroyed))
        return True


class _LaunchLease(CounterLease):
    """Held until an event after the launch has passed."""

    def __init__(self, address: int, stream: int) -> None:
        super().__init__(address)
        self._stream = stream
        self._finished: Any = None

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        event = check(cuda.cuEventCreate(int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        check(cuda.cuEventRecord(event, self._stream))
        self._finished = event

    def reclaim(self) -> bool:
        if self._finished is None or cuda.cuEventQuery(self._finished)[0]:
            return False
        cuda.cuEventDestroy(self._finished)
        return True


class Pool:
    """The counters of one GPU."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._free: list[int] = []
        self._lent: list[CounterLease] = []
        self._owned: dict[int, CounterLease] = {}
        self.capacity = 0

    def counter_for(self, stream: int) -> CounterLease:
        """A zeroed counter for one launch on a `CUstream`, that no overlapping launch has."""
        if stream > DEFAULT_STREAM and is_capturing(stream):
            capture = cuda.cuStreamGetCaptureInfo(stream)
            check(capture, "use the stream")
            with self._lock:
                return self._lend(_GraphLease(self._take(), graph=capture[3]))
        # A handle is reused while the old stream's kernels still run, and the default stream's is
        # the same in each green context. An id is neither.
        failed, boxed = result = cuda.cuStreamGetId(stream or DEFAULT_STREAM)
        identity = int(check(result, "use the stream") if failed else boxed)
        return self._owned.get(identity) or self._for_new_stream(stream, identity)

    def _for_new_stream(self, stream: int, identity: int) -> CounterLease:
        with self._lock:
            if len(self._owned) >= OWNING_STREAMS:
                return self._lend(_LaunchLease(self._take(), stream))
            if identity not in self._owned:
                self._owned[identity] = CounterLease(self._take())
            return self._owned[identity]

    def _lend(self, counter: CounterLease) -> CounterLease:
        self._lent.append(counter)
        return counter

    def _take(self) -> int:
        if not self._free:
            with self._device.setting_up():
                self._reclaim()
                # Growing before it is full keeps the scans of `_reclaim` rare.
                if len(self._free) <= self.capacity // 4:
                    self._grow(self.capacity or _FIRST_BLOCK)
        return self._free.pop()

    def _reclaim(self) -> None:
        lent, self._lent, freed = self._lent, [], []
        for counter in lent:
            if counter.reclaim():
                freed.append(counter.address)
            else:
                self._lent.append(counter)
        _zero(freed, COUNTER_SPACING)  # A graph's seats still have their owners.
        self._free += freed

    def _grow(self, count: int) -> None:
        size = count * COUNTER_SPACING
        block = int(check(cuda.cuMemAlloc(size), "allocate tile counters"))
        _zero([block], size)
        self._free += range(block, block + size, COUNTER_SPACING)
        self.capacity += count


def _zero(addresses: list[int], size: int) -> None:
    # The caller's stream may be capturing, and the default one waits for other streams.
    stream = check(cuda.cuStreamCreate(int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)))
    for address in addresses:
        check(cuda.cuMemsetD8Async(address, 0, size, stream))
    check(cuda.cuStreamSynchronize(stream))
    check(cuda.cuStreamDestroy(stream))


pool_of = functools.cache(Pool)
