"""`printf` and `assert`, as PTX and MLIR call them."""

import ctypes
import re
import sys
from collections.abc import Callable

import numpy as np

from ..engine.memory import check_global
from ..engine.rules import RuleError
from ..engine.sites import Site, signed
from ..engine.threads import Thread
from .registry import models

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
        cpu_address = check_global(thread, site, values - size, size, size, writes=False)
        bits = int.from_bytes(ctypes.string_at(cpu_address, size), "little")
        return _text(thread, bits) if letter == "s" else (bits, f"{'if'[is_float]}{8 * size}")

    sys.stdout.write(formatted(_text(thread, format_), next_value))


def fail(thread: Thread, site: Site, message: int, file: int, line: int, *rest: int) -> None:
    """`__assertfail`."""
    place = f"{_text(thread, file)}:{line}"
    raise RuleError("trap", site, f"fails in {thread}: {_text(thread, message)}, at {place}")


_CONVERSION = re.compile(r"%([-+ #0]*\d{0,4}(?:\.\d{1,4})?)([hlzjt]*)([diuoxXcfFeEgGps%])")


@models("gpu.printf")
def printf(thread: Thread, site: Site, *operands: int) -> None:
    values = zip(operands, site.types, strict=True)
    sys.stdout.write(formatted(site.attributes["format"], lambda *_: next(values, None)))


def formatted(text: str, next_value: Callable[[str, str], tuple[int, str] | str | None]) -> str:
    """Format as C does. `next_value(length, letter)` gives a string, or bits and their type."""

    def convert(found: re.Match[str]) -> str:
        flags, length, letter = found.groups()
        if letter == "%" or (value := next_value(length, letter)) is None:
            return letter if letter == "%" else found[0]
        if isinstance(value, str):
            return f"%{flags}s" % value
        number = _number(*value, is_signed=letter in "di")
        if letter in "fFeEgG":
            return f"%{flags}{letter}" % number
        whole = int(number) if isinstance(number, int) else value[0]
        return (
            chr(whole & 0xFF) if letter == "c" else f"%{flags}{letter}".replace("p", "#x") % whole
        )

    return _CONVERSION.sub(convert, text)


def _number(bits: int, type_: str, is_signed: bool) -> int | float:
    if type_ == "bf16":
        bits, type_ = bits << 16, "f32"
    if type_ in ("f16", "f32", "f64"):
        size = int(type_[1:]) // 8
        return float(np.array(bits, f"u{size}").view(f"f{size}"))
    width = int(type_[1:]) if type_[1:].isdigit() else 64
    return signed(bits, width) if is_signed and width > 1 else bits
