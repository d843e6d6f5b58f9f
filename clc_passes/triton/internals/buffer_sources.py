"""Where a Triton launch gets its counter, table and workspace, on each vendor's GPUs."""

from collections.abc import Callable
from typing import Any

from ...contract.convention import MAY_OVERLAP_BIT
from ...contract.launch import Buffer, Memory


def nvidia_memory(ordinal: int) -> Callable[[int], Memory]:
    """Return a function from a stream to the memory for a launch on it."""
    from ...runtime.device import device_at
    from ...runtime.launch_memory import memory_of

    memory = memory_of(device_at(ordinal))
    memory.reserve()
    return memory.on


class AmdMemory:
    """AMD has no plans, so the only buffer is the tile counter, which torch allocates."""

    def __init__(self, stream: int) -> None:
        self._stream = stream

    def acquire(self, buffer: Buffer) -> Any:
        import torch

        stream = self._stream
        own = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
        with torch.cuda.stream(own):
            if torch.cuda.is_current_stream_capturing():
                return MAY_OVERLAP_BIT
            return torch.zeros(1, dtype=torch.int64, device="cuda")

    def release(self, buffer: Buffer, argument: Any) -> None:
        """Nothing is needed, since torch frees the tensor in stream order."""
