"""Checks that each access to global memory is ordered after those that it conflicts with."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from .atomics import Access, ReleaseSequence, may_release
from .ordering import GLOBAL, Others, Scope
from .rules import RuleError
from .shadow import (
    SITE_SHIFT,
    SITES,
    STRENGTH,
    STRENGTH_SHIFT,
    THREAD_SHIFT,
    THREADS,
    TIME_SHIFT,
    WRITES,
    Shadow,
)
from .sites import Site
from .threads import Thread, describe_resident


class Sequences(dict[int, tuple[int, ReleaseSequence]]):
    """By address, each with the stamp of the plain write that it follows."""


class _Suspect(NamedTuple):
    """A store that races, which is harmless if it changes nothing."""

    shadow: Shadow
    granule: int
    stamp: int
    rival: int
    before: bytes


def tag_of(site: Site, writes: bool, scope: Scope | None) -> int:
    """The fields of a stamp that depend only on the op. `scope` is None for a plain access."""
    strength = 0 if scope is None else scope + 1
    number = site.number if site.number < SITES else 0
    return writes | strength << STRENGTH_SHIFT | number << SITE_SHIFT


def access_global(thread: Thread, site: Access, shadow: Shadow, address: int, size: int) -> None:
    """Check and record a load, a store or an atomic. A store is followed by `check_store`."""
    tag = tag_of(site, site.writes, site.scope if site.is_atomic else None)
    is_store = site.writes and not site.is_update
    if not site.is_atomic:
        return touch(thread, site, shadow, address, size, tag, is_store)
    grid, first = thread.cluster.grid, shadow.granules(address, size)[0]
    sequences = grid.parts[Sequences]
    plain_write, sequence = sequences.get(address, (0, None))
    if plain_write != shadow.stamps[first]:
        sequence = None
    if sequence is not None and site.is_poll:
        sequence.take(thread, site)
    touch(thread, site, shadow, address, size, tag, is_store)
    if site.writes and sequence is None and may_release(thread, site):
        sequence = ReleaseSequence()
        sequences[address] = shadow.stamps[first], sequence
        grid.events.meter.has_releases = 1
    if site.writes and sequence is not None:
        sequence.give(thread, site)


def touch(
    thread: Thread,
    site: Site,
    shadow: Shadow,
    address: int,
    size: int,
    tag: int,
    is_store: bool = False,
) -> None:
    """Check and record any access."""
    stamp = tag | thread.number << THREAD_SHIFT | thread.cluster.time << TIME_SHIFT
    observes = isinstance(site, Access) and site.is_poll
    granules, stamps = shadow.granules(address, size), shadow.stamps
    last = following = rival = None
    for at in granules:
        row = stamps[at], stamps[at + 1], stamps[at + 2]
        if row != last:
            rival = next((it for it in row if it and _races(thread, stamp, it)), None)
            last, following = row, _recorded(thread, stamp, row, observes)
        if rival and is_store:
            before = ctypes.string_at(shadow.address_of(at), 1 << shadow.shift)
            thread.suspects += (_Suspect(shadow, at, stamp, rival, before),)
            continue
        if rival:
            _report(thread, site, shadow.address_of(at), stamp, rival)
        assert following is not None
        stamps[at], stamps[at + 1], stamps[at + 2] = following


def check_store(thread: Thread, site: Site) -> None:
    """Judge a store that has been carried out. One that changed nothing counts as a read."""
    suspects, thread.suspects = thread.suspects, ()
    for shadow, at, stamp, rival, before in suspects:
        address, stamps = shadow.address_of(at), shadow.stamps
        if ctypes.string_at(address, len(before)) != before:
            _report(thread, site, address, stamp, rival)
        if not _is_one_op_of_warp(thread, stamp, rival):
            _warn(thread, site, address, stamp, rival, ", though it stores the value that is there")
        row = stamps[at] & ~WRITES, stamps[at + 1], stamps[at + 2]
        stamps[at], stamps[at + 1], stamps[at + 2] = _recorded(thread, stamp & ~WRITES, row, False)


def _number(stamp: int) -> int:
    return stamp >> THREAD_SHIFT & THREADS - 1


def _agent(thread: Thread, stamp: int) -> int | None:
    """Who made the stamp, if that is a thread of the same cluster."""
    cluster = thread.cluster
    agent = _number(stamp) - cluster.first_number
    is_near = 0 <= agent < cluster.threads_count and stamp >> TIME_SHIFT >= cluster.start
    return agent if is_near else None


def _recorded(thread: Thread, stamp: int, row: tuple[int, ...], observes: bool) -> tuple[int, ...]:
    """A granule's stamps after an access. The spare one prefers another cluster's access."""
    if stamp & (WRITES | STRENGTH) == WRITES:
        return stamp, 0, 0
    write, latest, spare = row
    if observes:  # What follows an atomic read also follows the atomic writes that it has seen.
        latest, spare = (0 if it & WRITES else it for it in (latest, spare))
    agent = _agent(thread, latest)
    keeps_spare = agent is not None and spare and _agent(thread, spare) is None
    if latest and agent != thread.agent and not keeps_spare:
        spare = latest
    return write, stamp, spare


def _races(thread: Thread, stamp: int, other: int) -> bool:
    agent = _agent(thread, other)
    if not (stamp | other) & WRITES or agent == thread.agent:
        return False
    needed = Scope.DEVICE
    if agent is not None:
        if thread.view.covers(GLOBAL, agent, other >> TIME_SHIFT):
            return False
        needed = Scope.BLOCK if agent // thread.block.size == thread.block.rank else Scope.CLUSTER
    if min(stamp & STRENGTH, other & STRENGTH) >> STRENGTH_SHIFT > needed:
        return False
    return not _is_among(thread, other, thread.view.others)


def _is_among(thread: Thread, stamp: int, known: Others) -> bool:
    slot, agent = divmod(_number(stamp), thread.cluster.threads_count)
    times = known.get(thread.cluster.grid.tenant(slot, stamp >> TIME_SHIFT).key)
    return times is not None and times.item(agent) >= stamp >> TIME_SHIFT


def _is_one_op_of_warp(thread: Thread, stamp: int, other: int) -> bool:
    agent, warp = _agent(thread, other), thread.warp.threads
    is_same_op = not (stamp ^ other) >> SITE_SHIFT & SITES - 1
    return is_same_op and agent is not None and warp[0].agent <= agent <= warp[-1].agent


def _report(thread: Thread, site: Site, address: int, stamp: int, rival: int) -> None:
    # The programming guide's own last-block reduction reads through volatile, with no acquire.
    is_volatile_read = stamp & STRENGTH and not stamp & WRITES and not rival & STRENGTH
    if is_volatile_read and _is_among(thread, rival, thread.cluster.grid.published):
        return _warn(thread, site, address, stamp, rival, ", which is released but not acquired")
    why = ", since a scope leaves one of them out" if stamp & STRENGTH and rival & STRENGTH else ""
    raise RuleError("global-race", site, *_account(thread, address, stamp, rival, why))


def _warn(thread: Thread, site: Site, address: int, stamp: int, rival: int, why: str) -> None:
    warnings = thread.cluster.grid.warnings
    if warnings.is_new("benign-race", site):
        warnings.add("benign-race", site, *_account(thread, address, stamp, rival, why))


def _account(
    thread: Thread, address: int, stamp: int, rival: int, why: str
) -> tuple[str, list[tuple[Site, str]]]:
    grid = thread.cluster.grid
    other_site = grid.sites[rival >> SITE_SHIFT & SITES - 1]
    earlier = "write" if rival & WRITES or getattr(other_site, "writes", False) else "read"
    slot, agent = divmod(_number(rival), thread.cluster.threads_count)
    other = describe_resident(grid, grid.tenant(slot, rival >> TIME_SHIFT).first_block, agent)
    verb = "writes" if stamp & WRITES else "reads"
    message = f"in {thread} {verb} {grid.place_of(address)}, and races with a {earlier} by {other}"
    return message + why, [(other_site, f"the {earlier} is here")] if other_site else []
