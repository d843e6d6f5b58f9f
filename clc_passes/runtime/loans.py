"""Lends buffers to streams and graphs, and takes them back once their launches have ended."""

import collections
from dataclasses import dataclass, field
from typing import Any

from .allocators import Allocator
from .device import Device
from .holds import GraphHold, StreamHold


@dataclass
class _StreamLoan:
    byte_count: int
    stream_id: int
    hold: StreamHold
    launching: int = 0
    """The number of threads that have the address, and have yet to queue their launch."""


class StreamLoans:
    """A stream keeps its buffer while it is busy. After that, any other stream may take it."""

    def __init__(self, device: Device, allocator: Allocator) -> None:
        self._device, self._allocator = device, allocator
        self._loans: dict[int, _StreamLoan] = {}

    def lend(self, stream_id: int, byte_count: int) -> int:
        address = self._find(stream_id, byte_count) or self._replace_idle(stream_id, byte_count)
        if address:
            self._loans[address].launching += 1
        return address

    def launched(self, address: int, stream: int) -> int:
        """Note that a launch is queued. Gives how many threads have yet to queue theirs."""
        loan = self._loans[address]
        loan.launching -= 1
        loan.hold.extend(stream)
        return loan.launching

    def _find(self, stream_id: int, byte_count: int) -> int:
        for address, loan in self._loans.items():
            if loan.stream_id == stream_id and loan.byte_count >= byte_count:
                return address
        return 0

    def _replace_idle(self, stream_id: int, byte_count: int) -> int:
        self._device.ensure_context()
        with self._device.capture_safe():
            idle = [
                at for at, it in self._loans.items() if not it.launching and it.hold.has_ended()
            ]
        address = next((it for it in idle if self._loans[it].byte_count >= byte_count), 0)
        if address:
            byte_count = self._loans[address].byte_count
        else:
            for small in idle:
                self._allocator.free(small, self._loans.pop(small).byte_count)
            address = self._allocator.allocate(byte_count)
        if address:  # The hold is new, since its event must belong to the new stream's context.
            self._loans[address] = _StreamLoan(byte_count, stream_id, StreamHold())
        return address


@dataclass
class GraphLoan:
    """The buffers of one capture."""

    hold: GraphHold
    buffers: list[tuple[Allocator, int, int]] = field(default_factory=list)

    def lend(self, allocator: Allocator, byte_count: int) -> int:
        if address := allocator.allocate(byte_count):
            self.buffers.append((allocator, address, byte_count))
        return address


class GraphLoans(collections.OrderedDict[Any, GraphLoan]):
    """The loans by capture. Each lasts until its graph and all executables are destroyed."""

    def take_back(self) -> list[Any]:
        """Free the buffers of destroyed graphs, and return their keys.

        To stay cheap, each call checks one graph in turn, and the others only if that one is gone.
        """
        first = next(iter(self))
        self.move_to_end(first)
        if not self[first].hold.has_ended():
            return []
        ended = [key for key, it in self.items() if it.hold.has_ended()]
        for loan in map(self.pop, ended):
            loan.hold.close()
            for allocator, address, byte_count in loan.buffers:
                allocator.free(address, byte_count)
        return ended
