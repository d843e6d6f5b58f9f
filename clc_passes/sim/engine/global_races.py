"""Checks that each access to global memory is ordered after those that it conflicts with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .atomics import Access, ReleaseSequence, may_release
from .cpu_memory import cpu_view
from .grid import Grid
from .meter import SITES
from .ordering import GLOBAL, Others, Scope
from .racing_loads import Identity
from .rules import RuleError
from .shadow import (
    SITE_SHIFT,
    STRENGTH,
    STRENGTH_SHIFT,
    THREAD_SHIFT,
    THREADS,
    TIME_SHIFT,
    WARP_SHIFT,
    WRITES,
    Page,
    Shadow,
)
from .shared import Transfer
from .sites import Site
from .threads import Thread, describe_resident

_CONTESTED = WRITES | THREADS - 1 << THREAD_SHIFT
"""A stamp that conflicts with every access, so that native code leaves those to the engine."""


class Sequences(dict[int, tuple[int, ReleaseSequence]]):
    """The release sequences by address, each with the stamp of the plain write before it."""


class BulkWrites(Counter[int]):
    """The stamps of the bulk stores whose writes nobody has waited for."""


class _RacingStore(NamedTuple):
    """A store that races, which is harmless if it changes nothing."""

    shadow: Shadow
    address: int
    stamp: int
    rivals: list[int]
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
    grid, (page, rows) = thread.cluster.grid, next(shadow.rows(address, size))
    sequences, page.is_pinned = grid.parts[Sequences], True
    plain_write, sequence = sequences.get(address, (0, None))
    if plain_write != page.stamps[rows[0]]:
        sequence = None
    if sequence is not None and site.is_poll:
        sequence.take(thread, site)
    touch(thread, site, shadow, address, size, tag, is_store)
    if site.writes and sequence is None and may_release(thread, site):
        sequence = ReleaseSequence()
        sequences[address] = page.stamps[rows[0]], sequence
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
    last: tuple[int, ...] = ()
    unlanded = thread.cluster.grid.parts[BulkWrites]
    for page, rows in shadow.rows(address, size):
        stamps = page.stamps
        for at in rows if thread.cluster.grid.finds_races else ():
            row = stamps[at], stamps[at + 1], stamps[at + 2]
            if row != last:
                rivals = [it for it in row if it and _races(thread, stamp, it)]
                if not stamp & WRITES and not rivals and unlanded[row[0]]:
                    _report_unlanded(thread, site, page.address_of(at), row[0])
                last, following = row, _recorded(thread, stamp, row, observes)
            if rivals and is_store:
                before = cpu_view(page.address_of(at), 1 << page.shift).tobytes()
                thread.racing_stores += (
                    _RacingStore(shadow, page.address_of(at), stamp, rivals, before),
                )
                continue
            for rival in rivals:
                _report(thread, site, page.address_of(at), 1 << page.shift, stamp, rival)
            stamps[at], stamps[at + 1], stamps[at + 2] = following


def check_store(thread: Thread, site: Site) -> None:
    """Check a store that has been carried out. One that changed nothing counts as a read."""
    racing_stores, thread.racing_stores = thread.racing_stores, ()
    for shadow, address, stamp, rivals, before in racing_stores:
        is_change = cpu_view(address, len(before)) != before
        for rival in rivals if is_change else ():
            _report(thread, site, address, len(before), stamp, rival)
        if not is_change and not _is_one_op_of_warp(thread, stamp, rivals[0]):
            why = ", though it stores the value that is there"
            _warn(thread, site, address, stamp, rivals[0], why)
        for page, rows in shadow.rows(address, len(before)):
            for at in rows:
                _rewrite(thread, page, at, stamp if is_change else stamp & ~WRITES)


def _rewrite(thread: Thread, page: Page, at: int, stamp: int) -> None:
    stamps = page.stamps
    row = stamps[at] & ~WRITES, stamps[at + 1], stamps[at + 2]
    stamps[at], stamps[at + 1], stamps[at + 2] = _recorded(thread, stamp, row, False)


def begin_bulk_write(transfer: Transfer) -> None:
    """Record a bulk store that has stamped its bytes, but has yet to write them."""
    thread, tag = transfer.issuer, tag_of(transfer.site, True, None)
    transfer.stamp = tag | thread.number << THREAD_SHIFT | thread.cluster.time << TIME_SHIFT
    thread.cluster.grid.parts[BulkWrites][transfer.stamp] += 1


def end_bulk_write(transfer: Transfer) -> None:
    if transfer.stamp:
        transfer.issuer.cluster.grid.parts[BulkWrites][transfer.stamp] -= 1
        transfer.stamp = 0


def _report_unlanded(thread: Thread, site: Site, address: int, stamp: int) -> None:
    grid = thread.cluster.grid
    store = grid.sites[stamp >> SITE_SHIFT & SITES - 1] or site
    message = (
        f"in {thread} reads {grid.place_of(address)}, which '{store}' may not have written yet"
    )
    notes = [(store, f"{describe_resident(grid, *_identity(thread, stamp))} started it here")]
    grid.fail(RuleError("async-wait", site, message, notes, "read only"))


def prepare_trial(grid: Grid) -> None:
    """Send each access to the bytes that a trial substitutes through the engine, and no other."""
    if grid.config.substitution:
        grid.events.meter.excused[:] = [1] * SITES
    for address in grid.config.substitution.writers if grid.config.substitution else ():
        for _, start, end, shadow in grid.buffers:
            for page, rows in shadow.rows(address, 1) if shadow and start <= address < end else ():
                page.stamps[rows[0]], page.is_pinned = _CONTESTED, True


def _number(stamp: int) -> int:
    return stamp >> THREAD_SHIFT & THREADS - 1


def _agent(thread: Thread, stamp: int) -> int | None:
    """The number of the thread that made the stamp, if it is in the same cluster."""
    cluster = thread.cluster
    agent = _number(stamp) - cluster.first_number
    is_near = 0 <= agent < cluster.threads_count and stamp >> TIME_SHIFT >= cluster.start
    return agent if is_near else None


def _distance(thread: Thread, stamp: int) -> int:
    """The distance to a stamp's thread: 0 for none or itself, 1 warp, 2 cluster, 3 beyond."""
    if _agent(thread, stamp) is None:
        return 3 * bool(stamp)
    unlike = _number(stamp) ^ thread.number
    return bool(unlike) + bool(unlike >> WARP_SHIFT)


