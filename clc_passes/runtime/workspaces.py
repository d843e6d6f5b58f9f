"""The memory of plans: a table of units, and a workspace for the pieces' results.

Launches on one stream cannot overlap, so they share both. So do the captured launches of one stream
share a workspace, as it can be large. But two executables of that graph may overlap, so there a
launch holds the workspace's lock. A captured launch has a table of its own, which needs no lock,
since every execution writes the same one.

    with workspaces_of(device).for_launch(stream, sizes) as (shares, table, workspace):
        ...  # launch the planner if there is a table, and then the kernel
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import NamedTuple

from cuda.bindings import driver as cuda

from ..contract.plan import HEADER_BYTES, KEEPING_STREAMS, Sizes
from .device import DEFAULT_STREAM, Device, check, is_capturing
from .leases import GraphHold, StreamHold, capture_of, stream_identity, zero

_LEAST_BYTES = 4096
_LOCKING_KERNEL = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry clc_lock_workspace(.param .u64 lock) {
  .reg .b64 %address; .reg .b32 %old; .reg .pred %is_held;
  ld.param.u64 %address, [lock];
retry:
  atom.global.exch.b32 %old, [%address], 1;
  setp.ne.u32 %is_held, %old, 0;
  @%is_held nanosleep.u32 1000;
  @%is_held bra retry;
  ret;
}
\0"""


class _NoRoomError(Exception):
    pass


class _Buffer(NamedTuple):
    address: int
    size: int
    is_workspace: bool


class Workspaces:
    """Those of one GPU. Memory is used again, but never freed: that would wait for the GPU."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._free: dict[tuple[int, bool], list[_Buffer]] = collections.defaultdict(list)
        self._lent: list[tuple[_Buffer, GraphHold | StreamHold]] = []
        self._owned: dict[tuple[int, bool], _Buffer] = {}
        self._captured: dict[tuple[int, int], _Buffer] = {}
        self._next_scan = 0
        self.allocated_bytes = 0

    @contextlib.contextmanager
    def for_launch(self, stream: int, sizes: Sizes) -> Iterator[tuple[int, int, int]]:
        """No other thread can put a launch of its own between the planner and the kernel.

        If the GPU's memory is full, all three values are 0, and the tiles run with no plan.
        """
        stream = stream or DEFAULT_STREAM
        is_captured = stream > DEFAULT_STREAM and is_capturing(stream)
        launch = self._captured_launch if is_captured else self._eager_launch
        with self._lock, contextlib.ExitStack() as held:
            try:
                found = sizes.shares, *held.enter_context(launch(stream, sizes))
            except _NoRoomError:
                found = 0, 0, 0
            yield found

    @contextlib.contextmanager
    def _eager_launch(self, stream: int, sizes: Sizes) -> Iterator[tuple[int, int]]:
        identity, addresses, retired = stream_identity(stream), [0, 0], []
        try:
            for is_workspace, size in ((False, sizes.table_bytes), (True, sizes.workspace_bytes)):
                key = identity, is_workspace
                if size and ((buffer := self._owned.get(key)) is None or buffer.size < size):
                    old, buffer = buffer, self._take(size, is_workspace)
                    if old or len(self._owned) < 2 * KEEPING_STREAMS:
                        self._owned[key] = buffer
                    retired += [old] if old else [buffer] * (key not in self._owned)
                addresses[is_workspace] = buffer.address if size and buffer else 0
            yield addresses[0], addresses[1]
        finally:
            self._lent += [(it, StreamHold(stream)) for it in retired]

    @contextlib.contextmanager
    def _captured_launch(self, stream: int, sizes: Sizes) -> Iterator[tuple[int, int]]:
        capture, graph = capture_of(stream)

        def held(size: int, is_workspace: bool) -> _Buffer:
            buffer = self._take(size, is_workspace)
            self._lent.append((buffer, GraphHold(graph)))
            return buffer

        table = sizes.table_bytes and held(sizes.table_bytes, False).address
        if not sizes.workspace_bytes:
            yield table, 0
            return
        shared = self._captured.get((capture, stream))
        if shared is None or shared.size < sizes.workspace_bytes:
            shared = self._captured[capture, stream] = held(sizes.workspace_bytes, True)
        self._device.start_small_kernel(_LOCKING_KERNEL, shared.address, stream)
        try:
            yield table, shared.address
        finally:
            check(cuda.cuMemsetD32Async(shared.address, 0, 1, stream))

    def _take(self, size: int, is_workspace: bool) -> _Buffer:
        size = _size_class(size)
        free = self._free[size, is_workspace]
        with self._device.setting_up():
            if not free and (is_workspace or len(self._lent) >= self._next_scan):
                self._reclaim()
            if free:
                return free.pop()
            allocated = cuda.cuMemAlloc(size)
            if allocated[0] == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise _NoRoomError
            address = int(check(allocated, f"allocate {size} bytes for a plan"))
            self.allocated_bytes += size
            zero([address] * is_workspace, HEADER_BYTES)
        return _Buffer(address, size, is_workspace)

    def _reclaim(self) -> None:
        lent, self._lent = self._lent, []
        for buffer, hold in lent:
            if hold.has_ended():
                self._free[buffer.size, buffer.is_workspace].append(buffer)
            else:
                self._lent.append((buffer, hold))
        still_lent = {buffer for buffer, _ in self._lent}
        ended = {buffer for buffer, _ in lent} - still_lent
        self._captured = {key: it for key, it in self._captured.items() if it not in ended}
        self._next_scan = len(self._lent) * 5 // 4  # which keeps a long capture linear


def _size_class(size: int) -> int:
    """At most a quarter more."""
    step = 1 << max(size.bit_length() - 3, 0)
    return max(-(-size // step) * step, _LEAST_BYTES)


workspaces_of = functools.cache(Workspaces)
