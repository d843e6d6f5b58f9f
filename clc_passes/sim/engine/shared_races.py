"""Checks that each access to shared memory is ordered after those that it conflicts with."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from ...hardware.limits import RESPONSE_BYTES
from .atomics import Access, ReleaseSequence, may_release
from .cpu_memory import cpu_view
from .ordering import CAUSAL, FENCED, HALF_FENCED, VISIBLE, View, joined
from .rules import RuleError
from .shared import Cell, SharedMemory, Touches, Traffic, Transfer
from .sites import Site
from .threads import Block, Thread

SHARED = "shared"
"""Marks a finding as one in shared memory, for rules that global memory can break too."""
MAY_REUSE_UNFENCED = "may_reuse_unfenced"
"""Marks a copy that may overwrite a buffer with no proxy fence, as shipped kernels do."""
MAY_SKIP_ACQUIRE = "may_skip_acquire"
"""Marks a load whose completion may be passed on by a relaxed barrier, as shipped kernels do."""
MAY_BE_LEFT = "may_be_left"
"""Marks a copy that may go unawaited: a prefetch past the end, or the last store."""


def load_shared(thread: Thread, site: Access, address: int, size: int) -> int:
    """`access_shared` for a plain load, faster where a thread of the same view has just made it."""
    cluster = thread.cluster
    cell = cluster.parts[SharedMemory].cells.get(address)
    if (
        cell is not None
        and cell.readable_by is thread.view
        and cell.size == size
        and cell.block is thread.block
        and address % site.alignment == 0
    ):
        cell.reads[thread] = cluster.time, site
        return cell.cpu_address
    return access_shared(thread, site, address, size)


def access_shared(
    thread: Thread, site: Access, address: int, size: int, stored: int | None = None
) -> int:
    """Check and record an access, and return its CPU address."""
    cells = thread.cluster.parts[SharedMemory].find(thread, site, address, size, site.alignment)
    first = cells[0]
    if first.block is not thread.block:
        visit(thread, site, first.block, site.space == 3)
    if first.releases is not None and site.is_poll:
        first.releases.take(thread, site)
    if not thread.cluster.is_watched:
        pass
    elif site.writes:
        is_repeat = stored is not None and _repeats(thread, site, first, size, stored)
        has_replicas = thread.cluster.grid.config.has_replicas
        for cell in cells:
            try:
                write(thread, site, cell, is_repeat or (has_replicas and _is_replica(site, cell)))
            except RuleError as error:
                if error.rule != "shared-race" or site.is_update or _value(first, size) != stored:
                    raise
                _, _, message, notes, _ = error.args
                message += ", though it stores the value that is there"
                thread.cluster.grid.warnings.add("benign-race", site, message, notes, SHARED)
                cell.writes[thread], cell.readable_by = (thread.cluster.time, site), None
    else:
        for cell in cells:
            _read(thread, site, cell, size)
    if site.is_atomic and site.writes and (first.releases or may_release(thread, site)):
        first.releases = first.releases or ReleaseSequence()
        first.releases.give(thread, site)
    return first.cpu_address


def visit(thread: Thread, site: Site, block: Block, is_local_op: bool = False) -> None:
    """Check that a thread may reach into another block, and record that it has."""
    if is_local_op:
        raise RuleError("own-block", site, f"in {thread} is given an address in {block}")
    if block.live == 0:
        raise RuleError("absent-block", site, f"in {thread} reaches {block}, which has exited")
    visitors = block.parts[Traffic].visitors
    if thread not in visitors:
        heard = thread.view.times[CAUSAL, block.first_agent : block.first_agent + block.size]
        if not heard.any():
            message = f"in {thread} reaches {block}, which may not have started"
            raise RuleError("absent-block", site, message)
    visitors[thread] = thread.cluster.time, site


def write(thread: Thread, site: Site, cell: Cell, is_repeat: bool = False) -> None:
    """Check and record a write. `is_repeat` if others have just stored the same value here."""
    _check_not_barrier(thread, site, cell)
    if not thread.cluster.is_watched:
        return
    if cell.incoming or cell.outgoing:
        _check_transfers_over(thread, site, cell)
    if _is_atomic(site):
        # Atomics need no order among themselves, so they are kept apart and never scanned here.
        _check_ordered(thread, site, cell, cell.writes, "updates", "write")
        _check_ordered(thread, site, cell, cell.reads, "updates", "read")
        cell.updates[thread] = thread.cluster.time, site
    elif is_repeat:
        cell.writes[thread] = thread.cluster.time, site
        _check_ordered(thread, site, cell, cell.reads, "writes", "read")
    else:
        for touches, earlier in cell.history():
            _check_ordered(thread, site, cell, touches, "writes", earlier)
        cell.forget()
        cell.writes[thread] = thread.cluster.time, site
    cell.readable_by = None


def start_write(transfer: Transfer, cells: Sequence[Cell]) -> None:
    """Check and record an asynchronous write, which may land at any time from now on."""
    thread, site = transfer.issuer, transfer.site
    if not thread.cluster.is_watched:
        return
    thread.cluster.grid.events.meter.cells += len(cells)
    for cell in cells:
        _check_not_barrier(thread, site, cell)
        _check_transfers_over(thread, site, cell, transfer)
        for touches, earlier in cell.history():
            check = _check_ordered if transfer.is_generic else _check_fenced
            check(thread, site, cell, touches, "overwrites", earlier)
        cell.forget()
        cell.incoming = transfer
    cells[0].block.parts[Traffic].add(transfer)


def start_read(transfer: Transfer, cells: Sequence[Cell]) -> None:
    """Check and record a read through the async proxy, which may happen at any time from now."""
    thread, site = transfer.issuer, transfer.site
    if not thread.cluster.is_watched:
        return
    thread.cluster.grid.events.meter.cells += len(cells)
    following: dict[tuple[Transfer, ...], tuple[Transfer, ...]] = {}
    for cell in cells:
        _check_not_barrier(thread, site, cell)
        if cell.incoming is not None and not transfer.follows(cell.incoming):
            _check_landed(thread, site, cell)
            if cell.incoming.is_generic and not cell.incoming.is_known_to(thread.view, FENCED):
                _warn_of_unfenced_copy(thread, site, cell, cell.incoming)
        for touches in (cell.writes, cell.updates):
            if touches:
                _check_fenced(thread, site, cell, touches, "reads", "write")
        if cell.outgoing not in following:
            kept = (it for it in cell.outgoing if not it.is_known_to(thread.view))
            following[cell.outgoing] = (*kept, transfer)
        cell.outgoing = following[cell.outgoing]
    cells[0].block.parts[Traffic].add(transfer)


def check_exit(block: Block) -> None:
    """Check that whatever uses a block's shared memory is over, as far as its threads can know."""
    traffic = block.parts[Traffic]
    if not traffic.transfers and not traffic.visitors:
        return
    view = joined(block.cluster, block.final_views)
    for transfer in traffic.transfers if block.cluster.is_watched else ():
        if not transfer.is_known_to(view):
            rule = "exit-in-flight" if transfer.issuer.block is block else "absent-block"
            message = f"in {transfer.issuer} may still be in flight when {block} exits"
            if rule == "absent-block" or not transfer.site.attributes.get(MAY_BE_LEFT):
                block.cluster.grid.fail(RuleError(rule, transfer.site, message))
                continue
            block.cluster.grid.warnings.add("unawaited-copy", transfer.site, message)
    late = [
        (visitor, site)
        for visitor, (time, site) in traffic.visitors.items()
        if not view.covers(CAUSAL, visitor.agent, time)
    ] + [
        (visitor, site)
        for (visitor, barrier), (time, site) in traffic.signals.items()
        if not view.covers(CAUSAL, barrier, time)
        and not view.covers(VISIBLE, visitor.agent, time)
        and not (
            visitor.cluster_arrival > time
            and view.covers(CAUSAL, visitor.agent, visitor.cluster_arrival)
        )
    ]
    for visitor, site in late:
        message = f"in {visitor} reaches {block}, which may have exited by then"
        raise RuleError("absent-block", site, message)


