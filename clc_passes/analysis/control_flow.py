"""Reachability between the blocks of a region."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ..ir.bindings import Block, Operation
from ..ir.traversal import ops_of, terminator
from .effects import Effect, effects_of


def reachable(start: Iterable[Block], step: Callable[[Block], Iterable[Block]]) -> set[Block]:
    """The blocks of `start`, and all those that repeated steps lead to."""
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(step(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def blocks_before(targets: list[Block]) -> set[Block]:
    """The blocks from which one or more branches lead to any of `targets`, all of one region."""
    predecessors = defaultdict(list)
    for block in targets[0].region.blocks if targets else ():
        for successor in terminator(block).successors:
            predecessors[successor].append(block)
    nearest = [block for target in targets for block in predecessors[target]]
    return reachable(nearest, lambda block: predecessors[block])


def blocks_after(start: Block) -> set[Block]:
    """The blocks to which one or more branches lead from `start`."""
    return reachable(terminator(start).successors, lambda block: terminator(block).successors)


def deciding_branches(targets: list[Block]) -> list[Operation]:
    """The branches with one arm that can reach a block of `targets`, and one that cannot."""
    before = blocks_before(targets)
    blocks = list(targets[0].region.blocks) if before else []
    on_the_way = before.union(targets, filter(ends_launch, blocks))
    return [
        terminator(block)
        for block in blocks
        if block in before and not on_the_way.issuperset(terminator(block).successors)
    ]


def ends_launch(block: Block) -> bool:
    """Whether the block ends in a trap. A trap aborts the launch, so no thread is left waiting."""
    is_dead_end = terminator(block).name == "llvm.unreachable"
    return is_dead_end and not any(Effect.EXITS in effects_of(op) for op in ops_of(block))
