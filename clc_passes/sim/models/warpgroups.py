"""The registers that warps hand to each other."""

from __future__ import annotations

import math

from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread, Warp
from .warps import WHOLE_WARP, Meeting, meet, wake_all

_REGISTERS_OF_SM, _FEWEST_REGISTERS, _MOST_REGISTERS = 2**16, 24, 256


class RegisterPool:
    """The registers that a block was launched with, which is at most what the kernel allows."""

    def __init__(self) -> None:
        self.gains: dict[Warp, int] = {}
        """How many registers each warp's threads have gained since the launch."""
        self.requests: list[tuple[list[Thread], int]] = []

    def grant(self) -> None:
        for request in sorted(self.requests, key=lambda it: it[1]):
            lanes, gain = request
            if sum((self.gains | {lanes[0].warp: gain}).values()) <= 0:
                self.gains[lanes[0].warp] = gain
                self.requests.remove(request)
                wake_all(lanes)


def set_register_count(thread: Thread, site: Site) -> None:
    """`setmaxnreg`, which waits until other warps have given up enough."""
    meet(thread, site, WHOLE_WARP, _warp_asks)


def _warp_asks(meeting: Meeting) -> None:
    first, stated = meeting.threads[0], meeting.site.attributes
    if stated["count"] % 8 or not _FEWEST_REGISTERS <= stated["count"] <= _MOST_REGISTERS:
        message = f"in {first} asks for {stated['count']} registers"
        raise RuleError("register-count", meeting.site, message)
    threads = first.block.size * max(math.prod(stated["minnctapersm"]), 1)
    at_first = min(_REGISTERS_OF_SM // threads, _MOST_REGISTERS, *stated["maxnreg"]) // 8 * 8
    pool = first.block.parts[RegisterPool]
    pool.requests.append((meeting.threads, stated["count"] - at_first))
    pool.grant()


def leave(warp: Warp) -> None:
    """Return an exited warp's registers to the pool."""
    if pool := warp.block.parts.get(RegisterPool):
        pool.gains[warp] = -_MOST_REGISTERS
        pool.grant()
