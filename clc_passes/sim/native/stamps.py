"""The native fast path of `global_races.touch`, for accesses that conflict with no other."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

from ..engine import unwritten
from ..engine.grid import BufferRange, Grid
from ..engine.meter import LINE_SHIFT, LINES, SITES, Meter
from ..engine.shadow import (
    PAGE_SHIFT,
    SHIFT_MASK,
    SITE_SHIFT,
    STAMPS,
    STRENGTH,
    THREAD_SHIFT,
    THREADS,
    TIME_SHIFT,
    WARP_SHIFT,
    WRITES,
    Shadow,
)
from ..engine.sites import Site
from .code import Code, Function, Value, Variable
from .jit import address_of

USUAL, UNUSUAL, NO_PAGE = range(3)
"""The outcomes of a check: recorded, left to the engine, or in need of a page of stamps."""
_WORD = 8


class Region(ctypes.Structure):
    """A buffer that native code may check alone. A region whose `end` is 0 ends a list."""

    _fields_ = (
        ("start", ctypes.c_uint64),
        ("end", ctypes.c_uint64),
        ("writable", ctypes.c_uint64),
        ("shadow", ctypes.c_uint64),
        ("mark_bytes", ctypes.c_uint64),
    )


def regions_of(ranges: list[BufferRange]) -> ctypes.Array[Region]:
    regions = [
        Region(
            start,
            end,
            buffer.array.flags.writeable,
            ctypes.addressof(shadow) if shadow else 0,
            buffer.mark_bytes,
        )
        for buffer, start, end, shadow in ranges
        if not buffer.is_pending and end
    ]
    return (Region * (len(regions) + 1))(*regions)


class Accessor(NamedTuple):
    """The thread that makes an access."""

    meter: Value
    number: Value
    is_harmless: Callable[[Value], Value] | None = None
    """Says whether an earlier stamp of the same cluster is known to be ordered before this access.
    """


def note_progress(meter: Value, address: Value) -> None:
    """Emit the native form of `Meter.touch`."""
    code, line = meter.code, meter + Meter.touched.offset + (address >> LINE_SHIFT & LINES - 1)
    meter[Meter.new_lines] += (code.load(line, 8) ^ 1).resize(64)
    code.store(line, code.constant(1, "i8"))


def check_access(
    who: Accessor, regions: Value, address: Value, size: Value, alignment_mask: Value, tag: Value
) -> tuple[Value, Value]:
    """Checks bounds, alignment and races. Returns the outcome, and the region if there is one."""
    code, end = address.code, address.apply("uadd.sat", size)
    outcome, found = Variable(code.word(UNUSUAL)), Variable(regions)
    with code.loop() as go_on_if:
        region = found.get()
        is_within = address.compare("uge", region[Region.start])
        is_within &= end.compare("ule", region[Region.end])
        is_within &= (tag & WRITES).compare("ule", region[Region.writable])
        go_on_if(~is_within & region[Region.end].is_set())
        found.set(region + ctypes.sizeof(Region))
    region = found.get()
    with code.when(region[Region.end].is_set() & (address & alignment_mask).compare("eq", 0)):
        outcome.set(USUAL)
        with code.when(region[Region.shadow].is_set()):
            _record(who, region[Region.shadow], address, size, tag, outcome)
    return outcome.get(), region


def note_unwritten(meter: Value, region: Value, address: Value, size: int, tag: Value) -> None:
    """Emit the native form of `unwritten.note_read`. `size` must be a power of two."""
    code, halves = meter.code, max(size // 2, 2)
    start = address & -4
    marks = code.load(start, 16, halves).compare("eq", unwritten.MARK).packed().resize(64)
    with code.when(marks.is_set()):
        own = marks & (marks.like(1) << (address >> 1 & 1)) if size < 4 else marks
        unit, words = region[Region.mark_bytes], marks & marks >> 1 & 0x5555
        marks = unit.compare("eq", 2).select(own, unit.is_set().select(words, 0))
        place = meter + Meter.unwritten.offset + (tag >> SITE_SHIFT & SITES - 1) * _WORD
        with code.when(marks.is_set() & code.load(place, 64).compare("eq", 0)):
            code.store(place, (start + marks.zeroes("t") * 2).apply("umax", address))
            meter[Meter.read_unwritten] = 1


def _record(
    who: Accessor, shadow: Value, address: Value, size: Value, tag: Value, outcome: Variable
) -> None:
    code, meter = address.code, who.meter
    offset = address - shadow[Shadow.start]
    page = code.load(shadow[Shadow.pages] + (offset >> PAGE_SHIFT) * _WORD, 64)
    shift, edges, within = page & SHIFT_MASK, address | size, offset & (1 << PAGE_SHIFT) - 1
    is_ready = page.is_set() & (edges >> shift << shift).compare("eq", edges)
    may_release = (tag & STRENGTH).is_set() & meter[Meter.has_releases].is_set()
    is_odd = may_release | (within + size - 1).compare("uge", 1 << PAGE_SHIFT)
    outcome.set(is_odd.select(UNUSUAL, is_ready.select(page.like(USUAL), NO_PAGE)))
    own = tag | who.number << THREAD_SHIFT | meter[Meter.time] << TIME_SHIFT
    row = Variable((page ^ shift) + (within >> shift) * (STAMPS * _WORD))
    end = row.get() + (size >> shift) * (STAMPS * _WORD)
    with code.loop() as go_on_if:
        go_on_if(outcome.get().compare("eq", USUAL) & row.get().compare("ult", end))
        _stamp(who, row.get(), own, outcome)
        row.set(row.get() + STAMPS * _WORD)


def _stamp(who: Accessor, row: Value, own: Value, outcome: Variable) -> None:
    code, meter = row.code, who.meter

    def is_near(stamp: Value) -> Value:
        agent = (stamp >> THREAD_SHIFT & THREADS - 1) - meter[Meter.first_number]
        is_recent = (stamp >> TIME_SHIFT).compare("uge", meter[Meter.start])
        return agent.compare("ult", meter[Meter.threads]) & is_recent

    def distance(stamp: Value) -> Value:
        """Emit the native form of `global_races._distance`."""
        unlike = (stamp ^ own) >> THREAD_SHIFT & THREADS - 1
        inside = unlike.is_set().resize(64) + (unlike >> WARP_SHIFT).is_set().resize(64)
        return is_near(stamp).select(inside, stamp.is_set().select(inside.like(3), 0))

    write, latest, spare = (code.load(row + index * _WORD, 64) for index in range(STAMPS))
    for other in (write, latest, spare):
        conflicts = ((own | other) & WRITES).is_set()
        conflicts &= (own & other & STRENGTH).compare("ne", STRENGTH)
        with code.when(other.is_set() & conflicts), code.when(distance(other).is_set()):
            meets = meter[Meter.ignores_races].compare("eq", 0)
            if who.is_harmless is not None:
                meets &= ~(is_near(other) & who.is_harmless(other))
            outcome.set(meets.select(UNUSUAL, outcome.get()))
    is_store = (own & (WRITES | STRENGTH)).compare("eq", WRITES)
    with code.when(outcome.get().compare("eq", USUAL)):
        with code.when(is_store):
            for index, stamp in enumerate((own, own.like(0), own.like(0))):
                code.store(row + index * _WORD, stamp)
        with code.when(~is_store):
            code.store(row + _WORD, own)
            with code.when(latest.is_set()):
                far = distance(latest)
                is_farther = far.is_set() & far.compare("uge", distance(spare))
                code.store(row + 2 * _WORD, is_farther.select(latest, spare))


@functools.cache
def access_checker() -> Function:
    """Says whether the engine must look at one access of any size."""
    code = Code()
    meter, regions, number, address, size, alignment_mask, tag = (
        code.parameter() for _ in range(7)
    )
    note_progress(meter, address)
    outcome, region = check_access(
        Accessor(meter, number), regions, address, size, alignment_mask, tag
    )
    is_read = (tag & (WRITES | STRENGTH)).compare("ne", WRITES)
    end = (outcome.compare("eq", USUAL) & is_read).select(address + size, 0)
    with code.steps(address, end, 2) as half:
        note_unwritten(meter, region, half, 2, tag)
    return code.finish(outcome.compare("ne", USUAL))


class RegionLists(dict[int, int]):
    """The address of each op's list of regions. It also gives the grid its native check."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._meter = grid, ctypes.addressof(grid.events.meter)
        self._lists: list[object] = []
        grid.is_unusual = self._is_unusual

    def of(self, site: Site) -> int:
        ranges = self._grid.buffers_of(site)
        if id(ranges) not in self:
            self._lists.append(regions := regions_of(ranges))
            self[id(ranges)] = ctypes.addressof(regions)
        return self[id(ranges)]

    def _is_unusual(self, site: Site, *facts: int) -> bool:
        return bool(_checker()(self._meter, self.of(site), *facts) & 1)


@functools.cache
def _checker() -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_uint8, *[ctypes.c_uint64] * 7)(address_of(access_checker()))
