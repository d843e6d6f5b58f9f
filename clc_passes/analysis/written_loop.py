"""What the body of an author's loop allows: not all tiles can share a block in any order."""

from ..ir.bindings import Operation
from .dependence import Dependence, Walk
from .effects import Effect
from .flow import is_carried
from .verdict import Obstacle, Verdict, once_in_block, unseen_calls, wait_in


def judge_tile(dependence: Dependence, tile: list[Operation]) -> Verdict:
    """The author has said that the body repeats. So only what is surely illegal is an obstacle."""
    code = dependence.code
    for obstacle in once_in_block(code, tile):
        walk = dependence.trace(Walk(), blocks=[obstacle.op.block])
        # Otherwise it may well be guarded to run in a worker's first tile alone.
        if not (any(map(is_carried, walk.values)) or _reads_own_memory(dependence, walk)):
            return Verdict(obstacle)
    for op in code.having(Effect.SIGNALS, tile):  # Only a kernel with a split gets here with one.
        cause = "would signal dependents on the worker's first tile"
        return Verdict(Obstacle(op, cause, "leave `strategy` out, or move it after the loop"))
    return Verdict(wait=wait_in(dependence, tile), doubt=next(unseen_calls(code, tile), None))


def _reads_own_memory(dependence: Dependence, walk: Walk) -> bool:
    reads = dependence.code.having(Effect.READS, list(walk.ops))
    return not all(map(dependence.memory.may_be_global, reads))
