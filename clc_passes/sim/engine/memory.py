"""Checks loads, stores and atomics, and gives each the host address to really use."""

import ctypes
import math

from .layout import PRIVATE_SPACE
from .races import Access, access_shared
from .rules import RuleError
from .shared import RANK_SHIFT, SHARED_SPACES, SHARED_WINDOW
from .sites import Site
from .threads import Thread


def variable_address(thread: Thread, site: Site, number: int) -> int:
    grid = thread.cluster.grid
    space, address = grid.layout.places[number]
    if space == PRIVATE_SPACE:
        resident = thread.block.sm * math.prod(grid.block) + thread.index
        return grid.layout.private_start + resident * grid.layout.private_bytes + address
    return address + (thread.block.rank << RANK_SHIFT) if space else address


def access_memory(
    thread: Thread, site: Access, address: int, size: int, stored: int | None = None
) -> int:
    if size == 0:
        return address
    is_shared = site.space in SHARED_SPACES or address >> 32 == SHARED_WINDOW >> 32
    if site.is_atomic and site.result_is_used:
        if is_shared:
            thread.pause(site)
        else:
            thread.cluster.events.retry(thread.wake, thread.failed_polls)
            thread.sleep(site)
    if is_shared:
        return access_shared(thread, site, address, size, stored)
    check_global(thread, site, address, size, site.alignment, site.writes)
    if site.is_atomic and site.result_is_used:
        poll = address, ctypes.string_at(address, size)
        thread.failed_polls = thread.failed_polls + 1 if poll == thread.last_poll else 0
        thread.last_poll = poll
    return address


def access_vector(thread: Thread, site: Access, pointers: int, mask: int, size: int) -> int:
    """A masked access to consecutive elements, or a gather or scatter."""
    lanes = [lane for lane in range(mask.bit_length()) if mask >> lane & 1]
    if site.attributes["gathers"]:
        return sum(
            access_memory(thread, site, pointers >> 64 * lane & 2**64 - 1, size) << 64 * lane
            for lane in lanes
        )
    starts = [
        access_memory(thread, site, pointers + lane * size, size) - lane * size for lane in lanes
    ]
    return starts[0] if starts else 0


def check_global(
    thread: Thread, site: Site, address: int, size: int, alignment: int, writes: bool
) -> None:
    grid = thread.cluster.grid
    grid.events.meter.touch(address)
    verb = "writes" if writes else "reads"
    around = [it for it, start, end in grid.buffers if start <= address <= end - size]
    if not around:
        raise RuleError(
            "out-of-bounds", site, f"in {thread} {verb} {size} bytes {_where(thread, address)}"
        )
    if address % alignment:
        where = _where(thread, address)
        message = f"in {thread} {verb} {where}, which is not aligned to {alignment} bytes"
        raise RuleError("misaligned", site, message)
    if writes and not any(buffer.array.flags.writeable for buffer in around):
        raise RuleError(
            "read-only", site, f"in {thread} {verb} {around[0].name}, which is read-only"
        )
    if around[0].is_pending and not thread.awaited_grid:
        message = (
            f"in {thread} {verb} {around[0].name}, which the previous kernel may still be writing"
        )
        raise RuleError("dependent-launch", site, message)


def _where(thread: Thread, address: int) -> str:
    buffers = thread.cluster.grid.buffers
    nearest = min(buffers, key=lambda it: max(it[1] - address, address - it[2] + 1), default=None)
    if nearest is None or abs(address - nearest[1]) > 2**36:
        return f"at address {address:#x}, which is in no argument"
    buffer, start, end = nearest
    return f"at byte {address - start} of {buffer.name} ({end - start} bytes)"
