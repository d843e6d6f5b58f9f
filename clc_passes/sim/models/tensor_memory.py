"""Tensor memory: its allocation, who has touched which columns, and `tcgen05.ld` and `st`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..engine.atomics import Access
from ..engine.cpu_memory import cpu_bytes
from ..engine.layout import Span
from ..engine.ordering import CAUSAL
from ..engine.rules import RuleError
from ..engine.shared import RANK_SHIFT, Cell, SharedMemory, Traffic, Transfer
from ..engine.shared_races import access_shared, start_read, start_write
from ..engine.sites import Site
from ..engine.threads import Block, Thread
from .copies import learn
from .matrices import whole_warp
from .warps import as_warp

LANES, COLUMNS, BAND = 128, 512, 16
"""No instruction takes fewer lanes than a band, so accesses are recorded for whole bands."""
SHAPES = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}
"""The registers that each thread has in one repetition."""
_WARP_LANES, _FEWEST_COLUMNS = 32, 32
_SPANS = [
    Span(f"lanes {it}-{it + BAND - 1} of tensor memory", it * COLUMNS // BAND, COLUMNS, "column")
    for it in range(0, LANES, BAND)
]


class TensorMemory:
    """One block's tensor memory. Its columns are checked for races as shared memory's bytes are."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.words = np.full((LANES + 1, COLUMNS), 0x7FFF7FFF, np.uint32)[:LANES]
        self.allocations: dict[int, tuple[int, Site]] = {}
        """For each allocation's first column, its number of columns and the op that made it."""
        self.smallest: tuple[int, Site] | None = None
        """The columns of its last allocation, which no later one may exceed."""
        self.last_permit: Site | None = None
        self.loads: dict[Transfer, int] = {}
        """The loads that have not been awaited, and the time of each."""
        self._record = SharedMemory([block], _SPANS, [0])

    @staticmethod
    def of(block: Block) -> TensorMemory:
        if TensorMemory not in block.parts:
            block.parts[TensorMemory] = TensorMemory(block)
        return block.parts[TensorMemory]

    def forget(self) -> None:
        self._record.forget()
        self.loads.clear()

    def cells(
        self, thread: Thread, site: Site, lanes: Iterable[int], first: int, count: int
    ) -> list[Cell]:
        """The cells of some allocated columns, in the bands that start at `lanes`."""
        end = first
        for start, (size, _) in sorted(self.allocations.items()):
            end = max(end, start + size) if start <= end else end
        if end < first + count:
            message = f"in {thread} uses column {end} in {self.block}, which is not allocated"
            raise RuleError("tensor-memory", site, message)
        cells, base = [], (self.block.rank << RANK_SHIFT) + first
        for lane in lanes:
            if lane % BAND or lane >= LANES:
                raise RuleError("tensor-memory", site, f"in {thread} starts at lane {lane}")
            cells += self._record.find(thread, site, base + _SPANS[lane // BAND].offset, count, 1)
        return cells

    def write(self, transfer: Transfer, cells: list[Cell]) -> None:
        """Check a write. An unawaited load of the same cells is only a warning.

        A GPU waits for a load where its registers are used, and many kernels rely on that.
        """
        thread = transfer.issuer
        for cell in cells if self.loads else ():
            for load in (it for it in cell.outgoing if it in self.loads):
                if thread.view.covers(CAUSAL, load.issuer.agent, self.loads[load]):
                    message = f"in {load.issuer} is not awaited before {thread} writes {cell}"
                    notes = [(transfer.site, "the write is here")]
                    thread.cluster.grid.warnings.add("unawaited-load", load.site, message, notes)
                    cell.outgoing = tuple(it for it in cell.outgoing if it is not load)
        start_write(transfer, cells)


def _allocate(threads: list[Thread]) -> None:
    site, thread = whole_warp(threads), threads[0]
    (address, count), memory = thread.value, TensorMemory.of(thread.block)
    if memory.last_permit is not None:
        message = f"in {thread} comes after the block has given up its permit"
        raise RuleError("tensor-memory", site, message, [(memory.last_permit, "it did so here")])
    if count & count - 1 or not _FEWEST_COLUMNS <= count <= COLUMNS:
        message = f"in {thread} asks for {count} columns, which is no power of two from 32 to 512"
        raise RuleError("tensor-memory", site, message)
    taken = memory.allocations.items()
    for first in range(0, COLUMNS, count):
        if all(first + count <= start or start + size <= first for start, (size, _) in taken):
            break
    else:
        notes = [(other, f"{size} are allocated here") for _, (size, other) in taken]
        message = f"in {thread} waits for ever for {count} of the {COLUMNS} columns"
        raise RuleError("tensor-memory", site, message, notes)
    if memory.smallest and count > memory.smallest[0]:
        message = f"in {thread} asks for {count} columns, which is more than the block did before"
        notes = [(memory.smallest[1], f"it asked for {memory.smallest[0]} here")]
        raise RuleError("tensor-memory", site, message, notes, "growth")
    memory.allocations[first] = memory.smallest = count, site
    access = Access(**vars(site), space=3, alignment=4, writes=True)
    cpu_bytes(access_shared(thread, access, address, 4), 4).view(np.uint32)[0] = first


def _free(threads: list[Thread]) -> None:
    site, thread = whole_warp(threads), threads[0]
    (first, count), memory = thread.value, TensorMemory.of(thread.block)
    if memory.allocations.get(first, (None,))[0] != count:
        message = f"in {thread} frees {count} columns at {first:#x}, which is no allocation"
        raise RuleError("tensor-memory", site, message)
    cells = memory.cells(thread, site, range(0, LANES, BAND), first, count)
    memory.write(Transfer(thread, site, thread.agent, 0), cells)
    del memory.allocations[first]


def allocate(thread: Thread, site: Site, address: int, count: int) -> None:
    as_warp(thread, site, _allocate, (address, count))


def free(thread: Thread, site: Site, first: int, count: int) -> None:
    as_warp(thread, site, _free, (first, count))


def _relinquish(threads: list[Thread]) -> None:
    TensorMemory.of(threads[0].block).last_permit = whole_warp(threads)


def relinquish(thread: Thread, site: Site) -> None:
    as_warp(thread, site, _relinquish)


def leave(block: Block) -> None:
    if not block.live and (memory := block.parts.get(TensorMemory)):
        for count, site in memory.allocations.values():
            message = f"allocates {count} columns, which {block} has not freed when it exits"
            raise RuleError("tensor-memory", site, message)


def places_of(shape: str, count: int, half: int, is_packed: bool) -> tuple[np.ndarray, ...]:
    """The lane and the column of each register of each thread, or of each half of a packed one."""
    thread, register = np.indices((_WARP_LANES, count))
    row, member = thread // 4, thread % 4
    lanes, columns = {
        "32x32b": (thread, register),
        "16x32bx2": (thread % 16, register),
        "16x64b": (row + 8 * (thread % 2), member // 2 + 2 * register),
        "16x128b": (row + 8 * (register % 2), member + 4 * (register // 2)),
        "16x256b": (row + 8 * (register // 2 % 2), 2 * member + register % 2 + register // 4 * 8),
    }[shape]
    if is_packed:
        lanes, columns = lanes.repeat(2, 1), np.stack([2 * columns, 2 * columns + 1], 2)
    columns = columns.reshape(lanes.shape) + half * (thread[:, :1] // 16)
    used = np.unique(columns)
    runs = [(it[0], len(it)) for it in np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)]
    return lanes, columns, np.array(runs), np.array(4 * count)


class Unawaited(dict[bool, list[Transfer]]):
    """A warp's unawaited transfers: its stores under True, and its loads under False."""


def load_or_store(threads: list[Thread], site: Site, address: int) -> None:
    """Move data between tensor memory and the warp's staged registers."""
    thread, (lanes, columns, runs, size) = threads[0], site.attributes["places"]
    is_store, memory = site.attributes["is_store"], TensorMemory.of(thread.block)
    lane, column = divmod(address, 1 << 16)
    own = thread.index % LANES
    if not own <= lane < own + _WARP_LANES - lanes.max():
        message = f"in {thread} starts at lane {lane}, but its warp has {own}-{own + 31}"
        if lane >= LANES or lane % _WARP_LANES + lanes.max() >= _WARP_LANES:
            raise RuleError("tensor-memory", site, message)
        # Kernels leave the warp's number out of the address, and rely on the GPU to supply it.
        thread.cluster.grid.warnings.add("foreign-lanes", site, f"{message}, and gets those")
        lane = own + lane % _WARP_LANES
    bands = range(lane, lane + lanes.max(), BAND)
    cells = [
        it for at, n in runs.tolist() for it in memory.cells(thread, site, bands, column + at, n)
    ]
    transfer = Transfer(thread, site, thread.cluster.agent_for((thread.warp, is_store)))
    thread.warp.parts[Unawaited].setdefault(is_store, []).append(transfer)
    count, part = int(size) // 4, np.dtype(f"u{size // lanes.shape[1]}")
    registers = cpu_bytes(thread.warp.stage, _WARP_LANES * int(size)).view(part)
    registers = registers.reshape(count, _WARP_LANES, -1).swapaxes(0, 1)
    if is_store:
        memory.write(transfer, cells)
        memory.words[lane + lanes, column + columns] = registers.reshape(lanes.shape)
        return
    registers[:] = memory.words[lane + lanes, column + columns].reshape(registers.shape)
    if thread.cluster.is_watched:
        start_read(transfer, cells)
        thread.block.parts[Traffic].transfers.remove(transfer)  # A load cannot outlive its block.
        memory.loads[transfer] = thread.cluster.time


def wait(threads: list[Thread], site: Site) -> None:
    thread = threads[0]
    transfers = thread.warp.parts[Unawaited].pop(site.attributes["is_store"], [])
    now = thread.cluster.advance()
    for transfer in transfers:
        transfer.time = now
        TensorMemory.of(thread.block).loads.pop(transfer, None)
    learn(threads, {it.agent: now for it in transfers})
