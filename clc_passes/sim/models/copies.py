"""Asynchronous copies and stores."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ..engine.memory import check_global
from ..engine.ordering import NEVER, Publication, Scope, Signal
from ..engine.races import start_read, start_write, visit
from ..engine.rules import RuleError
from ..engine.shared import RANK_SHIFT, Cell, SharedMemory, Transfer, host_bytes
from ..engine.sites import Site
from ..engine.threads import Thread
from .mbarriers import barrier_at
from .registry import models, models_asm

Combine: TypeAlias = Callable[[np.ndarray, np.ndarray], object]
"""Updates the destination's bytes, given the source's."""

_BULK_ALIGNMENT = 16


def at_rank(address: int, rank: int) -> int:
    return address % (1 << RANK_SHIFT) | rank << RANK_SHIFT


def own_cells(thread: Thread, site: Site, address: int, size: int, alignment: int) -> list[Cell]:
    cells = thread.cluster.parts[SharedMemory].find(thread, site, address, size, alignment)
    if cells[0].block is not thread.block:
        visit(thread, site, cells[0].block, is_local_op=True)
    return cells


def send(
    thread: Thread,
    site: Site,
    address: int,
    size: int,
    barrier_address: int,
    *,
    is_response: bool = False,
    needs_cluster_scope: bool = False,
) -> tuple[Transfer, Callable[[np.ndarray], None]]:
    """Start a write that completes on an mbarrier. Returns it, and what lands its bytes."""
    cluster = thread.cluster
    cells = cluster.parts[SharedMemory].find(
        thread, site, address, size, min(size, _BULK_ALIGNMENT)
    )
    block = cells[0].block
    if block is not thread.block:
        visit(thread, site, block)
    barrier = barrier_at(thread, site, barrier_address, reaches_cluster=True)
    if barrier.block is not block:
        message = f"in {thread} writes to {block}, but signals an mbarrier in {barrier.block}"
        raise RuleError("own-block", site, message)
    transfer = Transfer(thread, site, barrier.agent, is_response=is_response)
    start_write(transfer, cells)
    view = thread.snapshot()

    def land(data: np.ndarray) -> None:
        if barrier.cell.barrier is not barrier:
            raise barrier.error(
                "mbarrier-lifetime", site, f"in {thread} signals an invalidated mbarrier"
            )
        host_bytes(cells[0].host, size)[:] = data
        barrier.land(transfer, view, size, needs_cluster_scope)

    return transfer, land


def _check_bulk_size(thread: Thread, site: Site, size: int) -> None:
    if size % _BULK_ALIGNMENT or not size:
        message = (
            f"in {thread} copies {size} bytes, which is no positive multiple of {_BULK_ALIGNMENT}"
        )
        raise RuleError("misaligned", site, message)


@models("nvvm.cp.async.bulk.shared.cluster.global")
def bulk_load(
    thread: Thread,
    site: Site,
    to: int,
    source: int,
    barrier: int,
    size: int,
    ranks: int | None,
    hint: int | None,
) -> None:
    _check_bulk_size(thread, site, size)
    check_global(thread, site, source, size, _BULK_ALIGNMENT, writes=False)
    targets = [(to, barrier)]
    if ranks is not None:
        chosen = [rank for rank in range(ranks.bit_length()) if ranks >> rank & 1]
        targets = [(at_rank(to, rank), at_rank(barrier, rank)) for rank in chosen]
    for address, its_barrier in targets:
        _, land = send(thread, site, address, size, its_barrier)
        thread.cluster.events.later(partial(land, host_bytes(source, size)))


@models("nvvm.cp.async.bulk.shared.cluster.shared.cta")
def bulk_send(thread: Thread, site: Site, to: int, source: int, barrier: int, size: int) -> None:
    _check_bulk_size(thread, site, size)
    cells = own_cells(thread, site, source, size, _BULK_ALIGNMENT)
    transfer, land = send(thread, site, to, size, barrier)
    start_read(transfer, cells)
    thread.cluster.events.later(lambda: land(host_bytes(cells[0].host, size)))


@models_asm(
    r"st\.async(?:\.weak)?(?:\.shared::cluster)?\.mbarrier::complete_tx::bytes(?:\.v[24])?"
    r"\.[bsuf](?P<bits>32|64) \[\$0\], \{? ?\$1(?:, \$[234])* ?\}?, \[\$[235]\];"
)
def store_async(thread: Thread, site: Site, address: int, *rest: int) -> None:
    """Send words through the async proxy, which is the stricter reading of the manual."""
    *words, barrier = rest
    if len(thread.cluster.blocks) == 1:
        raise RuleError("absent-block", site, f"in {thread} needs a cluster of more than one block")
    data = np.array(words, f"u{int(site.attributes['bits']) // 8}").view(np.uint8)
    thread.pause(site)
    is_remote = (address >> RANK_SHIFT) & 0xFF != thread.block.rank
    _, land = send(thread, site, address, data.size, barrier, needs_cluster_scope=is_remote)
    thread.cluster.events.later(lambda: land(data))


class CopyQueue:
    """One thread's copies of one kind, in groups. They are carried out when they are awaited."""

    def __init__(self, thread: Thread, kind: str) -> None:
        self.agent = thread.cluster.agent_for((thread, kind))
        self.open: list[tuple[Transfer, Callable[[], object]]] = []
        self.groups: deque[list[tuple[Transfer, Callable[[], object]]]] = deque()

    @staticmethod
    def of(thread: Thread, site: Site, kind: str | None = None) -> CopyQueue:
        kind = kind or ("bulk" if "bulk" in site.name else "plain")
        queues = thread.cluster.parts[CopyQueues]
        if (thread, kind) not in queues:
            queues[thread, kind] = CopyQueue(thread, kind)
        return queues[thread, kind]


