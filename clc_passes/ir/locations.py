"""The line of source that an op came from, in any MLIR package."""

import re

from .bindings import Location

_PLACE = re.compile(r'"([^"]+)":(\d+):(\d+)')


def place_of(location: Location) -> tuple[str, int] | None:
    """The file and line, or None. CuTe DSL records them only if it is asked for line info."""
    found = _PLACE.search(str(location))
    return (_decoded(found[1]), int(found[2])) if found else None


def outside(location: Location, folders: tuple[str, ...]) -> Location:
    """The location itself, or the call site if the op was inlined from a library in `folders`."""
    for at, (file, line, column) in enumerate(_PLACE.findall(str(location))):
        if not any(it in file for it in folders):
            place = _decoded(file), int(line), int(column)
            return location.file(*place, context=location.context) if at else location
    return location


def _decoded(name: str) -> str:
    """MLIR prints each byte outside ASCII as a backslash and two hex digits."""
    found = re.sub(rb"\\([0-9A-F]{2})", lambda it: bytes.fromhex(it[1].decode()), name.encode())
    return found.decode(errors="replace")
