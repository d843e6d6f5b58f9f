"""The C structs through which native code and the runner share a warp and a block.

A warp's state is followed by its registers. Each of those is an array of its 32 lanes.
"""

import ctypes
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from ..engine.sites import Site

LANES, ALL_LANES = 32, 0xFFFFFFFF
WORDS = 16
"""The most operands that a model takes."""
PAGE_REQUEST = 1
"""A special `request`, which asks the runner to prepare a page of stamps."""

WARP, WARPGROUP, BLOCK = range(3)
"""Which threads meet at an instruction. Each named barrier is `BLOCK` plus its number."""

_MASK, _WORD = ctypes.c_uint32, ctypes.c_uint64


class WarpState(ctypes.Structure):
    _fields_ = (
        ("places", _WORD * LANES),  # The entry that each lane runs next.
        ("words", _WORD * LANES * WORDS),  # A model's operands, and then its results.
        ("members", _MASK),
        ("live", _MASK),
        ("runnable", _MASK),
        ("parked", _MASK),  # The lanes that wait at their entry for others to come.
        ("asking", _MASK),
        ("scope", _MASK),  # The scope of the meeting that the parked lanes wait for.
        ("resume", _WORD),  # The entry at which they go on after it.
        ("request", _WORD),  # If not 0, native code has stopped for the runner.
        ("synced", _WORD),  # The time at which its lanes last released to each other.
        ("iterations", _WORD),  # Iterations of counted loops.
        ("rounds", _WORD),  # Iterations of unbounded loops.
        ("number", _WORD),  # The number of its first thread.
        ("block", _WORD),
        ("meter", _WORD),
    )


class BlockState(ctypes.Structure):
    _fields_ = (
        ("first_warp", _WORD),
        ("end", _WORD),
        ("stride", _WORD),
        ("number", _WORD),
        ("size", _WORD),
        ("synced", _WORD),  # The time of its last barrier.
        ("is_watched", _WORD),
        ("is_irregular", _WORD),  # Once set, models handle all of the block's meetings.
        ("has_woken", _WORD),  # Whether lanes of other warps have become runnable.
        ("origin", _WORD),  # The CPU address of its shared memory.
        ("base", _WORD),  # Its rank's part of a shared address.
        ("spans", _WORD),  # The start and end of each shared variable, and then zeros.
        ("covered", _WORD),  # For each access, whether a watched block has made it.
        ("regions", _WORD),  # For each access, the regions that it may touch.
        ("parameters", _WORD),
        ("ids", _WORD * 6),  # The block's id, and then its cluster's.
        ("page", _WORD * 3),  # The shadow, the address and the size for a `PAGE_REQUEST`.
    )


class Calling(Enum):
    """How the runner calls a model."""

    MAY_SLEEP = auto()
    """It is called for each thread, on the thread's own stack."""
    AT_ONCE = auto()
    """It is called for each thread, and never sleeps."""
    FOR_WARP = auto()
    """It is called once, with all 32 threads and the first one's operands, and never sleeps."""


class Request(NamedTuple):
    model: Callable[..., Any]
    site: Site
    calling: Calling
    given: int
    """How many operands are given."""
    absent: tuple[int, ...]
    """The positions of the optional operands that are left out."""
