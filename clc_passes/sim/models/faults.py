"""Ops that stop a kernel, the checks that are put before risky ops, and printing."""

import re
import sys
from collections.abc import Callable

import numpy as np

from ..engine.rules import RuleError
from ..engine.sites import Site, signed
from ..engine.threads import Thread, ThreadExit
from .registry import models, models_asm

_CONVERSION = re.compile(r"%([-+ #0]*\d{0,4}(?:\.\d{1,4})?)([hlzjt]*)([diuoxXcfFeEgGps%])")


def tick(thread: Thread, site: Site) -> None:
    """Let other threads run. Every loop calls this now and then."""
    thread.pause(site)


@models("llvm.intr.trap", "llvm.intr.debugtrap", "llvm.trap", "nvvm.breakpoint")
@models_asm(r"trap;")
def trap(thread: Thread, site: Site) -> None:
    raise RuleError("trap", site, f"is reached by {thread}")


@models("nvvm.exit")
def exit_thread(thread: Thread, site: Site) -> None:
    raise ThreadExit


def assertion(thread: Thread, site: Site) -> None:
    raise RuleError("trap", site, f"fails in {thread}: {site.attributes['msg']}")


def division_by_zero(thread: Thread, site: Site) -> None:
    raise RuleError("division-by-zero", site, f"in {thread} divides by zero")


def undefined_quotient(thread: Thread, site: Site) -> None:
    """In PTX it gives some value, and masked lanes often do it."""
    thread.cluster.grid.warnings.add("undefined-quotient", site, f"in {thread} divides by zero")


def index_out_of_bounds(
    thread: Thread, site: Site, axis: int, index: int, extent: int, size: int
) -> None:
    first = signed(index, 64)
    indices = f"index {first}" if extent == 1 else f"indices {first} to {first + extent - 1}"
    raise RuleError(
        "out-of-bounds",
        site,
        f"in {thread} is out of bounds: {indices} on axis {axis} of "
        f"{site.attributes['memref']}, whose size is {size}",
    )


@models("gpu.printf")
def printf(thread: Thread, site: Site, *operands: int) -> None:
    values = zip(operands, site.types, strict=True)
    sys.stdout.write(formatted(site.attributes["format"], lambda *_: next(values, None)))


def formatted(text: str, next_value: Callable[[str, str], tuple[int, str] | str | None]) -> str:
    """`next_value` takes a length and a letter, and gives a string, or bits and their type."""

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
