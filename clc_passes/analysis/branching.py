"""Control dependence: which branches decide whether a block of a region runs."""

from collections import defaultdict
from typing import NamedTuple

from ..ir.bindings import Block, Operation, Value, unwrapped
from ..ir.traversal import terminator
from .control_flow import ends_launch, reachable


class Edge(NamedTuple):
    branch: Operation
    arm: int

    @property
    def passed(self) -> list[Value]:
        """The values that the edge passes to its target block's arguments."""
        counts = [len(block.arguments) for block in self.branch.successors]
        operands = unwrapped(self.branch.operands)
        start = len(operands) - sum(counts[self.arm :])
        return operands[start : start + counts[self.arm]]


class Branching:
    """The control-flow graph of one region. Paths that end in a trap are ignored."""

    def __init__(self, blocks: list[Block]) -> None:
        self.incoming: dict[Block, list[Edge]] = defaultdict(list)
        self.deciding: dict[Block, list[Edge]] = defaultdict(list)
        """For each block, the edges that it is control dependent on."""
        self._repeats: dict[Block, bool] = {}
        self._next: dict[Block, list[Block]] = {}
        for block in blocks:
            self._next[block] = list(terminator(block).successors)
            for arm, successor in enumerate(self._next[block]):
                self.incoming[successor].append(Edge(terminator(block), arm))
        ends = [it for it in blocks if not self._next[it] and not ends_launch(it)]
        returning = reachable(ends, self._previous)
        trapping = reachable([it for it in blocks if ends_launch(it)], self._previous) - returning
        # The blocks of an endless loop lead to no end, and so must count as ends themselves.
        ends += [it for it in blocks if it not in returning and it not in trapping]
        self._find_deciding([it for it in blocks if it not in trapping], set(ends))
        for block in trapping:
            self.deciding[block] = self.incoming[block]

    def repeats(self, block: Block) -> bool:
        """Whether the block lies on a cycle."""
        if block not in self._repeats:
            later = reachable(self._next[block], self._next.__getitem__)
            self._repeats[block] = block in later
            if block in later:  # So do all blocks of its cycles.
                self._repeats |= dict.fromkeys(later & reachable([block], self._previous), True)
        return self._repeats[block]

    def _previous(self, block: Block) -> list[Block]:
        return [edge.branch.block for edge in self.incoming[block]]

    def _find_deciding(self, blocks: list[Block], ends: set[Block]) -> None:
        """Compute the post-dominators, as bit sets, and from them the control dependences."""
        bits = {block: 1 << index for index, block in enumerate(blocks)}
        post_dominators = {block: bits[block] if block in ends else -1 for block in blocks}
        changed = True
        while changed:
            changed = False
            for block in (it for it in reversed(blocks) if it not in ends):
                common = -1
                for successor in self._next[block]:
                    common &= post_dominators.get(successor, -1)
                changed |= post_dominators[block] != common | bits[block]
                post_dominators[block] = common | bits[block]
        for block in blocks:
            for arm, successor in enumerate(self._next[block]):
                decided = post_dominators.get(successor, 0) & ~(
                    post_dominators[block] & ~bits[block]
                )
                while decided:
                    index = decided.bit_length() - 1
                    self.deciding[blocks[index]].append(Edge(terminator(block), arm))
                    decided ^= 1 << index
