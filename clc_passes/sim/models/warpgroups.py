"""`wgmma`, `wmma`'s loads and stores, and the registers that warps hand to each other."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ..engine.atomics import Access
from ..engine.global_races import check_store
from ..engine.memory import access_memory
from ..engine.ordering import converge
from ..engine.races import start_read
from ..engine.rules import RuleError
from ..engine.shared import Transfer, host_bytes
from ..engine.sites import Site
from ..engine.threads import Thread, Warp
from . import products
from .copies import learn
from .descriptors import DEPTH, Matrix, cells_of, elements_of
from .fragments import factor_places, scale_places, sum_places
from .matrices import whole_warp
from .products import BITS, Elements, rule_for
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


def _gathered(threads: list[Thread], count: int, width: int = 32) -> np.ndarray:
    size = count * width // 8
    return np.stack([host_bytes(it.value[0], size).view(f"u{width // 8}") for it in threads], 1)


def _scatter(threads: list[Thread], words: np.ndarray) -> None:
    for thread, own in zip(threads, words.T, strict=True):
        host_bytes(thread.value[0], own.nbytes).view(own.dtype)[:] = own


def _multiply_in_warp(threads: list[Thread]) -> None:
    stated = whole_warp(threads).attributes
    counts, (m, n, k), (d, a, b, c) = stated["counts"], stated["shape"], stated["elements"]
    words = _gathered(threads, sum(counts), max(BITS[a], 32))
    at = [words.ctypes.data + sum(counts[:it]) * words[0].nbytes for it in range(len(counts))]
    width, scales = stated["width"], None
    if stated["scale"]:
        type_, count = stated["scale"]
        selectors = threads[0].value[1:]
        scales = (
            Elements(type_, at[4], scale_places(m, count, *selectors[:2])),
            Elements(type_, at[5], scale_places(n, count, *selectors[2:])),
        )
    factors = [
        Elements(it, start, factor_places(rows, k, width) + 2 * (it == "e2m1" and width == 8))
        for it, start, rows in ((a, at[1], m), (b, at[2], n))
    ]
    sums = [
        Elements(it, start, sum_places(m, n, BITS[it])) for it, start in ((c, at[3]), (d, at[0]))
    ]
    rule = rule_for("mma", threads[0].cluster.grid.target.sm, a, k, stated["saturates"])
    products.multiply(rule, *factors, *sums, scales=scales)
    _scatter(threads, words[: counts[0]])


def multiply_in_warp(thread: Thread, site: Site, *operands: int) -> None:
    as_warp(thread, site, _multiply_in_warp, operands)


def multiply(thread: Thread, site: Site, *operands: int) -> None:
    as_warp(thread, site, _multiply, operands)


def _multiply(threads: list[Thread]) -> None:
    site, thread = whole_warp(threads), threads[0]
    stated, pending = site.attributes, thread.warp.parts[Products]
    _, accumulates, b, *in_memory = thread.value
    if not pending.is_fenced:
        message = f"in {thread} uses registers that no 'wgmma.fence' has handed over"
        raise RuleError("wgmma-fence", site, message)
    d_type, a_type, b_type = stated["elements"]
    depth, width, columns = DEPTH << stated["is_sparse"], BITS.get(a_type, 8), stated["columns"]
    matrices = [Matrix(b & ~(1 << 61), 0, columns, depth, width, stated["transposes_b"])]
    for a in in_memory:
        first = thread.index // _LANES % _WARPS * _ROWS_OF_WARP
        rows = first, first + _ROWS_OF_WARP
        matrices.append(Matrix(a & ~(1 << 61), *rows, DEPTH, width, stated["transposes_a"]))
    transfer = Transfer(thread, site, thread.cluster.agent_for((thread.warp, Products)))
    cells = [cell for it in matrices for cell in cells_of(thread, site, it, thread.block.rank)]
    start_read(transfer, cells)
    pending.open.append(transfer)
    if not stated["is_computed"]:
        return
    count, k = stated["count"], 8 * DEPTH // width
    words = _gathered(threads, count + 4)
    left = Elements(a_type, words[count:].ctypes.data, factor_places(_ROWS_OF_WARP, k, width))
    if in_memory:
        left = elements_of(thread, matrices[1], thread.block.rank, a_type)
    right = elements_of(thread, matrices[0], thread.block.rank, b_type)
    sums = Elements(d_type, words.ctypes.data, sum_places(_ROWS_OF_WARP, columns, BITS[d_type]))
    rule = rule_for("wgmma", 90, a_type, k, stated["saturates"])
    products.multiply(rule, left, right, sums if accumulates else None, sums, sign=stated["sign"])
    _scatter(threads, words[:count])


def commit(thread: Thread, site: Site) -> None:
    pending = thread.warp.parts[Products]
    pending.groups.append(pending.open)
    pending.open = []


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