def is_warp_past(view: View, sense: int, lane: Thread, time: int) -> bool:
    """Whether `view` is ordered after some lane of `lane`'s warp at `time`.

    That implies an order after `lane` itself only if the warp runs in step, which a GPU does not
    promise.
    """
    lanes = lane.warp.threads
    return bool(view.times[sense, lanes[0].agent : lanes[-1].agent + 1].max() >= time)


def _is_released_by_warp(thread: Thread, reader: Thread, time: int) -> bool:
    """Whether another lane released the read, as pipelines let one lane do for its warp."""
    return reader.warp is not thread.warp and is_warp_past(thread.view, VISIBLE, reader, time)


def _is_behind_warp(thread: Thread, reader: Thread, time: int) -> bool:
    """As `_is_released_by_warp`, or the thread met the reader, in its own warp, at an `elect`."""
    has_met = reader.warp is thread.warp and thread.view.covers(CAUSAL, reader.agent, time)
    return has_met or _is_released_by_warp(thread, reader, time)


def _read(thread: Thread, site: Access, cell: Cell, size: int) -> None:
    _check_not_barrier(thread, site, cell)
    _check_landed(thread, site, cell)
    _check_ordered(thread, site, cell, cell.writes, "reads", "write")
    if cell.incoming is not None and cell.incoming.is_response:
        if size < RESPONSE_BYTES:
            message = f"in {thread} reads {size} bytes of the response at {cell}"
            raise RuleError("opaque-response", site, message)
        if cell.incoming.tile is None:
            thread.block.failure_seen = thread, site
        else:
            thread.cluster.unread.pop(cell.incoming.tile, None)
    if site.is_atomic:
        cell.polls[thread] = thread.cluster.time, site
        _note_unordered_poll(thread, site, cell)
        return
    _check_ordered(thread, site, cell, cell.updates, "reads", "write")
    cell.reads[thread] = thread.cluster.time, site
    if _covers_own_writes(thread, cell):
        cell.readable_by = thread.view


