"""Turns the `scf.for` that CuTe DSL builds from `range(tiles())` into a `clc.persistent_loop`."""

from ..dialect.loop import options_of
from ..errors import OpError
from ..frontend import counts_up_to, raise_marker_loop, register
from ..ir.bindings import Operation, unwrapped
from ..ir.builder import Builder, Expr
from ..ir.traversal import users

MARKER = "clc.tiles"


def replace_marker(marker: Operation) -> None:
    (bound,) = unwrapped(marker.results)
    found = users(bound)
    if len(found) != 1 or found[0].name != "scf.for" or not counts_up_to(found[0], bound):
        raise OpError(
            marker,
            "must be written `for _ in range(tiles()):`, with one call for each loop",
            "for the number of tiles, use cute.arch.grid_dim()",
        )
    raise_marker_loop(found[0], options_of(marker), marker.location, variable=_linear_tile)
    marker.erase()


def _linear_tile(builder: Builder) -> Expr:
    x, y, z = (register(builder, "ctaid", axis) for axis in range(3))
    return (z * register(builder, "nctaid", 1) + y) * register(builder, "nctaid", 0) + x
