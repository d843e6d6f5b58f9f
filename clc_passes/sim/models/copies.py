"""Asynchronous copies and stores."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ..engine.cpu_memory import cpu_bytes, cpu_view
from ..engine.global_races import begin_bulk_write, end_bulk_write
from ..engine.memory import check_global
from ..engine.ordering import CAUSAL, NEVER, VISIBLE, Publication, Scope, View
from ..engine.rules import RuleError
from ..engine.shared import RANK_SHIFT, Cell, SharedMemory, Traffic, Transfer
from ..engine.shared_races import MAY_BE_LEFT, MAY_REUSE_UNFENCED, start_read, start_write, visit
from ..engine.sites import Site
from ..engine.threads import Block, Cluster, Thread
from .mbarriers import MBarrier, barrier_at
from .registry import models, models_asm

Combine: TypeAlias = Callable[[np.ndarray, np.ndarray], object]
"""Updates the destination's bytes, given the source's."""

Copy: TypeAlias = tuple[Transfer, Callable[[], object]]
"""A copy in flight, and the function that carries it out."""

_BULK_ALIGNMENT = 16


def at_rank(address: int, rank: int) -> int:
    return address % (1 << RANK_SHIFT) | rank << RANK_SHIFT


def ranks_in(mask: int) -> list[int]:
    return [rank for rank in range(mask.bit_length()) if mask >> rank & 1]


def _is_running(block: Block) -> bool:
    """Whether a block is still running. One that has exited may have lost its fields."""
    return bool(getattr(block, "live", 0))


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
    in_pairs: bool = False,
    counted: int | None = None,
) -> tuple[Transfer, Callable[[np.ndarray], None]]:
    """Start a write that completes on an mbarrier. Returns it, and a function that delivers it.

    With `in_pairs`, the mbarrier may be in the other block of a pair. `counted` is the number of
    bytes that the mbarrier is told of, if that is not `size`.
    """
    cluster = thread.cluster
    cells = cluster.parts[SharedMemory].find(
        thread, site, address, size, min(size, _BULK_ALIGNMENT)
    )
    block = cells[0].block
    if block is not thread.block:
        visit(thread, site, block)
    barrier = barrier_at(thread, site, barrier_address, reaches_cluster=True)
    if barrier.block.rank >> in_pairs != block.rank >> in_pairs:
        message = f"in {thread} writes to {block}, but signals an mbarrier in {barrier.block}"
        raise RuleError("own-block", site, message)
    transfer = Transfer(thread, site, barrier.agent, is_response=is_response)
    start_write(transfer, cells)
    if barrier.block is not block:
        barrier.block.parts[Traffic].add(transfer)
    view, signalled = thread.snapshot(), barrier.block

    def land(data: np.ndarray) -> None:
        if not (_is_running(block) and _is_running(signalled)):
            return
        barrier.check_live(thread, site)
        cpu_bytes(cells[0].cpu_address, size)[:] = data
        barrier.land(transfer, view, counted or size, needs_cluster_scope)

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
    source = check_global(thread, site, source, size, _BULK_ALIGNMENT, writes=False)
    site.attributes[MAY_REUSE_UNFENCED] = True
    targets = [(to, barrier)]
    if ranks is not None:
        targets = [(at_rank(to, rank), at_rank(barrier, rank)) for rank in ranks_in(ranks)]
    for address, its_barrier in targets:
        _, land = send(thread, site, address, size, its_barrier)
        thread.cluster.events.later(partial(land, cpu_bytes(source, size)))


@models("nvvm.cp.async.bulk.shared.cluster.shared.cta")
def bulk_send(thread: Thread, site: Site, to: int, source: int, barrier: int, size: int) -> None:
    _check_bulk_size(thread, site, size)
    cells = own_cells(thread, site, source, size, _BULK_ALIGNMENT)
    transfer, land = send(thread, site, to, size, barrier)
    start_read(transfer, cells)
    thread.cluster.events.later(lambda: land(cpu_bytes(cells[0].cpu_address, size)))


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
        self._owner = thread, kind
        self.open: list[Copy] = []
        self.groups: deque[list[Copy]] = deque()
        self.writing: list[Transfer] = []
        """The bulk stores that are known to have read their source, but not to have written."""

    def clear(self) -> None:
        self.open, self.groups = [], deque()

    def unawaited(self) -> list[Copy]:
        return [it for group in (*self.groups, self.open) for it in group]

    @property
    def agent(self) -> int:
        return self._owner[0].cluster.agent_for(self._owner)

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
    to = check_global(thread, site, to, size, _BULK_ALIGNMENT, writes=True, scope=scope)
    cells = own_cells(thread, site, source, size, _BULK_ALIGNMENT)
    queue = CopyQueue.of(thread, site, "bulk")
    transfer = Transfer(thread, site, queue.agent, NEVER)
    start_read(transfer, cells)
    if scope is None:
        begin_bulk_write(transfer)
    queue.open.append(
        (transfer, lambda: combine(cpu_bytes(to, size), cpu_bytes(cells[0].cpu_address, size)))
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
    size, site.attributes[MAY_BE_LEFT] = site.attributes["size"], True
    taken = size if taken is None else min(taken, size)
    if taken:
        source = check_global(thread, site, source, taken, size, writes=False)
    cells = own_cells(thread, site, to, size, size)
    if thread.cluster.is_watched:
        queue = CopyQueue.of(thread, site, "plain")
        transfer = Transfer(thread, site, queue.agent, is_generic=True)
        start_write(transfer, cells)
        queue.open.append((transfer, lambda: None))
    # It lands at once, since a use before the wait is an error in any case.
    data = cpu_view(source, taken).tobytes() if taken else b""
    cpu_view(cells[0].cpu_address, size)[:] = data.ljust(size, b"\0")


@models("nvvm.cp.async.bulk.commit.group", "nvvm.cp.async.commit.group")
def commit_group(thread: Thread, site: Site) -> None:
    queue = CopyQueue.of(thread, site)
    queue.groups.append(queue.open)
    queue.open = []


@models("nvvm.cp.async.bulk.wait_group", "nvvm.cp.async.wait.group")
def wait_group(thread: Thread, site: Site) -> None:
    queue, cluster = CopyQueue.of(thread, site), thread.cluster
    due = []
    while len(queue.groups) > site.attributes["group" if "bulk" in site.name else "n"]:
        due += queue.groups.popleft()
    if due:
        thread.pause(site)
        learn([thread], _carry_out(cluster, due))
    queue.writing += [transfer for transfer, _ in due if transfer.stamp]
    while queue.writing and not site.attributes.get("read"):
        end_bulk_write(queue.writing.pop())


def _carry_out(cluster: Cluster, copies: list[Copy]) -> dict[int, int]:
    """Finish some copies. Returns the time at which each agent's have finished."""
    now = cluster.advance()
    for transfer, carry_out in copies:
        if transfer.time == NEVER:
            transfer.time = now
            carry_out()
    return {transfer.agent: transfer.time for transfer, _ in copies}


