"""Tile counters for the `atomic` strategy.

A kernel finds its counter zeroed and leaves it zeroed, so launches may share one as long as they
cannot overlap. Launches on one stream cannot, so a stream owns a counter. A captured launch is
replayed on any stream, even beside itself, so it gets a line of `SEATED` counters until its graph
is destroyed.

    with pool_of(device).counter_for(stream) as address:  # with the device current
        launch(..., address, stream)
"""

import functools
import threading
from typing import Any

from cuda.bindings import driver as cuda

from ..contract.convention import COUNTER_SPACING, OWNING_STREAMS, SEATED
from .device import DEFAULT_STREAM, Device, check, is_capturing
from .leases import GraphHold, StreamHold, capture_of, stream_identity, zero

_FIRST_BLOCK = 512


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
        self._hold = GraphHold(graph)

    def __enter__(self) -> int:
        return self.address | SEATED

    def reclaim(self) -> bool:
        return self._hold.has_ended()


class _LaunchLease(CounterLease):
    """Held until an event after the launch has passed."""

    def __init__(self, address: int, stream: int) -> None:
        super().__init__(address)
        self._stream = stream
        self._hold: StreamHold | None = None

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._hold = StreamHold(self._stream)

    def reclaim(self) -> bool:
        return self._hold is not None and self._hold.has_ended()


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
            _, graph = capture_of(stream)
            with self._lock:
                return self._lend(_GraphLease(self._take(), graph))
        identity = stream_identity(stream or DEFAULT_STREAM)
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
        zero(freed, COUNTER_SPACING)  # A graph's seats still have their owners.
        self._free += freed

    def _grow(self, count: int) -> None:
        size = count * COUNTER_SPACING
        block = int(check(cuda.cuMemAlloc(size), "allocate tile counters"))
        zero([block], size)
        self._free += range(block, block + size, COUNTER_SPACING)
        self.capacity += count


pool_of = functools.cache(Pool)
