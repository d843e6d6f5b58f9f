"""Ops that the lanes of a warp run together."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from ..engine.ordering import converge, synchronise
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .registry import models

WHOLE_WARP = 0xFFFFFFFF
_UNDEFINED = 0x7FFF7FFF
SURELY_USED = "surely_used"
"""Marks a shuffle whose result every lane goes on to store."""


@dataclass(slots=True)
class Meeting:
    """Lanes that wait for the rest of their mask. Lanes that have exited are not waited for."""

    site: Site
    missing: int
    threads: list[Thread] = field(default_factory=list)


class Meetings(dict[tuple[int, Callable[[Meeting], None]], Meeting]):
    """A warp's open meetings, by their mask and by what ends them."""


def meet(
    thread: Thread, site: Site, mask: int, finish: Callable[[Meeting], None], value: Any = None
) -> Any:
    """Wait for the lanes of `mask`. The last calls `finish`, which sets each lane's result."""
    warp, key = thread.warp, (mask, finish)
    meetings = warp.parts[Meetings]
    meeting = meetings.get(key)
    if meeting is None:
        meeting = meetings[key] = Meeting(site, (mask & warp.live_mask).bit_count())
    if not mask >> thread.index - warp.first_index & 1:
        raise RuleError("warp-mask", site, f"in {thread} has the mask {mask:#x}")
    thread.value, thread.site = value, site
    meeting.threads.append(thread)
    meeting.missing -= 1
    if not meeting.missing:
        del meetings[key]
        finish(meeting)
    thread.cluster.suspend()
    return thread.value


def as_warp(
    thread: Thread, site: Site, act: Callable[[list[Thread]], None], value: Any = None
) -> Any:
    """An op of the whole warp, which `act` carries out once, between two barriers of the lanes."""
    return meet(thread, site, WHOLE_WARP, _finisher(act), value)


@functools.cache
def _finisher(act: Callable[[list[Thread]], None]) -> Callable[[Meeting], None]:
    def finish(meeting: Meeting) -> None:
        threads = sorted(meeting.threads, key=attrgetter("index"))
        order(threads)
        act(threads)
        order(threads)
        wake_all(threads)

    return finish


def leave(thread: Thread) -> None:
    """Stop waiting for a lane that has exited."""
    if meetings := thread.warp.parts.get(Meetings):
        for (mask, finish), meeting in list(meetings.items()):
            meeting.missing -= mask >> thread.lane & 1
            if not meeting.missing:
                del meetings[mask, finish]
                finish(meeting)


def wake_all(threads: list[Thread]) -> None:
    """Wake lanes of one warp."""
    threads[0].wake()
    threads[0].warp.ready += threads[1:]


def order(threads: list[Thread]) -> None:
    """Let each of some lanes release to all the others."""
    view = synchronise(threads[0].cluster, threads)
    for thread in threads:
        thread.view = view


def _finish_sync(meeting: Meeting) -> None:
    order(meeting.threads)
    wake_all(meeting.threads)


@models("nvvm.bar.warp.sync")
def warp_sync(thread: Thread, site: Site, mask: int = WHOLE_WARP) -> None:
    meet(thread, site, mask, _finish_sync)


def _share(meeting: Meeting) -> None:
    """Give every lane the values of all, by lane."""
    first = meeting.threads[0].warp.first_index
    values = {thread.index - first: thread.value for thread in meeting.threads}
    for thread in meeting.threads:
        thread.value = values
    wake_all(meeting.threads)


def share_in_order(meeting: Meeting) -> None:
    """Share the lanes' values and order their accesses, which `gpu.all_reduce` relies on."""
    order(meeting.threads)
    _share(meeting)


def _value_of(values: dict[int, int], lane: int, thread: Thread, site: Site) -> int:
    """A lane's value. An absent lane gives garbage that varies by seed, so that a use shows."""
    if lane in values:
        return values[lane]
    grid = thread.cluster.grid
    message = f"in {thread} reads lane {lane}, which takes no part"
    if site.attributes.get(SURELY_USED):
        raise RuleError("warp-mask", site, f"{message}, and the result is stored")
    grid.warnings.add("undefined-lane", site, message)
    grid.causes.setdefault("undefined", (site, "this op reads a lane that takes no part"))
    return _UNDEFINED ^ grid.events.choices.seed % 0x80


def _source_lane(kind: str, lane: Any, offset: Any, first: Any) -> Any:
    if kind == "up":
        return lane - offset
    if kind == "down":
        return lane + offset
    return first | offset if kind == "idx" else lane ^ offset


