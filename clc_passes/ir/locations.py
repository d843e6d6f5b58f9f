"""The line of source that an op came from, in any MLIR package."""

import re

from .bindings import Location

_PLACE = re.compile(r'"([^"]+)":(\d+):\d+')


def place_of(location: Location) -> tuple[str, int] | None:
    """The file and line. CuTe DSL gives most ops none, unless it is asked for line info."""
    found = _PLACE.search(str(location))
    if found is None:
        return None
    # MLIR prints each byte outside ASCII as a backslash and two hex digits.
    name = re.sub(rb"\\([0-9A-F]{2})", lambda it: bytes.fromhex(it[1].decode()), found[1].encode())
    return name.decode(errors="replace"), int(found[2])
