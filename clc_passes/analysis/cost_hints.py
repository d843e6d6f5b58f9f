"""Guesses from a tile's code how its cost varies. A wrong guess changes only the speed."""

from typing import NamedTuple

from ..dialect.loop import LOOP
from ..ir.bindings import Operation, Value
from ..ir.traversal import defining_op, own_name
from .dependence import Dependence, Walk
from .effects import OP_TABLE, Effect, Trait
from .grid_ids import grid_id

_TINY_OPS = 16
_BRANCHING_DIALECTS = ("scf.", "cf.", "affine.", "llvm.")


class CostHints(NamedTuple):
    are_uneven: bool
    """Whether one tile may do much more work than another."""
    are_tiny: bool
    """Whether a tile costs about as little as a loop's own few instructions."""
    crowd_registers: bool = False
    """Whether a tile is known to need so many registers that the loop must use few."""


def find_cost_hints(dependence: Dependence, tile: list[Operation]) -> CostHints:
    is_tiny = len(tile) <= _TINY_OPS and not dependence.code.having(Effect.READS, tile)
    return CostHints(_are_uneven(dependence, tile), is_tiny)


def depends_on_tile(walk: Walk) -> bool:
    """Whether a finished walk reached the tile's index, or an argument of the loop."""
    return any(map(reads_tile, walk.ops)) or any(map(_is_loop_argument, walk.values))


def reads_tile(op: Operation) -> bool:
    """Whether the op reads the tile's index."""
    found = grid_id(op)
    return found.names_tile if found else OP_TABLE.has(op, Trait.NAMES_TILE)


def _are_uneven(dependence: Dependence, tile: list[Operation]) -> bool:
    code, flow = dependence.code, dependence.flow
    blocks = dict.fromkeys(op.block for op in tile)
    has_loops = any(map(flow.repeats, blocks))
    for block in blocks:
        for control in flow.controls(block):
            # Skip regions that always run, such as the persistent loop's or a reduction's.
            if not (control.conditions and own_name(control.op).startswith(_BRANCHING_DIALECTS)):
                continue
            walk = Walk(with_control=False)
            sources = list(dependence.sources(walk, control.conditions))
            reads = code.having(Effect.READS, sources)
            # A bounds check on the thread's index skips little work, and only in edge tiles.
            is_bounds_check = not (has_loops or reads) and code.having(Effect.BY_THREAD, sources)
            if code.having(Effect.OBSERVES, reads) or (
                depends_on_tile(walk) and not is_bounds_check
            ):
                return True
    return False


def _is_loop_argument(value: Value) -> bool:
    return defining_op(value) is None and value.owner.owner.operation.name == LOOP.name
