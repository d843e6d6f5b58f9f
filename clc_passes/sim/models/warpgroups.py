"""`wgmma`, `wmma`'s loads and stores, and the registers that warps hand to each other."""

from __future__ import annotations

import math
from collections import deque

from ..engine.atomics import Access
from ..engine.global_races import check_store
from ..engine.memory import access_memory
from ..engine.ordering import converge
from ..engine.races import start_read
from ..engine.rules import RuleError
from ..engine.shared import Transfer, host_bytes
from ..engine.sites import Site
from ..engine.threads import Thread, Warp
from .copies import learn
from .descriptors import DEPTH, Matrix, cells_of
from .unknowns import unknown_bytes
from .warps import WHOLE_WARP, Meeting, as_warp, meet, order, wake_all, warp_sync

_WARPS, _LANES, _ROWS_OF_WARP = 4, 32, 16
_REGISTERS_OF_SM, _FEWEST_REGISTERS, _MOST_REGISTERS = 2**16, 24, 256


class Products:
    """A warp's part in the `wgmma`s of its group. Its first lane starts and commits them."""

    def __init__(self) -> None:
        self.open: list[Transfer] = []
        self.groups: deque[list[Transfer]] = deque()
        self.is_fenced = False


class Waiters(dict[int, list[list[Thread]]]):
    """The warps of each group of a block that wait for the rest of it."""


def fence(thread: Thread, site: Site) -> None:
    warp_sync(thread, site)
    thread.warp.parts[Products].is_fenced = True


def multiply(thread: Thread, site: Site, b: int, a: int | None = None) -> None:
    stated, products = site.attributes, thread.warp.parts[Products]
    if not products.is_fenced:
        message = f"in {thread} uses registers that no 'wgmma.fence' has handed over"
        raise RuleError("wgmma-fence", site, message)
    depth, element = DEPTH << stated["is_sparse"], stated["element"]
    matrices = [
        Matrix(b & ~(1 << 61), 0, stated["columns"], depth, element, stated["transposes_b"])
    ]
    if a is not None:
        first = thread.index // _LANES % _WARPS * _ROWS_OF_WARP
        rows = first, first + _ROWS_OF_WARP
        matrices.append(Matrix(a & ~(1 << 61), *rows, DEPTH, element, stated["transposes_a"]))
    transfer = Transfer(thread, site, thread.cluster.agent_for((thread.warp, Products)))
    cells = [cell for it in matrices for cell in cells_of(thread, site, it, thread.block.rank)]
    start_read(transfer, cells)
    products.open.append(transfer)


def commit(thread: Thread, site: Site) -> None:
    products = thread.warp.parts[Products]
    products.groups.append(products.open)
    products.open = []


def wait(thread: Thread, site: Site) -> None:
    """The products are the whole group's, so a warp learns that the others' parts are over too."""
    meet(thread, site, WHOLE_WARP, _warp_waits)


def _warp_waits(meeting: Meeting) -> None:
    first = meeting.threads[0]
    waiters, number = first.block.parts[Waiters], first.index // (_LANES * _WARPS)
    order(meeting.threads)
    waiters.setdefault(number, []).append(meeting.threads)
    if len(waiters[number]) < _WARPS:
        return
    warps, now, times = waiters.pop(number), first.cluster.advance(), {}
    for lanes in warps:
        groups, site = lanes[0].warp.parts[Products].groups, lanes[0].site
        while site and len(groups) > site.attributes["pending"]:
            for transfer in groups.popleft():
                transfer.time = times[transfer.agent] = now
    threads = [thread for lanes in warps for thread in lanes]
    converge(first.cluster, threads)
    learn(threads, times)
    for lanes in warps:
        wake_all(lanes)


def fragment_access(site: Site, writes: bool, is_shared: bool) -> Access:
    return Access(**vars(site), space=3 * is_shared, alignment=16, writes=writes)


def move_fragment(thread: Thread, site: Access, address: int, pitch: int) -> None:
    """Each of the first lanes stands in for those that really touch one line of the matrix."""
    as_warp(thread, site, _do_nothing)
    size = site.attributes["bytes"]
    if thread.lane < site.attributes["lines"]:
        host = access_memory(thread, site, address + thread.lane * pitch, size)
        if site.writes:
            host_bytes(host, size)[:] = unknown_bytes(size)
            check_store(thread, site)
    as_warp(thread, site, _do_nothing)


def _do_nothing(threads: list[Thread]) -> None:
    pass


class RegisterPool:
    """The registers that a block was launched with, which is at most what the kernel allows."""

    def __init__(self) -> None:
        self.gains: dict[Warp, int] = {}
        """How many more than at first each warp's threads hold."""
        self.requests: list[tuple[list[Thread], int]] = []

    def grant(self) -> None:
        for request in sorted(self.requests, key=lambda it: it[1]):
            lanes, gain = request
            if sum((self.gains | {lanes[0].warp: gain}).values()) <= 0:
                self.gains[lanes[0].warp] = gain
                self.requests.remove(request)
                wake_all(lanes)


def set_register_count(thread: Thread, site: Site) -> None:
    """`setmaxnreg`, which waits until other warps have given up enough."""
    meet(thread, site, WHOLE_WARP, _warp_asks)


def _warp_asks(meeting: Meeting) -> None:
    first, stated = meeting.threads[0], meeting.site.attributes
    if stated["count"] % 8 or not _FEWEST_REGISTERS <= stated["count"] <= _MOST_REGISTERS:
        message = f"in {first} asks for {stated['count']} registers"
        raise RuleError("register-count", meeting.site, message)
    threads = first.block.size * max(math.prod(stated["minnctapersm"]), 1)
    at_first = min(_REGISTERS_OF_SM // threads, _MOST_REGISTERS, *stated["maxnreg"]) // 8 * 8
    pool = first.block.parts[RegisterPool]
    pool.requests.append((meeting.threads, stated["count"] - at_first))
    pool.grant()


def leave(warp: Warp) -> None:
    """A warp that has exited keeps no register from the others."""
    if pool := warp.block.parts.get(RegisterPool):
        pool.gains[warp] = -_MOST_REGISTERS
        pool.grant()