def leave(block: Block) -> None:
    """Carry out an exiting block's unawaited stores, which still reach global memory."""
    for (thread, kind), queue in block.cluster.parts.get(CopyQueues, {}).items():
        if kind == "bulk" and thread.block is block and (copies := queue.unawaited()):
            _carry_out(block.cluster, copies)


def learn(threads: Sequence[Thread], times: dict[int, int]) -> None:
    """Order threads after all that each agent in `times` began by its time."""
    cluster = threads[0].cluster
    view = View.blank(cluster.agents)
    for agent, time in times.items():
        view.times[VISIBLE, agent] = view.times[CAUSAL, agent] = time
    publication = Publication(cluster, view)
    for thread in threads:
        publication.acquire(thread)


def arrive_after_copies(thread: Thread, site: Site, address: int) -> None:
    """`cp.async.mbarrier.arrive`, which arrives once the thread's copies so far are over."""
    barrier, queue = barrier_at(thread, site, address), CopyQueue.of(thread, site)
    times = _carry_out(thread.cluster, queue.unawaited())
    barrier.pending += not site.attributes["noinc"]
    arrival = deferred_arrival(thread, site, barrier, queue.agent, times.get(queue.agent, 0))
    thread.cluster.events.later(arrival)


def deferred_arrival(
    thread: Thread, site: Site, barrier: MBarrier, agent: int, time: int
) -> Callable[[], None]:
    """A function that arrives for the work that `agent` began by `time`."""
    view, block = thread.snapshot(), barrier.block

    def arrive() -> None:
        if _is_running(block):
            barrier.check_live(thread, site)
            barrier.arrive_for(thread, site, view, agent, time)

    return arrive
