"""Questions about branches between the blocks of a region."""

from collections import defaultdict
from collections.abc import Iterable

from ..ir.bindings import Block, Operation
from ..ir.traversal import ops_of, terminator
from .effects import Effect, effects_of


def blocks_before(targets: Iterable[Block]) -> set[Block]:
    """The blocks from which one or more branches lead to any of `targets`, all of one region."""
    pending = list(targets)
    predecessors = defaultdict(list)
    for block in pending[0].region.blocks if pending else ():
        for successor in terminator(block).successors:
            predecessors[successor].append(block)
    found: set[Block] = set()
    while pending:
        fresh = [block for block in predecessors[pending.pop()] if block not in found]
        found.update(fresh)
        pending += fresh
    return found


def blocks_after(start: Block) -> set[Block]:
    """The blocks to which one or more branches lead from `start`."""
    found, pending = set[Block](), [start]
    while pending:
        fresh = set(terminator(pending.pop()).successors) - found
        found |= fresh
        pending += fresh
    return found


def deciding_branches(targets: list[Block]) -> list[Operation]:
    """The branches that can still lead to one of `targets`, but can also leave them all behind."""
    before = blocks_before(targets)
    blocks = list(targets[0].region.blocks) if before else []
    on_the_way = before.union(targets, filter(ends_launch, blocks))
    return [
        terminator(block)
        for block in blocks
        if block in before and not on_the_way.issuperset(terminator(block).successors)
    ]


def ends_launch(block: Block) -> bool:
    """Whether it is a trap, after which nobody is left to wait."""
    is_dead_end = terminator(block).name == "llvm.unreachable"
    return is_dead_end and not any(Effect.EXITS in effects_of(op) for op in ops_of(block))