def _note_unordered_poll(thread: Thread, site: Site, cell: Cell) -> None:
    for other, (time, _) in islice(reversed(cell.updates.items()), 1):
        if other is not thread and not thread.view.covers(VISIBLE, other.agent, time):
            note = site, "nothing orders this read after the write that it finds"
            thread.cluster.grid.causes.setdefault("undefined", note)


def _covers_own_writes(thread: Thread, cell: Cell) -> bool:
    """Whether the view covers the thread's own writes, so that any thread with it may read."""
    own = (touches[thread][0] for touches in (cell.writes, cell.updates) if thread in touches)
    return thread.view.covers(VISIBLE, thread.agent, max(own, default=0))


def _is_atomic(site: Site) -> bool:
    return isinstance(site, Access) and site.is_atomic


def _repeats(thread: Thread, site: Site, cell: Cell, size: int, stored: int) -> bool:
    if not cell.writes:
        return False
    other, (_, other_site) = next(reversed(cell.writes.items()))
    return (
        other_site is site
        and other.warp is thread.warp
        and other is not thread
        and _value(cell, size) == stored
    )


def _is_replica(site: Site, cell: Cell) -> bool:
    """Whether the same instruction has just written here, and nothing has used that."""
    if not cell.writes or cell.reads or cell.updates or cell.polls:
        return False
    return next(reversed(cell.writes.values()))[1] is site


def _value(first: Cell, size: int) -> int:
    return int.from_bytes(cpu_view(first.cpu_address, size), "little")


def _check_ordered(
    thread: Thread, site: Site, cell: Cell, touches: Touches, verb: str, earlier: str
) -> None:
    known = thread.view.times.item
    for other, (time, other_site) in touches.items():
        if known(VISIBLE, other.agent) >= time or other is thread:
            continue
        if earlier == "read" and known(FENCED, other.agent) >= time:
            continue
        message = f"in {thread} {verb} {cell}, and races with a {earlier} by {other}"
        notes = [(other_site, f"the {earlier} is here")]
        if earlier != "read" or not _is_released_by_warp(thread, other, time):
            thread.cluster.grid.fail(RuleError("shared-race", site, message, notes))
            continue
        thread.cluster.grid.warnings.add("unsynced-lanes", site, message, notes)


