"""Checks loads, stores and atomics, and gives each the host address to really use."""

import ctypes
import math

from .atomics import Access
from .global_races import access_global, tag_of, touch
from .layout import PRIVATE_SPACE
from .ordering import Scope
from .races import access_shared
from .rules import RuleError
from .shadow import Shadow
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
    if site.is_update and (site.result_is_used or site.is_exchange):
        _note_update(thread, site, address)
    if is_shared:
        if site.is_poll:
            thread.pause(site)
        return access_shared(thread, site, address, size, stored)
    if site.is_poll:
        thread.cluster.events.retry(thread.wake, thread.failed_polls)
        thread.sleep(site)
    if shadow := _locate(thread, site, address, size, site.alignment, site.writes):
        access_global(thread, site, shadow, address, size)
    if site.is_poll:
        poll = address, ctypes.string_at(address, size)
        thread.failed_polls = thread.failed_polls + 1 if poll == thread.last_poll else 0
        thread.last_poll = poll
    return address


def _note_update(thread: Thread, site: Site, address: int) -> None:
    grid = thread.cluster.grid
    if "atomic" not in grid.causes:
        counter = grid.config.counter
        if counter is not None and 0 <= address - counter.ctypes.data < counter.nbytes:
            grid.causes.setdefault("placement", (site, "workers take their tiles here"))
        else:
            grid.causes["atomic"] = site, "the order of threads at this atomic may be why"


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
    thread: Thread,
    site: Site,
    address: int,
    size: int,
    alignment: int,
    writes: bool,
    scope: Scope | None = None,
) -> None:
    """Check and record the access of a copy, or of a reduction with a `scope`."""
    if shadow := _locate(thread, site, address, size, alignment, writes):
        touch(thread, site, shadow, address, size, tag_of(site, writes, scope))


def _locate(
    thread: Thread, site: Site, address: int, size: int, alignment: int, writes: bool
) -> Shadow | None:
    grid = thread.cluster.grid
    grid.events.meter.touch(address)
    verb = "writes" if writes else "reads"
    found = [it for it in grid.buffers if it[1] <= address <= it[2] - size]
    around = [it[0] for it in found]
    if not around:
        raise RuleError(
            "out-of-bounds", site, f"in {thread} {verb} {size} bytes {grid.place_of(address)}"
        )
    if address % alignment:
        where = grid.place_of(address)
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
    return found[0][3]