def shuffle_source(kind: str, lane: Any, offset: Any, clamp: Any) -> tuple[Any, Any]:
    """The lane to read, and its bound. The operands may be ints or native `Value`s."""
    segment = clamp >> 8 & 31
    offset &= ~segment & 31 if kind == "idx" else 31
    return _source_lane(kind, lane, offset, lane & segment), lane & segment | clamp & 31 & ~segment


@models("nvvm.shfl.sync")
def shuffle(thread: Thread, site: Site, mask: int, value: int, offset: int, clamp: int) -> Any:
    # `gpu.all_reduce` becomes these on AMD too, where it treats a wave as two halves.
    half, lane = thread.lane & 32, thread.lane & 31
    values = meet(thread, site, mask << half, share_in_order, value)
    kind = site.attributes["kind"]
    source, bound = shuffle_source(kind, lane, offset, clamp)
    is_valid = source >= bound if kind == "up" else source <= bound
    result = _value_of(values, half + source, thread, site) if is_valid else value
    return (result, is_valid) if "return_value_and_is_valid" in site.attributes else result


@models("gpu.shuffle")
def portable_shuffle(thread: Thread, site: Site, value: int, offset: int, width: int) -> Any:
    """Shuffle among the first `width` lanes on NVIDIA, and within each run of so many on AMD."""
    target, lane = thread.cluster.grid.target, thread.lane
    width = min(width, target.warp_size)
    first = lane // width * width if target.vendor == "amd" and width else 0
    values = meet(thread, site, (1 << width) - 1 << first, share_in_order, value)
    source = _source_lane(site.attributes["mode"], lane, offset % target.warp_size, 0)
    is_valid = 0 <= source < first + width
    return _value_of(values, source, thread, site) if is_valid else value, is_valid


@models("gpu.subgroup_broadcast")
def broadcast(thread: Thread, site: Site, value: int, lane: int | None = None) -> int:
    lanes = thread.cluster.grid.target.warp_size
    values = meet(thread, site, (1 << lanes) - 1, share_in_order, value)
    return _value_of(values, min(values) if lane is None else lane, thread, site)


@models("nvvm.vote.sync")
def vote(thread: Thread, site: Site, mask: int, predicate: int) -> int:
    votes = meet(thread, site, mask, share_in_order, predicate)
    count, kind = sum(votes.values()), site.attributes["kind"]
    if kind == "ballot":
        return sum(bit << lane for lane, bit in votes.items())
    return {"any": count > 0, "all": count == len(votes), "uni": count in (0, len(votes))}[kind]


@models("nvvm.match.sync")
def match(thread: Thread, site: Site, mask: int, value: int) -> Any:
    values = meet(thread, site, mask, share_in_order, value)
    alike = sum(1 << lane for lane, other in values.items() if other == value)
    if site.attributes["kind"] == "any":
        return alike
    all_alike = alike.bit_count() == len(values)
    return mask * all_alike, all_alike


@models("nvvm.elect.sync")
def elect(thread: Thread, site: Site, mask: int = WHOLE_WARP) -> int:
    return elect_lane(thread, site, mask) & 1


def _finish_election(meeting: Meeting) -> None:
    converge(meeting.threads[0].cluster, meeting.threads)
    lowest = min(thread.index for thread in meeting.threads)
    for thread in meeting.threads:
        thread.value = lowest
    wake_all(meeting.threads)


def elect_lane(thread: Thread, site: Site, mask: int) -> int:
    """Elect a lane. Returns its number shifted left by one, with bit 0 set in that lane."""
    index = meet(thread, site, mask, _finish_election)
    return 2 * (index - thread.warp.first_index) + (index == thread.index)


def elect_first(threads: list[Thread], site: Site) -> None:
    """Model `elect` for a warp whose lanes have all arrived."""
    converge(threads[0].cluster, threads)


class ActiveLanes(dict[Site, list[int]]):
    """The lanes of a warp that have just come to each op."""


@models("llvm.nvvm.activemask")
def active_mask(thread: Thread, site: Site) -> int:
    """Give the lanes that arrive in the same turn, which is one answer that a GPU may give."""
    active = thread.warp.parts[ActiveLanes]
    lanes = active.setdefault(site, [])
    lanes.append(thread.lane)
    thread.pause(site)
    if active.get(site) is lanes:
        del active[site]
    return sum(1 << lane for lane in lanes)
