"""The steps of one launch, as data. Every launcher follows them, in Python or in emitted IR."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from .grid import Size


class AddedParameter(NamedTuple):
    name: str
    type: str


class Buffer(NamedTuple):
    """Device memory that a launch needs. The kernel still runs correctly if its address is 0."""

    parameter: AddedParameter
    byte_count: Size
    captured_byte_count: Size
    """The size for a launch that is captured in a graph, whose executables may overlap."""
    is_zeroed: bool
    """Whether it must start as zeroes. The kernel then leaves it ready for the stream's next
    launch."""


class Memory(Protocol):
    """Where a launcher gets its buffers."""

    def acquire(self, buffer: Buffer) -> Any:
        """Get the buffer, and return the argument to pass for it."""

    def release(self, buffer: Buffer, argument: Any) -> None:
        """Called once the kernel is queued."""


class LaunchSteps(NamedTuple):
    grid: tuple[Size, Size, Size]
    """The grid to launch, which may differ from the logical grid."""
    arguments: tuple[Size, ...]
    """The arguments that follow the kernel's own, with 0 in the place of each buffer."""
    buffers: tuple[tuple[int, Buffer], ...]
    """The buffers to get, each with its position in `arguments`."""

    def run(self, memory: Memory, start: Callable[[Sequence[Any]], Any]) -> Any:
        """Get the buffers, pass the added arguments to `start`, and give the buffers back."""
        arguments, acquired = list(self.arguments), 0
        try:
            for position, buffer in self.buffers:
                arguments[position] = memory.acquire(buffer)
                acquired += 1
            return start(arguments)
        finally:
            for position, buffer in self.buffers[:acquired]:
                memory.release(buffer, arguments[position])
