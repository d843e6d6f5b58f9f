"""Allocates device memory from the driver. An address of 0 means that the GPU is full."""

import collections
from typing import Protocol

from cuda.bindings import driver as cuda

from ..contract.convention import COUNTER_SPACING
from .device import Device, check

_BLOCK_BYTES = 2**21


class Allocator(Protocol):
    def allocate(self, byte_count: int) -> int: ...

    def free(self, address: int, byte_count: int) -> None: ...


class DriverAllocator:
    def __init__(self, device: Device) -> None:
        self._device = device

    def allocate(self, byte_count: int) -> int:
        with self._device.capture_safe():
            result = cuda.cuMemAlloc(byte_count)
        if result[0] == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return 0
        return int(check(result, f"allocate {byte_count} bytes for a launch"))

    def free(self, address: int, byte_count: int) -> None:
        with self._device.capture_safe():
            check(cuda.cuMemFree(address))


class ZeroedAllocator:
    """Hands out zeroed counters and tables from a few large blocks, which it never frees."""

    def __init__(self, device: Device) -> None:
        self._device, self._blocks = device, DriverAllocator(device)
        self._free: dict[int, list[int]] = collections.defaultdict(list)
        self._next = self._end = 0

    def reserve(self, byte_count: int) -> bool:
        """Make room for an allocation, and say whether there is."""
        if self._next + byte_count > self._end:
            if not (block := self._blocks.allocate(_BLOCK_BYTES)):
                return False
            self._zero(block, _BLOCK_BYTES)
            self._next, self._end = block, block + _BLOCK_BYTES
        return True

    def allocate(self, byte_count: int) -> int:
        size = _size_class(byte_count)
        if used := self._free[size]:
            self._zero(used[-1], size)
            return used.pop()
        if not self.reserve(size):
            return 0
        self._next += size
        return self._next - size

    def free(self, address: int, byte_count: int) -> None:
        self._free[_size_class(byte_count)].append(address)

    def _zero(self, address: int, byte_count: int) -> None:
        # Use a new stream: the caller's may be capturing, and the default one waits for others.
        with self._device.capture_safe():
            stream = check(cuda.cuStreamCreate(int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            check(cuda.cuMemsetD8Async(address, 0, byte_count, stream))
            check(cuda.cuStreamSynchronize(stream))
            check(cuda.cuStreamDestroy(stream))


def _size_class(byte_count: int) -> int:
    """Round up to whole cache lines, and then by at most a quarter, so that sizes recur."""
    step = max(1 << max(byte_count.bit_length() - 3, 0), COUNTER_SPACING)
    return -(-byte_count // step) * step
