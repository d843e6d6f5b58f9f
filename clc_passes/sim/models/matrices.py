"""Instructions that all 32 lanes run together, and the layouts of those that move matrices."""

import numpy as np

from ..engine.atomics import Access
from ..engine.cpu_memory import cpu_view
from ..engine.rules import RuleError
from ..engine.shared_races import access_shared
from ..engine.sites import Site
from ..engine.threads import Thread
from .warps import WHOLE_WARP, Meeting, meet, wake_all

_LANES, ROW_BYTES = 32, 16


def places_of(shape: str, count: int, transposes: bool) -> np.ndarray:
    """For each byte of each lane of each register, where it lies in the rows."""
    register, lane, byte = np.indices((count, _LANES, 4))
    group, member = lane // 4, lane % 4
    if shape == "m16n16":
        row = register // 2 * 16 + 4 * member + byte
        column = group + 8 * (register % 2)
    elif shape == "m16n8":
        row, column = 8 * register + 2 * member + byte % 2, group + 8 * (byte // 2)
    elif transposes:
        row, column = 8 * register + 2 * member + byte // 2, 2 * group + byte % 2
    else:
        row, column = 8 * register + group, 4 * member + byte
    return np.asarray(row * ROW_BYTES + column).ravel()


def whole_warp(threads: list[Thread]) -> Site:
    """Check that all 32 lanes are at one op, and return it."""
    site = threads[0].site
    assert site is not None
    if (count := sum(it.site is site for it in threads)) != _LANES:
        message = f"in {threads[0]} needs a whole warp, and {count} lanes run"
        raise RuleError("warp-mask", site, message)
    return site


def _finish_gathering(meeting: Meeting) -> None:
    whole_warp(meeting.threads)
    wake_all(meeting.threads)


def gather(thread: Thread, site: Site) -> None:
    """Wait for the rest of the warp. This orders nothing."""
    meet(thread, site, WHOLE_WARP, _finish_gathering)


def store_row(thread: Thread, site: Access, address: int, source: int) -> int:
    """Store one lane's row of `stmatrix`. Returns the CPU address."""
    row = cpu_view(source, ROW_BYTES)
    cpu_address = access_shared(thread, site, address, ROW_BYTES, int.from_bytes(row, "little"))
    cpu_view(cpu_address, ROW_BYTES)[:] = row
    return cpu_address
