"""Where a kernel's variables lie during one launch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...errors import LaunchError, shown
from ...hardware.targets import Target

PRIVATE_SPACE = -1
_SHARED_SPACE = 3
_MAX_PRIVATE_BYTES = 512 * 1024
GARBAGE = 0x7FFF
_GAP = 1024
"""The gap between shared variables, so that an overrun of one does not land in the next."""


def garbage(size: int) -> np.ndarray:
    """Bytes that read as NaN in every float type."""
    return np.full(size // 2 + 1, GARBAGE, np.uint16).view(np.uint8)[:size]


class Span(NamedTuple):
    """Where a variable lies in each block's shared memory."""

    name: str
    offset: int
    size: int
    unit: str = "byte"


@dataclass(frozen=True)
class Variable:
    """A global, or an alloca. Dynamic shared memory has size 0."""

    name: str
    space: int
    size: int
    alignment: int | None
    value: bytes
    is_constant: bool


@dataclass(frozen=True)
class Buffer:
    """A named array in global memory."""

    name: str
    array: np.ndarray
    is_pending: bool = False
    """Whether the previous kernel may be writing it until `griddepcontrol.wait`."""
    is_private: bool = False
    is_argument: bool = True
    """Whether the kernel gets its first address. If not, it may get the address of any part."""

    def owns_any(self, pointers: Iterable[int]) -> bool:
        start, end = self.bounds
        return any(
            it == self.address or (not self.is_argument and start <= it < end) for it in pointers
        )

    @cached_property
    def address(self) -> int:
        return int(self.array.ctypes.data)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        start, end = np.lib.array_utils.byte_bounds(self.array)
        return start, end if self.array.size else start

    @cached_property
    def mark_bytes(self) -> int:
        """How many bytes in a row must hold the mark to count as unwritten, or 0 if none can.

        Two are enough only in 16-bit floats. In other types they may be real data.
        """
        if self.is_private or not self.array.flags.writeable:
            return 0
        return 2 if self.array.dtype.name.endswith("float16") else 4


class Layout:
    def __init__(
        self, variables: Sequence[Variable], dynamic_bytes: int, threads: int, target: Target
    ) -> None:
        self.dynamic_bytes = dynamic_bytes
        self.static_bytes = sum(it.size for it in variables if it.space == _SHARED_SPACE)
        if self.static_bytes + dynamic_bytes > target.shared_memory_bytes:
            raise LaunchError(
                f"{self.static_bytes} bytes of static and {shown(dynamic_bytes)} of dynamic shared "
                f"memory are more than the {target.shared_memory_bytes} of {target.name}; use less"
            )
        self.buffers: list[Buffer] = []
        self.private_bytes = 0
        self.spans = [Span("dynamic shared memory", _GAP, dynamic_bytes)]
        self.places = [self._place(variable) for variable in variables]
        """Each variable's address space, and its address or its offset there."""
        if self.private_bytes > _MAX_PRIVATE_BYTES:
            raise LaunchError(
                f"the kernel's allocas take {self.private_bytes} bytes in each thread, and no GPU "
                f"gives more than {_MAX_PRIVATE_BYTES}; pass that memory as an argument"
            )
        private = garbage(threads * self.private_bytes)
        self.private_start = private.ctypes.data
        if self.private_bytes:
            self.buffers.append(Buffer("private memory", private, is_private=True))

    def _place(self, variable: Variable) -> tuple[int, int]:
        if variable.space == PRIVATE_SPACE:
            offset = self.private_bytes
            self.private_bytes += _round_up(variable.size, 16)
            return PRIVATE_SPACE, offset
        if variable.space != _SHARED_SPACE:
            array = np.frombuffer(variable.value, np.uint8).copy()
            array.flags.writeable = not variable.is_constant
            self.buffers.append(Buffer(f"@{variable.name}", array))
            return 0, array.ctypes.data
        if variable.size == 0:
            return _SHARED_SPACE, _GAP
        last = self.spans[-1]
        # Align a variable no better than it asks, so that too small an alignment shows.
        offset = _round_up(last.offset + last.size + _GAP, _GAP) + (variable.alignment or 0) % _GAP
        self.spans.append(Span(f"@{variable.name}", offset, variable.size))
        return _SHARED_SPACE, offset


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
