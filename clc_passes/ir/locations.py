"""The line of source that an op came from, in any MLIR package."""

import re

from .bindings import Location

_PLACE = re.compile(r'"([^"]+)":(\d+):\d+')


def place_of(location: Location) -> tuple[str, int] | None:
    """The file and line. CuTe DSL gives most ops none, unless it is asked for line info."""
    return next(iter(places_of(location)), None)


def places_of(location: Location) -> list[tuple[str, int]]:
    """Those of an inlined op: its own line first, and then each call's."""
    return [(_decoded(file), int(line)) for file, line in _PLACE.findall(str(location))]


def _decoded(name: str) -> str:
    """MLIR prints each byte outside ASCII as a backslash and two hex digits."""
    found = re.sub(rb"\\([0-9A-F]{2})", lambda it: bytes.fromhex(it[1].decode()), name.encode())
    return found.decode(errors="replace")
