"""Which lane and register of a warp hold each element of a tensor core's operand.

A place is a distance in bits, in an array of each register's 32 lanes.
"""

import functools

import numpy as np

from ..engine.atomics import Access
from ..engine.cpu_memory import cpu_bytes
from ..engine.global_races import check_store
from ..engine.memory import access_memory
from ..engine.sites import Site
from ..engine.threads import Thread
from .arithmetic import NOT_COMPUTED, warn_not_computed

LANES = 32


def _place(register: np.ndarray, lane: np.ndarray, bit: np.ndarray, width: int) -> np.ndarray:
    return np.asarray((register * LANES + lane) * max(width, 32) + bit)


@functools.cache
def factor_places(rows: int, depth: int, width: int) -> np.ndarray:
    """The places of A by row and K, or of B by column and K. An element takes `width` bits."""
    row, k = np.indices((rows, depth))
    word, element = np.divmod(k, max(32 // width, 1))
    register = word // 4 * (rows // 8) + row // 8
    return _place(register, row % 8 * 4 + word % 4, element * width, width)


@functools.cache
def sum_places(rows: int, columns: int, width: int) -> np.ndarray:
    """The places of C or D, by row and column."""
    row, column = np.indices((rows, columns))
    number = (column // 8 * (rows // 8) + row // 8) * 2 + column % 2
    register, element = np.divmod(number, max(32 // width, 1))
    return _place(register, row % 8 * 4 + column % 8 // 2, element * width, width)


@functools.cache
def scale_places(rows: int, count: int, first_byte: int, selector: int) -> np.ndarray:
    """The places of the `count` scales of each row of A, or of each column of B."""
    row, index = np.indices((rows, count))
    lane = row % 8 * 4 + (selector * (rows // 8) + row // 8) % 4
    return _place(0 * row, lane, (first_byte + index) % 4 * 8, 8)


@functools.cache
def opaque_places(rows: int, columns: int, width: int) -> np.ndarray:
    """The places of a `wmma` fragment. PTX leaves its layout open, so all types get the same."""
    number, lane = np.divmod(np.arange(rows * columns).reshape(rows, columns), LANES)
    register, element = np.divmod(number, max(32 // width, 1))
    return _place(register, lane, element * width, width)


def move_fragment(threads: list[Thread], site: Access, address: int, pitch: int) -> None:
    """Model `wmma.load` or `wmma.store`. Lane n is charged with the access to line n."""
    places, size = site.attributes["places"], site.attributes["element_bytes"]
    staged = cpu_bytes(threads[0].warp.stage, int(places.max()) // 8 + size).view(f"u{size}")
    for thread, line in zip(threads, places // (8 * size), strict=False):
        cpu_address = access_memory(thread, site, address + thread.lane * pitch, len(line) * size)
        elements = cpu_bytes(cpu_address, len(line) * size).view(staged.dtype)
        if site.writes:
            elements[:] = staged[line]
            check_store(thread, site)
        else:
            staged[line] = elements


def multiply_scaled(threads: list[Thread], site: Site, *selectors: int) -> None:
    """`mma` with block scales, whose lanes and bytes are chosen as it runs."""
    stage, stated = threads[0].warp.stage, site.attributes
    addresses = (stage + it for it in stated["offsets"])
    stated["product_for"](*selectors)(threads[0].cluster.grid.config.jitter, *addresses)


def fill_not_computed(threads: list[Thread], site: Site) -> None:
    """Stage NaNs for the result of a form that is not computed."""
    warn_not_computed(threads[0], site)
    size = 4 * LANES * site.attributes["count"]
    cpu_bytes(threads[0].warp.stage, size).view(np.uint32)[:] = NOT_COMPUTED
