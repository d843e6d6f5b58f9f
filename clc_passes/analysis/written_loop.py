"""Checks that the body of a loop that the author wrote can run several times in one block."""

from dataclasses import replace

from ..ir.bindings import Operation, unwrapped
from .dependence import Dependence, Walk
from .effects import Effect
from .flow import is_carried
from .verdict import Obstacle, Verdict, once_in_block, renewing, unseen_calls, wait_in


def judge_tile(dependence: Dependence, tile: list[Operation]) -> Verdict:
    """The author has declared that the body repeats, so only what is surely illegal is an
    obstacle."""
    code = dependence.code
    inits = []
    for obstacle in once_in_block(code, tile):
        if not _may_run_once(dependence, obstacle.op, tile):
            if Effect.INITS not in code.effects[obstacle.op]:
                return Verdict(obstacle)
            inits.append(obstacle.op)
    if (verdict := renewing(dependence, inits, tile)).obstacle:
        return verdict
    for op in code.having(Effect.SIGNALS, tile):  # Without a split, `analyze` has refused these.
        cause = "would signal dependents on the worker's first tile"
        return Verdict(Obstacle(op, cause, "leave `strategy` out, or move it after the loop"))
    doubt = next(unseen_calls(code, tile), None)
    return replace(verdict, wait=wait_in(dependence, tile), doubt=doubt)


def _may_run_once(dependence: Dependence, op: Operation, tile: list[Operation]) -> bool:
    """Whether the op may be guarded so that only a worker's first tile runs it."""
    is_init = Effect.INITS in dependence.code.effects[op]
    predicates = [it for it in unwrapped(op.operands) if is_init and str(it.type) == "i1"]
    walk = dependence.trace(Walk(), predicates, [op.block])
    if any(map(is_carried, walk.values)):
        return True
    code, memory = dependence.code, dependence.memory
    reads = [it for it in code.having(Effect.READS, list(walk.ops)) if not memory.may_be_global(it)]
    if not is_init:
        return bool(reads)
    # Only memory that was written before the loop can tell the first tile from the others.
    inside = set(tile)
    return any(
        it not in inside for read in reads for it in memory.writers_seen_by(read, with_shared=True)
    )