def _recorded(thread: Thread, stamp: int, row: Sequence[int], observes: bool) -> tuple[int, ...]:
    """A granule's stamps after an access. The third keeps the access of the most distant thread."""
    if stamp & (WRITES | STRENGTH) == WRITES:
        return stamp, 0, 0
    write, latest, spare = row
    if observes:  # What follows an atomic read also follows the atomic writes that it has seen.
        latest, spare = (0 if it & WRITES else it for it in (latest, spare))
    if latest and _distance(thread, latest) >= max(_distance(thread, spare), 1):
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


def _identity(thread: Thread, stamp: int) -> Identity:
    slot, agent = divmod(_number(stamp), thread.cluster.threads_count)
    return thread.cluster.grid.tenant(slot, stamp >> TIME_SHIFT).first_block, agent


def _report(thread: Thread, site: Site, address: int, size: int, stamp: int, rival: int) -> None:
    grid = thread.cluster.grid
    # The programming guide's own last-block reduction reads through volatile, with no acquire.
    is_volatile_read = stamp & STRENGTH and not stamp & WRITES and not rival & STRENGTH
    if is_volatile_read and _is_among(thread, rival, grid.published):
        return _warn(thread, site, address, stamp, rival, ", which is released but not acquired")
    read, write = (rival, stamp) if stamp & WRITES else (stamp, rival)
    load = grid.sites[rival >> SITE_SHIFT & SITES - 1] if stamp & WRITES else site
    is_plain_load = isinstance(load, Access) and not (load.writes or read & STRENGTH)
    writer = site if stamp & WRITES else grid.sites[rival >> SITE_SHIFT & SITES - 1]
    if is_plain_load and isinstance(writer, Access) and writer.compares:
        # A loop of compare and swap starts from a plain load, and corrects a stale one.
        return _warn(thread, site, address, stamp, rival, ", so the load may be stale")
    racing = grid.racing_loads
    if racing and load and is_plain_load and racing.add(address, size, _identity(thread, write)):
        thread.cluster.racing_sites.add(read >> SITE_SHIFT & SITES - 1)
        if load not in racing.errors:
            racing.errors[load] = _error(thread, site, address, stamp, rival)
        return
    raise _error(thread, site, address, stamp, rival)


def _error(thread: Thread, site: Site, address: int, stamp: int, rival: int) -> RuleError:
    why = ", since a scope leaves one of them out" if stamp & STRENGTH and rival & STRENGTH else ""
    agent = _agent(thread, rival)
    is_in_block = agent is not None and agent // thread.block.size == thread.block.rank
    message, notes = _describe_race(thread, address, stamp, rival, why)
    case = ""
    if is_in_block:
        case = "one store" if [it for it, _ in notes] == [site] else "in a block"
    return RuleError("global-race", site, message, notes, case)


def _warn(thread: Thread, site: Site, address: int, stamp: int, rival: int, why: str) -> None:
    warnings = thread.cluster.grid.warnings
    if warnings.is_new("benign-race", site):
        warnings.add("benign-race", site, *_describe_race(thread, address, stamp, rival, why))


def _describe_race(
    thread: Thread, address: int, stamp: int, rival: int, why: str
) -> tuple[str, list[tuple[Site, str]]]:
    grid = thread.cluster.grid
    other_site = grid.sites[rival >> SITE_SHIFT & SITES - 1]
    earlier = "write" if rival & WRITES or getattr(other_site, "writes", False) else "read"
    other = describe_resident(grid, *_identity(thread, rival))
    verb = "writes" if stamp & WRITES else "reads"
    message = f"in {thread} {verb} {grid.place_of(address)}, and races with a {earlier} by {other}"
    return message + why, [(other_site, f"the {earlier} is here")] if other_site else []
