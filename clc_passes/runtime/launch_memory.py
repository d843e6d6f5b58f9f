"""Decides where the buffers of a launch come from.

- Counters and tables must start as zeroes, so the library allocates them. Launches on one stream
  cannot overlap, so they share them. A captured launch gets its own, and `MAY_OVERLAP_BIT` in the
  address tells the kernel to use separate counters for each executable of the graph.
- A workspace is a temporary. It comes from torch if the launch is on torch's current stream.
  Otherwise it is lent to the stream while that is busy, or to the graph while that lives.
"""

import functools
import threading
from typing import Any

from cuda.bindings import driver as cuda

from ..contract.convention import COUNTER, MAY_OVERLAP_BIT, OWNING_STREAMS, TABLE
from ..contract.launch import AddedParameter, Buffer, Memory
from ..contract.plan import MAX_TABLE_BYTES
from .allocators import DriverAllocator, ZeroedAllocator
from .device import DEFAULT_STREAM, Device, check, is_capturing
from .holds import GraphHold
from .loans import GraphLoan, GraphLoans, StreamLoans
from .torch_memory import TorchAllocator, torch_allocator


class DeviceMemory:
    """The buffers of all launches on one GPU."""

    def __init__(self, device: Device) -> None:
        self.device, self.lock = device, threading.Lock()
        self.zeroed, self.driver = ZeroedAllocator(device), DriverAllocator(device)
        self.loans = {it: StreamLoans(device, self.zeroed) for it in (COUNTER, TABLE)}
        self.workspaces = StreamLoans(device, self.driver)
        self._streams: dict[int, _StreamMemory] = {}
        self._graphs = GraphLoans()
        self._captures: dict[Any, _CaptureMemory] = {}

    def reserve(self) -> None:
        """Get the first counters now, before a framework's cache can fill the GPU."""
        with self.lock:
            self.zeroed.reserve(1)

    def on(self, stream: int) -> Memory:
        """The memory for one launch on a `CUstream`."""
        if self._graphs:
            self._take_back()
        if stream > DEFAULT_STREAM and is_capturing(stream):
            return self._of_capture(stream)
        # Go by the stream's id. A handle may be reused while the old stream's kernels still run,
        # and the default stream has the same handle in every green context.
        failed, identity = cuda.cuStreamGetId(stream or DEFAULT_STREAM)
        return (not failed and self._streams.get(int(identity))) or self._of_new_stream(stream)

    def _of_new_stream(self, stream: int) -> Memory:
        self.device.ensure_context()
        stream = stream or DEFAULT_STREAM
        identity = int(check(cuda.cuStreamGetId(stream), "use the stream"))
        with self.lock:
            if identity not in self._streams and len(self._streams) >= OWNING_STREAMS:
                return _StreamMemory(self, stream, identity, owns=False)
            new = _StreamMemory(self, stream, identity, owns=True)
            return self._streams.setdefault(identity, new)

    def _of_capture(self, stream: int) -> Memory:
        self.device.ensure_context()
        capture = cuda.cuStreamGetCaptureInfo(stream)
        check(capture, "use the stream")
        key = int(capture[2]), stream
        with self.lock:
            if key not in self._captures:
                self._graphs[key] = GraphLoan(GraphHold(capture[3]))
                self._captures[key] = _CaptureMemory(self, stream, self._graphs[key])
            return self._captures[key]

    def _take_back(self) -> None:
        with self.lock:
            for key in self._graphs.take_back() if self._graphs else ():
                del self._captures[key]


class _StreamMemory:
    """The buffers of the eager launches on one stream."""

    def __init__(self, memory: DeviceMemory, stream: int, identity: int, owns: bool) -> None:
        """A stream that `owns` its counter and table keeps them. Other streams borrow them."""
        self._memory, self._stream, self._identity, self._owns = memory, stream, identity, owns
        self._owned: dict[AddedParameter, int] = {}
        self._torch: TorchAllocator | None = None
        self._borrowed: dict[int, StreamLoans] = {}

    def owned(self, buffer: Buffer) -> int:
        """The buffer's address if every later launch on the stream will get the same, or else 0."""
        return self._owned.get(buffer.parameter, 0)

    def acquire(self, buffer: Buffer) -> int:
        if buffer.is_zeroed:
            return self._owned.get(buffer.parameter) or self._zeroed(buffer)
        if torch := self._torch or self._find_torch():
            return torch.allocate(buffer.byte_count)
        return self._borrow(self._memory.workspaces, buffer.byte_count)

    def release(self, buffer: Buffer, argument: int) -> None:
        if argument in self._borrowed:
            self._memory.device.ensure_context()
            with self._memory.lock:
                loans = self._borrowed[argument]
                if not loans.launched(argument, self._stream):
                    del self._borrowed[argument]
        elif argument and not buffer.is_zeroed and self._torch:
            self._torch.free(argument)

    def _find_torch(self) -> TorchAllocator | None:
        device = self._memory.device
        # Torch cannot tell the default streams of green contexts apart.
        if self._stream != DEFAULT_STREAM or int(cuda.cuCtxGetCurrent()[1]) == device.context:
            self._torch = torch_allocator(device.ordinal, self._stream)
        return self._torch

    def _zeroed(self, buffer: Buffer) -> int:
        memory, parameter = self._memory, buffer.parameter
        byte_count = MAX_TABLE_BYTES if parameter == TABLE else buffer.byte_count
        if not self._owns:
            return self._borrow(memory.loans[parameter], byte_count) or _argument_without_memory(
                buffer
            )
        with memory.lock:
            if not self._owned.get(parameter):
                self._owned[parameter] = memory.zeroed.allocate(byte_count)
        return self._owned[parameter] or _argument_without_memory(buffer)

    def _borrow(self, loans: StreamLoans, byte_count: int) -> int:
        with self._memory.lock:
            if address := loans.lend(self._identity, byte_count):
                self._borrowed[address] = loans
        return address


class _CaptureMemory:
    """The buffers of the launches that one stream captures into one graph."""

    def __init__(self, memory: DeviceMemory, stream: int, loan: GraphLoan) -> None:
        self._memory, self._stream, self._loan = memory, stream, loan
        self._workspace, self._workspace_bytes = 0, 0
        self._torch: TorchAllocator | None = None

    def acquire(self, buffer: Buffer) -> int:
        memory, byte_count = self._memory, buffer.captured_byte_count
        if not (buffer.is_zeroed or self._torch or self._workspace):
            torch = torch_allocator(memory.device.ordinal, self._stream)
            with memory.device.capture_safe():
                self._torch = torch if torch and torch.knows_of_capture(byte_count) else None
        if self._torch and not buffer.is_zeroed:
            return self._torch.allocate(byte_count)
        with memory.lock:
            if buffer.is_zeroed:
                address = self._loan.lend(memory.zeroed, byte_count)
                return address | MAY_OVERLAP_BIT if address else _argument_without_memory(buffer)
            if self._workspace_bytes < byte_count:
                if not (address := self._loan.lend(memory.driver, byte_count)):
                    return 0
                self._workspace, self._workspace_bytes = address, byte_count
            return self._workspace

    def release(self, buffer: Buffer, argument: int) -> None:
        if argument and not buffer.is_zeroed and self._torch:
            self._torch.free(argument)


def _argument_without_memory(buffer: Buffer) -> int:
    return MAY_OVERLAP_BIT if buffer.parameter == COUNTER else 0


memory_of = functools.cache(DeviceMemory)
