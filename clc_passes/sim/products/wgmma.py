"""Hopper's `wgmma`, which the four warps of a group run together."""

from __future__ import annotations

import functools
from collections import deque

from ..engine.ordering import converge
from ..engine.rules import RuleError
from ..engine.shared import SharedMemory, Transfer
from ..engine.shared_races import start_read
from ..engine.sites import Site
from ..engine.threads import Thread
from ..models.copies import learn
from ..models.warps import WHOLE_WARP, Meeting, meet, order, wake_all
from .arithmetic import BITS, Operand, Product, accumulation_for
from .descriptors import DEPTH, Matrix, cells_of, places_of
from .fragments import LANES, factor_places, fill_not_computed, sum_places

_WARPS, _ROWS_OF_WARP = 4, 16


class Products:
    """A warp's part in the `wgmma`s of its group."""

    def __init__(self) -> None:
        self.open: list[Transfer] = []
        self.groups: deque[list[Transfer]] = deque()
        self.is_fenced = False


class Waiters(dict[int, list[list[Thread]]]):
    """The warps of each group of a block that wait for the rest of it."""


def fence(threads: list[Thread], site: Site) -> None:
    threads[0].warp.parts[Products].is_fenced = True


def multiply(
    threads: list[Thread], site: Site, accumulates: int, b: int, a: int | None = None
) -> None:
    """Model a warp's part of `wgmma`. It has staged its accumulator, then A if in registers."""
    thread, stated = threads[0], site.attributes
    cluster, pending = thread.cluster, thread.warp.parts[Products]
    if cluster.was_always_watched and not pending.is_fenced:
        message = f"in {thread} uses registers that no 'wgmma.fence' has handed over"
        raise RuleError("wgmma-fence", site, message)
    width, depth = BITS.get(stated["elements"][1], 8), DEPTH << stated["is_sparse"]
    matrices = [Matrix(b & ~(1 << 61), 0, stated["columns"], depth, width, stated["transposes_b"])]
    if a is not None:
        first = thread.index // LANES % _WARPS * _ROWS_OF_WARP
        rows = first, first + _ROWS_OF_WARP
        matrices.append(Matrix(a & ~(1 << 61), *rows, DEPTH, width, stated["transposes_a"]))
    cells = [cells_of(thread, site, it, thread.block.rank) for it in matrices]
    if cluster.is_watched:
        transfer = Transfer(thread, site, cluster.agent_for((thread.warp, Products)))
        start_read(transfer, [cell for it in cells for cell in it])
        pending.open.append(transfer)
    if not stated["is_computed"]:
        return fill_not_computed(threads, site)
    product = _product(stated["elements"], stated["saturates"], stated["sign"], *matrices)
    origin, sums = cluster.parts[SharedMemory].origins[thread.block.rank], thread.warp.stage
    left = origin if a is not None else sums + 4 * LANES * stated["count"]
    product(cluster.grid.config.jitter, left, origin, sums * bool(accumulates), sums)


@functools.lru_cache(1024)
def _product(
    elements: tuple[str, str, str], saturates: bool, sign: int, b: Matrix, a: Matrix | None = None
) -> Product:
    (d_type, a_type, b_type), width = elements, b.element_bits
    depth = 8 * DEPTH // width
    left = factor_places(_ROWS_OF_WARP, depth, width) if a is None else places_of(a, width)
    sums = Operand(d_type, sum_places(_ROWS_OF_WARP, b.end, BITS[d_type]))
    factors = Operand(a_type, left), Operand(b_type, places_of(b, width))
    return Product(
        accumulation_for("wgmma", 90, a_type, depth, saturates), *factors, sums, sums, sign=sign
    )


def commit(threads: list[Thread], site: Site) -> None:
    pending = threads[0].warp.parts[Products]
    pending.groups.append(pending.open)
    pending.open = []


def wait(thread: Thread, site: Site) -> None:
    """Model `wgmma.wait_group`, which also waits for the parts of the group's other warps."""
    meet(thread, site, WHOLE_WARP, _warp_waits)


def _warp_waits(meeting: Meeting) -> None:
    first = meeting.threads[0]
    waiters, number = first.block.parts[Waiters], first.index // (LANES * _WARPS)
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
