"""Workspaces from torch's allocator. They count in its figures, and are shared as temporaries."""

import sys
from typing import Any

from .device import DEFAULT_STREAM

_PER_THREAD_STREAM = 2
_ORDINARY_POOL = (0, 0)


class TorchAllocator:
    """Allocates on one stream.

    It calls torch's C functions directly, since `caching_allocator_alloc` is slower than a launch.
    """

    def __init__(self, torch: Any, ordinal: int, stream: int) -> None:
        self._torch, self._ordinal = torch, ordinal
        self._stream = 0 if stream == DEFAULT_STREAM else stream
        self._allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
        self.free = torch._C._cuda_cudaCachingAllocator_raw_delete
        self._current_device = torch._C._cuda_getDevice

    def allocate(self, byte_count: int) -> int:
        """Return an address, or 0 if the GPU is full."""
        try:
            if self._current_device() == self._ordinal:
                return self._allocate(byte_count, self._stream)
            return self._torch.cuda.caching_allocator_alloc(byte_count, self._ordinal, self._stream)
        except self._torch.cuda.OutOfMemoryError:
            return 0

    def knows_of_capture(self, byte_count: int) -> bool:
        """Whether torch allocates from a graph's pool now.

        In another library's capture it does not, and it would reuse the memory while the graph
        lives.
        """
        cuda = self._torch.cuda
        if cuda.get_allocator_backend() != "native":
            return False
        if not (address := self.allocate(byte_count)):
            return False
        try:
            return any(
                0 <= address - it["address"] < it["total_size"]
                and tuple(it["segment_pool_id"]) != _ORDINARY_POOL
                for it in cuda.memory_snapshot()
            )
        finally:
            self.free(address)


def torch_allocator(ordinal: int, stream: int) -> TorchAllocator | None:
    """None unless `stream` is torch's current one, whose handle is sure not to be reused."""
    torch = sys.modules.get("torch")
    if torch is None or stream == _PER_THREAD_STREAM or not torch.cuda.is_initialized():
        return None
    try:
        is_current = (torch._C._cuda_getCurrentRawStream(ordinal) or DEFAULT_STREAM) == stream
        return TorchAllocator(torch, ordinal, stream) if is_current else None
    except AttributeError:  # An unknown release of torch.
        return None
