"""Sets how this CPU rounds, for instructions that name a mode and for probes of rounding error."""

import ctypes
import functools
from collections.abc import Callable

from .code import Code, Value
from .jit import address_of

MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}
"""LLVM's numbers for PTX's modes."""


def set_rounding(mode: Value) -> None:
    """Set the rounding mode. LLVM moves arithmetic across this, unless that is in a call."""
    mode.code.intrinsic("set.rounding", [mode.resize(32)])


@functools.cache
def rounding_setter() -> Callable[[int], None]:
    code = Code()
    set_rounding(code.parameter())
    return ctypes.PYFUNCTYPE(None, ctypes.c_uint64)(address_of(code.finish()))