def _check_fenced(
    thread: Thread, site: Site, cell: Cell, touches: Touches, verb: str, earlier: str
) -> None:
    """`_check_ordered` for an access through the async proxy."""
    known, own = thread.view.times.item, thread.cluster.fenced.item(0, thread.agent)
    for other, (time, other_site) in touches.items():
        if known(FENCED, other.agent) >= time or (other is thread and time <= own):
            continue
        start = f"in {thread} {verb} {cell} through the async proxy"
        may_reuse = site.attributes.get(MAY_REUSE_UNFENCED)
        rival, notes = f"a {earlier} by {other}", [(other_site, f"the {earlier} is here")]
        if known(HALF_FENCED, other.agent) >= time:
            message = f"{start}, with only the release half of a proxy fence since {rival}"
            thread.cluster.grid.warnings.add("half-fence", site, message, notes)
        elif other is thread or known(VISIBLE, other.agent) >= time:
            message = f"{start}, with no proxy fence since {rival}"
            if verb == "reads" or not may_reuse:
                thread.cluster.grid.fail(RuleError("proxy-fence", site, message, notes))
                continue
            thread.cluster.grid.warnings.add("unfenced-reuse", site, message, notes)
        elif earlier == "read" and may_reuse and _is_behind_warp(thread, other, time):
            message = f"{start}, and races with {rival}"
            thread.cluster.grid.warnings.add("unsynced-lanes", site, message, notes)
        elif earlier == "read" and known(CAUSAL, other.agent) >= time:
            message = f"{start}, and nothing releases {rival} to that proxy"
            thread.cluster.grid.fail(RuleError("proxy-fence", site, message, notes))
        else:
            message = f"{start}, and races with {rival}"
            thread.cluster.grid.fail(RuleError("shared-race", site, message, notes))


def _check_landed(thread: Thread, site: Site, cell: Cell) -> None:
    if (transfer := cell.incoming) is None or transfer.is_known_to(thread.view, VISIBLE):
        return
    if not (transfer.site.attributes.get(MAY_SKIP_ACQUIRE) and transfer.is_known_to(thread.view)):
        return thread.cluster.grid.fail(_unawaited(thread, site, cell, "reads", transfer))
    message = f"in {thread} reads {cell} after a copy has ended, but has not acquired that"
    notes = [(transfer.site, f"{transfer.issuer} started it here")]
    thread.cluster.grid.warnings.add("benign-race", site, message, notes)


def _warn_of_unfenced_copy(thread: Thread, site: Site, cell: Cell, copy: Transfer) -> None:
    if (warnings := thread.cluster.grid.warnings).is_new("unfenced-copy", site):
        message = f"in {thread} reads {cell} through the async proxy, with no proxy fence since"
        notes = [(copy.site, f"{copy.issuer} started it here")]
        warnings.add("unfenced-copy", site, f"{message} '{copy.site}' wrote it", notes)


def _check_transfers_over(
    thread: Thread, site: Site, cell: Cell, new: Transfer | None = None
) -> None:
    for transfer in (cell.incoming, *cell.outgoing):
        if transfer is None or transfer.is_known_to(thread.view) or (new and new.follows(transfer)):
            continue
        if new and new.is_response and transfer.is_response:
            raise RuleError(
                "one-issuer",
                site,
                f"in {thread} asks for a response at {cell}, where one may still be due",
                [(transfer.site, f"{transfer.issuer} asked for it here")],
            )
        thread.cluster.grid.fail(_unawaited(thread, site, cell, "writes", transfer))


def _unawaited(thread: Thread, site: Site, cell: Cell, verb: str, transfer: Transfer) -> RuleError:
    return RuleError(
        "async-wait",
        site,
        f"in {thread} {verb} {cell}, which '{transfer.site}' may not have finished with",
        [(transfer.site, f"{transfer.issuer} started it here")],
    )


def _check_not_barrier(thread: Thread, site: Site, cell: Cell) -> None:
    if cell.barrier is not None:
        raise RuleError(
            "mbarrier-lifetime",
            site,
            f"in {thread} uses {cell}, which holds a live mbarrier",
            [(cell.barrier.init_site, "it was initialised here")],
        )