class CopyQueues(dict[tuple[Thread, str], CopyQueue]):
    """The queues of a cluster, by thread and kind."""


def bulk_write(
    thread: Thread, site: Site, to: int, source: int, size: int, combine: Combine = np.copyto
) -> None:
    """A bulk copy or reduction from shared to global memory, in the thread's open bulk group."""
    _check_bulk_size(thread, site, size)
    # A reduction is atomic, and masked copies may share their 16 bytes in the same way.
    scope = None if combine is np.copyto else Scope.DEVICE
    check_global(thread, site, to, size, _BULK_ALIGNMENT, writes=True, scope=scope)
    cells = own_cells(thread, site, source, size, _BULK_ALIGNMENT)
    queue = CopyQueue.of(thread, site, "bulk")
    transfer = Transfer(thread, site, queue.agent, NEVER)
    start_read(transfer, cells)
    queue.open.append(
        (transfer, lambda: combine(host_bytes(to, size), host_bytes(cells[0].host, size)))
    )


@models("nvvm.cp.async.bulk.global.shared.cta")
def bulk_store(
    thread: Thread, site: Site, to: int, source: int, size: int, hint: int | None, mask: int | None
) -> None:
    if mask is None:
        return bulk_write(thread, site, to, source, size)
    chosen = np.resize([bool(mask >> byte & 1) for byte in range(_BULK_ALIGNMENT)], size)
    bulk_write(thread, site, to, source, size, lambda out, data: np.copyto(out, data, where=chosen))


@models("nvvm.cp.async.shared.global")
def copy_async(thread: Thread, site: Site, to: int, source: int, taken: int | None = None) -> None:
    size = site.attributes["size"]
    taken = size if taken is None else min(taken, size)
    data = np.zeros(size, np.uint8)
    if taken:
        check_global(thread, site, source, taken, size, writes=False)
        data[:taken] = host_bytes(source, taken)
    cells = own_cells(thread, site, to, size, size)
    queue = CopyQueue.of(thread, site)
    transfer = Transfer(thread, site, queue.agent)
    start_write(transfer, cells, needs_fence=False)
    queue.open.append((transfer, lambda: np.copyto(host_bytes(cells[0].host, size), data)))


@models("nvvm.cp.async.bulk.commit.group", "nvvm.cp.async.commit.group")
def commit_group(thread: Thread, site: Site) -> None:
    queue = CopyQueue.of(thread, site)
    queue.groups.append(queue.open)
    queue.open = []


@models("nvvm.cp.async.bulk.wait_group", "nvvm.cp.async.wait.group")
def wait_group(thread: Thread, site: Site) -> None:
    queue, cluster = CopyQueue.of(thread, site), thread.cluster
    thread.pause(site)
    now = cluster.advance()
    while len(queue.groups) > site.attributes["group" if "bulk" in site.name else "n"]:
        for transfer, carry_out in queue.groups.popleft():
            transfer.time = now
            carry_out()
    signal = Signal(cluster)
    signal.stamp(queue.agent, now)
    Publication(cluster, signal.view()).acquire(thread)
