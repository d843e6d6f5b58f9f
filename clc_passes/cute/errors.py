"""Gives an error the line of CuTe DSL source that it is about."""

import linecache

from ..errors import CompileError, OpError
from ..ir.bindings import Location
from ..ir.locations import place_of
from .frontend import CuteFrontend


def located(error: CompileError, fallback: Location) -> CompileError:
    """Return the error with its line of source. If it has none, use the line of `fallback`."""
    message = str(error)
    if isinstance(error, OpError):
        message = CuteFrontend().reworded(error).message
    own = place_of(getattr(error, "location", fallback))
    if (place := own or place_of(fallback)) is None:
        return CompileError(f"error: {message}")
    lines = [f"{place[0]}:{place[1]}: error: {message}", linecache.getline(*place).rstrip()]
    if own is None:
        lines.append("note: set CUTE_DSL_LINEINFO=1 to see the very line")
    return CompileError("\n".join(filter(None, lines)))
