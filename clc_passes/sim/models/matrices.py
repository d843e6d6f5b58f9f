"""Moves small matrices between shared memory and the registers of a warp."""

import ctypes

import numpy as np

from ..engine.atomics import Access
from ..engine.races import access_shared, load_shared
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .warps import as_warp

_LANES, _ROW_BYTES = 32, 16


def _places(shape: str, count: int, transposes: bool) -> np.ndarray:
    """For each byte of each register of each lane, where it lies in the rows."""
    lane, register, byte = np.indices((_LANES, count, 4))
    group, member = lane // 4, lane % 4
    if shape == "m16n16":
        row = register // 2 * 16 + 4 * member + byte
        column = group + 8 * (register % 2)
    elif shape == "m16n8":
        row, column = 8 * register + 2 * member + byte % 2, group + 8 * (byte // 2)
    elif transposes:
        row, column = 8 * register + 2 * member + byte // 2, 2 * group + byte % 2
    else:
        row, column = 8 * register + group, 4 * member + byte
    return np.asarray(row * _ROW_BYTES + column).reshape(_LANES, -1)


_TRANSPOSED = _places("m8n8", 1, transposes=True)


def site_for(site: Site, writes: bool, shape: str, count: int, transposes: bool) -> Access:
    site.attributes["places"] = _places(shape, count, transposes)
    return Access(**vars(site), space=3, alignment=_ROW_BYTES, writes=writes)


def whole_warp(threads: list[Thread]) -> Site:
    """The op that all 32 lanes must be at."""
    site = threads[0].site
    assert site is not None
    if len(threads) != _LANES:
        message = f"in {threads[0]} needs a whole warp, and {len(threads)} lanes run"
        raise RuleError("warp-mask", site, message)
    return site


def _deal(threads: list[Thread], rows: bytes, places: np.ndarray) -> None:
    data, size = np.frombuffer(rows, np.uint8)[places].tobytes(), places.shape[1]
    for lane, thread in enumerate(threads):
        thread.value = int.from_bytes(data[lane * size : (lane + 1) * size], "little")


def _load(threads: list[Thread]) -> None:
    site = whole_warp(threads)
    assert isinstance(site, Access)
    places = site.attributes["places"]
    hosts = (load_shared(it, site, it.value, _ROW_BYTES) for it in threads[: 2 * places.shape[1]])
    _deal(threads, b"".join(ctypes.string_at(it, _ROW_BYTES) for it in hosts), places)


def _store(threads: list[Thread]) -> None:
    site = whole_warp(threads)
    assert isinstance(site, Access)
    places = site.attributes["places"]
    words = b"".join(it.value[1].to_bytes(places.shape[1], "little") for it in threads)
    rows = np.empty(places.size, np.uint8)
    rows[places.ravel()] = np.frombuffer(words, np.uint8)
    for thread, row in zip(threads, map(bytes, rows.reshape(-1, _ROW_BYTES)), strict=False):
        stored = int.from_bytes(row, "little")
        ctypes.memmove(
            access_shared(thread, site, thread.value[0], len(row), stored), row, len(row)
        )


def _transpose(threads: list[Thread]) -> None:
    whole_warp(threads)
    _deal(threads, b"".join(it.value.to_bytes(4, "little") for it in threads), _TRANSPOSED)


def load(thread: Thread, site: Site, address: int) -> int:
    """`ldmatrix`. Each of the first lanes gives the address of one row."""
    return as_warp(thread, site, _load, address)


def store(thread: Thread, site: Site, address: int, words: int) -> None:
    as_warp(thread, site, _store, (address, words))


def transpose(thread: Thread, site: Site, word: int) -> int:
    return as_warp(thread, site, _transpose, word)
