"""A cluster's shared memory, and the record of who last touched each part of it."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...hardware.limits import Dim3
from .atomics import ReleaseSequence
from .layout import Span
from .ordering import CAUSAL, NEVER, View
from .rules import RuleError
from .sites import Site
from .threads import Barrier, Block, Thread

GLOBAL_SPACE, SHARED_SPACES = 1, (3, 7)
SHARED_WINDOW = 1 << 62
"""Where generic pointers see shared memory."""
RANK_SHIFT = 24
"""A shared address is the block's rank, and an offset below this bit."""

Touches: TypeAlias = dict[Thread, tuple[int, Site]]
"""The time and the op of each thread's last access of some kind."""


@dataclass(eq=False)
class Transfer:
    """An asynchronous read or write. It has finished for views that cover `agent` at `time`."""

    issuer: Thread
    site: Site
    agent: int
    time: int = NEVER
    is_response: bool = False
    tile: Dim3 | None = None
    """What a response grants, if anything."""
    is_generic: bool = False
    """Whether it goes through the same proxy as loads and stores do."""
    issued: int = NEVER
    """The time at which it was issued, if the hardware runs its kind in order."""
    stamp: int = 0
    """The stamp of a store to global memory, until the store is known to have landed."""

    def follows(self, other: Transfer) -> bool:
        """Whether the hardware keeps it behind `other`, with no wait."""
        return NEVER not in (self.issued, other.issued) and (
            self.issuer is other.issuer
            or self.issuer.view.covers(CAUSAL, other.issuer.agent, other.issued)
        )

    def is_known_to(self, view: View, sense: int = CAUSAL) -> bool:
        return view.covers(sense, self.agent, self.time)


class Traffic:
    """What reaches one block's shared memory besides its own threads' loads and stores."""

    def __init__(self) -> None:
        self.visitors: Touches = {}
        """Each thread of another block that has touched this one, and when it last did."""
        self.signals: dict[tuple[Thread, int], tuple[int, Site]] = {}
        """Other blocks' arrivals, by thread and mbarrier. Relaxed ones may land in any order."""
        self.transfers: list[Transfer] = []
        """The transfers to and from the block. Awaited ones are pruned now and then."""
        self._transfers_kept = 0

    def add(self, transfer: Transfer) -> None:
        if len(self.transfers) > 2 * self._transfers_kept:
            view = transfer.issuer.view
            self.transfers = [it for it in self.transfers if not it.is_known_to(view)]
            self._transfers_kept = len(self.transfers)
        self.transfers.append(transfer)


class Cell:
    """Bytes that have always been accessed together."""

    incoming: Transfer | None = None
    outgoing: tuple[Transfer, ...] = ()
    barrier: Barrier | None = None
    releases: ReleaseSequence | None = None
    readable_by: View | None = None
    """A view that is known to cover every write."""

    def __init__(self, block: Block, span: Span, address: int, size: int, cpu_address: int) -> None:
        self.block = block
        self.span = span
        self.address = address
        self.size = size
        self.cpu_address = cpu_address
        self.reads: Touches = {}
        self.writes: Touches = {}
        self.polls: Touches = {}
        """Atomic reads."""
        self.updates: Touches = {}
        """Atomic writes."""

    def history(self) -> list[tuple[Touches, str]]:
        kinds = (
            (self.writes, "write"),
            (self.updates, "write"),
            (self.reads, "read"),
            (self.polls, "read"),
        )
        return [kind for kind in kinds if kind[0]]

    def forget(self) -> None:
        """Drop the history, once a write has been found to follow all of it."""
        self.reads, self.writes, self.polls, self.updates = {}, {}, {}, {}
        self.incoming, self.outgoing, self.readable_by, self.releases = None, (), None, None

    def split(self, address: int) -> Cell:
        """Keep the bytes below `address`, and return the rest."""
        kept = address - self.address
        rest = Cell(self.block, self.span, address, self.size - kept, self.cpu_address + kept)
        rest.reads, rest.writes = dict(self.reads), dict(self.writes)
        rest.polls, rest.updates = dict(self.polls), dict(self.updates)
        rest.incoming, rest.outgoing, rest.barrier = self.incoming, self.outgoing, self.barrier
        self.size = kept
        return rest

    def __str__(self) -> str:
        offset = self.address % (1 << RANK_SHIFT) - self.span.offset
        return f"{self.span.unit} {offset} of {self.span.name} in {self.block}"


class SharedMemory:
    def __init__(
        self, blocks: Sequence[Block], spans: Sequence[Span], origins: Sequence[int]
    ) -> None:
        self.cells: dict[int, Cell] = {}
        self.origins = origins
        """The CPU address at which each block's shared memory starts."""
        for block, origin in zip(blocks, origins, strict=True):
            for span in spans:
                if span.size:
                    address = (block.rank << RANK_SHIFT) + span.offset
                    self.cells[address] = Cell(
                        block, span, address, span.size, origin + span.offset
                    )
        self._starts = sorted(self.cells)

    def find(
        self, thread: Thread, site: Site, address: int, size: int, alignment: int
    ) -> list[Cell]:
        """The cells that make up exactly these bytes, of which there is at least one."""
        address &= ~SHARED_WINDOW
        cell = self.cells.get(address)
        if cell is not None and cell.size == size and address % alignment == 0:
            return [cell]
        span, offset = self.check_within(thread, site, address, size)
        if address % alignment:
            raise RuleError(
                "misaligned",
                site,
                f"in {thread} needs an address aligned to {alignment} bytes, but byte {offset} of "
                f"{span.name} is only sure to be aligned to {address & -address}",
            )
        first, last = self._cut(address), self._cut(address + size)
        return [self.cells[start] for start in self._starts[first:last]]

    def check_within(self, thread: Thread, site: Site, address: int, size: int) -> tuple[Span, int]:
        """The variable that holds these bytes, and their offset in it."""
        index = max(bisect.bisect_right(self._starts, address) - 1, 0)
        near = self.cells[self._starts[index]] if self._starts else None
        offset = address - (near.block.rank << RANK_SHIFT) - near.span.offset if near else 0
        if near is None or offset < 0 or offset + size > near.span.size:
            where = (
                f"at byte {offset} of {near.span.name}, which has {near.span.size}"
                if near
                else "of shared memory, and the block has none"
            )
            raise RuleError("out-of-bounds", site, f"in {thread} accesses {size} bytes {where}")
        return near.span, offset

    def overlapping(self, address: int, size: int) -> list[Cell]:
        """The cells that hold any of these bytes. Unlike `find`, this splits none."""
        first = max(bisect.bisect_right(self._starts, address) - 1, 0)
        last = bisect.bisect_left(self._starts, address + size)
        return [self.cells[start] for start in self._starts[first:last]]

    def forget(self) -> None:
        """Drop all history, but for what atomics have released."""
        for cell in self.cells.values():
            releases = cell.releases
            cell.forget()
            cell.releases = releases

    def break_cycles(self) -> None:
        """Break the cycles through mbarriers, so that a worker's memory is freed as it exits."""
        for cell in self.cells.values():
            if cell.barrier is not None:
                vars(cell.barrier).clear()

    def _cut(self, address: int) -> int:
        """Split the cell that crosses `address`, and return the number of cells below it."""
        index = bisect.bisect_left(self._starts, address)
        if index:
            below = self.cells[self._starts[index - 1]]
            if below.address + below.size > address:
                self.cells[address] = below.split(address)
                self._starts.insert(index, address)
        return index
