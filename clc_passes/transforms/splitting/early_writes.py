"""Keeps a whole tile's writes in the order that the kernel has them.

In a cut tile, the writes that precede the loop move to after the join. That is right only if the
parameters do not overlap. A launch in which they do has only whole tiles, so whole tiles must keep
the kernel's own order.
"""

from ...analysis.cuts.refusal import CannotCutError
from ...analysis.cuts.tile import TileAnalysis
from ...analysis.reductions.carried import element_type
from ...dialect.plan_ops import PIECE_ID
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import captured
from .editing import Copies, copy_ops, makers, replace_uses, set_yielded
from .guards import guarded


def keep_for_whole_tiles(
    tile: TileAnalysis, loops: list[Operation], deferred: list[Operation]
) -> list[Operation]:
    """Returns the ops that are to be moved after the join, in place of the `deferred` ones."""
    footprints = tile.footprints
    if not (footprints.assumed_apart and any(map(footprints.global_writes, deferred))):
        return deferred
    before, pure = set(tile.before(loops[0])), list(filter(footprints.only_computes, deferred))
    loops_write = any(map(footprints.global_writes, loops))
    for op in (it for it in deferred if it not in pure):
        gives_numbers = all(element_type(it).isalnum() for it in unwrapped(op.results))
        is_passed = op not in before and (loops_write or footprints.global_writes(op))
        if is_passed or (op in before and not gives_numbers):
            raise CannotCutError(
                op, "this must wait for the join, which would reorder it", "move it after the loop"
            )
    early: Copies = {}
    return [
        _in_both_places(op, loops[0], pure, early) if op in before and op not in pure else op
        for op in deferred
    ]


def _in_both_places(
    op: Operation, loop: Operation, pure: list[Operation], early: Copies
) -> Operation:
    """Copy `op` for a whole tile. Returns a branch that runs it in a cut one, with its results."""
    builder = Builder.before(op)
    piece = builder.expr(PIECE_ID.name, [], "i32")
    inputs, copy = makers(captured(op), pure), builder.copy(op, [])
    first = guarded(builder, loop, piece.eq(-1).value, copy)
    copies = dict(early)
    copy_ops(Builder.before(copy), inputs, copies)
    replace_uses([copy], copies)

    late = guarded(builder, loop, piece.ne(-1).value, op)
    otherwise = late.regions[1].blocks[0]
    set_yielded(otherwise, unwrapped(first.results))
    early.update(zip(unwrapped(late.results), unwrapped(first.results), strict=True))
    return late
