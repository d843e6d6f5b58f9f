"""Checks loads, stores and atomics, and maps each to an address in this process."""

import ctypes
import math

import numpy as np

from . import unwritten
from .atomics import Access
from .cpu_memory import cpu_view
from .global_races import access_global, check_store, tag_of, touch
from .grid import BufferRange, Grid
from .layout import PRIVATE_SPACE
from .ordering import Scope
from .rules import RuleError
from .shared import GLOBAL_SPACE, RANK_SHIFT, SHARED_SPACES, SHARED_WINDOW
from .shared_races import access_shared
from .sites import Site
from .threads import Thread

_PATIENT_POLLS, _STEPS_PER_FAILED_POLL = 64, 32
"""After this many failures, a poll counts as this many steps, so that a hang shows in seconds."""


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
    if is_shared and site.space == GLOBAL_SPACE:
        message = f"in {thread} is given an address in shared memory, as one in global memory"
        raise RuleError("out-of-bounds", site, message, case="space")
    if site.is_update and (site.result_is_used or site.is_exchange):
        _note_update(thread, site, address)
    if is_shared:
        if site.is_poll:
            thread.pause(site)
        return access_shared(thread, site, address, size, stored)
    if site.is_poll:
        thread.cluster.events.retry(thread.wake, thread.failed_polls)
        thread.sleep(site)
    grid = thread.cluster.grid
    if (found := _locate(thread, site, address, size, site.alignment, site.writes)) is None:
        return _scratch_address(thread, size)
    if found.shadow:
        access_global(thread, site, found.shadow, address, size)
    if site.is_update or not site.writes:
        unwritten.note_read(grid.events.meter, site, found.buffer, address, size)
    if site.is_poll:
        poll = address, ctypes.string_at(address, size)
        thread.failed_polls = thread.failed_polls + 1 if poll == thread.last_poll else 0
        thread.last_poll = poll
        grid.events.steps += _STEPS_PER_FAILED_POLL * (thread.failed_polls > _PATIENT_POLLS)
    if grid.config.substitution:
        reader = thread.cluster.first_block, thread.agent
        return grid.config.substitution.source(site, reader, thread.number, address, size)
    return address


def store_words(thread: Thread, site: Access, address: int, size: int, *words: int) -> int:
    """Check a store and carry it out. Returns the CPU address."""
    stored = words[0] if size <= 8 else sum(it << 64 * index for index, it in enumerate(words))
    cpu_address = access_memory(thread, site, address, size, stored)
    cpu_view(cpu_address, size)[:] = stored.to_bytes(size, "little")
    if thread.racing_stores:
        check_store(thread, site)
    return cpu_address


class _ScratchBuffers(dict[int, np.ndarray]):
    """The memory that out-of-bounds accesses use when that rule is waived, by size."""


def _scratch_address(thread: Thread, size: int) -> int:
    """Where `out-of-bounds` is waived, a stray load gives zeros and a stray store is dropped."""
    room = thread.cluster.grid.parts[_ScratchBuffers].setdefault(size, np.zeros(size, np.uint8))
    room[:] = 0
    return int(room.ctypes.data)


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
) -> int:
    """Check and record the access of a copy, or of a reduction with a `scope`.

    Returns the address to really use.
    """
    grid, tag = thread.cluster.grid, tag_of(site, writes, scope)
    if not grid.is_unusual(site, thread.number, address % 2**64, size, alignment - 1, tag):
        return address
    if (found := _locate(thread, site, address, size, alignment, writes)) is None:
        return _scratch_address(thread, size)
    if found.shadow:
        touch(thread, site, found.shadow, address, size, tag)
    if scope is not None or not writes:
        unwritten.note_read(grid.events.meter, site, found.buffer, address, size)
    return address


def _locate(
    thread: Thread, site: Site, address: int, size: int, alignment: int, writes: bool
) -> BufferRange | None:
    grid = thread.cluster.grid
    grid.events.meter.touch(address)
    verb = "writes" if writes else "reads"
    found = [it for it in grid.buffers_of(site) if it.start <= address <= it.end - size]
    if not found:
        if "out-of-bounds" in grid.config.waived:
            return None
        why, case = _why_outside(grid, site, address, size)
        message = f"in {thread} {verb} {size} bytes {grid.place_of(address, site)}{why}"
        raise RuleError("out-of-bounds", site, message, case=case)
    name = found[0].buffer.name
    if address % alignment:
        where = grid.place_of(address, site)
        message = f"in {thread} {verb} {where}, which is not aligned to {alignment} bytes"
        raise RuleError("misaligned", site, message)
    if writes and not any(it.buffer.array.flags.writeable for it in found):
        raise RuleError("read-only", site, f"in {thread} {verb} {name}, which is read-only")
    if found[0].buffer.is_pending and not thread.awaited_grid:
        message = f"in {thread} {verb} {name}, which the previous kernel may still be writing"
        raise RuleError("dependent-launch", site, message)
    return found[0]


def _why_outside(grid: Grid, site: Site, address: int, size: int) -> tuple[str, str]:
    """Explain an out-of-bounds access. Returns the end of the message, and the rule's case."""
    own = grid.nearest(address, site)
    for unit in (own.buffer.array.itemsize, 1) if own else ():
        assert own is not None
        offset, turn = (address - own.start + 2**63) % 2**64 - 2**63, unit << 32
        if -turn // 2 <= offset < 0 and own.start + offset + turn < own.end:
            meant = (offset + turn) // unit
            what = "byte" if unit < own.buffer.array.itemsize else "element"
            return f", since the offset of {what} {meant} overflows 32 bits and wraps", "wrap"
        if -turn // 2 <= offset <= -turn // 8:
            return ", at an offset that seems to have overflowed 32 bits and wrapped", "wrap"
    for other in grid.buffers:
        if other.start <= address < other.end and other is not own:
            return f", which lies in {other.buffer.name}", "stray"
    return "", "stray" if own and address < own.start else ""
