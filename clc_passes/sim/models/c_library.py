"""`printf` and `assert`, as device code calls them."""

import ctypes
import sys

from ..engine.memory import check_global
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .faults import formatted

_MAX_TEXT = 2**16


def _text(thread: Thread, address: int) -> str:
    ends = [end for _, start, end, _ in thread.cluster.grid.buffers if start <= address < end]
    data = ctypes.string_at(address, min(ends[0] - address, _MAX_TEXT)) if ends else b"(null)"
    return data.partition(b"\0")[0].decode(errors="replace")


def print_formatted(thread: Thread, site: Site, format_: int, values: int) -> None:
    """`vprintf`, whose values lie one after the other, each aligned to its size."""

    def next_value(length: str, letter: str) -> tuple[int, str] | str:
        nonlocal values
        is_float = letter in "fFeEgG"
        size = 8 if is_float or letter in "sp" or length.strip("h") else 4
        values += -values % size + size
        host = check_global(thread, site, values - size, size, size, writes=False)
        bits = int.from_bytes(ctypes.string_at(host, size), "little")
        return _text(thread, bits) if letter == "s" else (bits, f"{'if'[is_float]}{8 * size}")

    sys.stdout.write(formatted(_text(thread, format_), next_value))


def fail(thread: Thread, site: Site, message: int, file: int, line: int, *rest: int) -> None:
    """`__assertfail`."""
    place = f"{_text(thread, file)}:{line}"
    raise RuleError("trap", site, f"fails in {thread}: {_text(thread, message)}, at {place}")
