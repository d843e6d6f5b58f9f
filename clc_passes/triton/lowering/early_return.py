"""Turns the branches that `return` leaves in a Triton kernel into nested `scf.if`.

A loop's body in Triton must be one block. The branches form no cycle, since Triton's own loops are
`scf` ops.
"""

import graphlib
from collections.abc import Generator
from typing import TypeAlias, TypeVar

from ...dialect.loop import YIELD
from ...ir.bindings import Block, Operation, bindings_of, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.traversal import ops_of
from . import ttir

Edges: TypeAlias = dict[Block, list[Expr]]
"""For each block not yet moved: a flag that says whether control reaches it, then its arguments."""
_Result = TypeVar("_Result")
Moving: TypeAlias = Generator[Block, Edges, _Result]
"""Yields each block that is to be moved in at that point, and is sent the edges that leave it."""


def nest_blocks(loop: Operation) -> None:
    """Leave the loop's body with one block."""
    entry, *others = loop.regions[0].blocks
    if not others:
        return
    builder = Builder(loop.location, bindings_of(loop).ir.InsertionPoint(entry))
    mover = _Mover(builder, entry, ops_of(entry), others)
    mover.move(entry)
    builder.op(YIELD.name)
    for end in mover.ends.values():
        end.erase()
    # The bindings cannot erase a block, but they can erase an op that holds it.
    discarded = Builder.before(loop).op(ttir.opaque("discarded"), regions=1)
    for block in others:
        block.append_to(discarded.regions[0])
    discarded.erase()


class _Mover:
    """Nests each block in its nearest dominator, so that every value stays in scope."""

    def __init__(
        self, builder: Builder, entry: Block, body: list[Operation], others: list[Block]
    ) -> None:
        self._builder = builder
        self._ops = {entry: body} | {it: [op.operation for op in it.operations] for it in others}
        self.ends = {block: ops.pop() for block, ops in self._ops.items()}
        targets = {block: list(end.successors) for block, end in self.ends.items()}
        sources: dict[Block, list[Block]] = {block: [] for block in targets}
        for block, successors in targets.items():
            for successor in successors:
                sources[successor].append(block)
        self._children: dict[Block, list[Block]] = {block: [] for block in targets}
        dominators: dict[Block, list[Block]] = {}
        for block in graphlib.TopologicalSorter(sources).static_order():
            first, *rest = [dominators[it] for it in sources[block]] or [[]]
            shared = [it for it in first if all(it in chain for chain in rest)]
            dominators[block] = [*shared, block]
            if shared:
                self._children[shared[-1]].append(block)
        self._exits: dict[Block, list[Block]] = {}
        """The blocks that control goes to from a block and those that it dominates."""
        for block in reversed(dominators):
            children = self._children[block]
            leaving = targets[block] + [it for child in children for it in self._exits[child]]
            self._exits[block] = [it for it in dict.fromkeys(leaving) if it not in children]

    def move(self, entry: Block) -> None:
        """Move all blocks. This has its own stack, since each `return` nests one level deeper."""
        stack, edges = [self._move(entry)], None
        while stack:
            try:
                stack.append(self._move(stack[-1].send(edges)))  # type: ignore[arg-type]
                edges = None
            except StopIteration as done:
                stack.pop()
                edges = done.value

    def _move(self, block: Block) -> Moving[Edges]:
        """Move `block` and all that it dominates. Gives the edges that leave those."""
        self._builder.move_here(self._ops[block])
        edges = self._edges_of(self.ends[block])
        for child in self._children[block]:
            yield from self._move_if_reached(child, edges)
        return edges

    def _move_if_reached(self, block: Block, edges: Edges) -> Moving[None]:
        builder = self._builder
        reached, *arguments = edges.pop(block)
        for argument, value in zip(unwrapped(block.arguments), arguments, strict=True):
            argument.replace_all_uses_with(value.value)
        exits = self._exits[block]
        before = [value for it in exits for value in edges.get(it) or self._not_taken(it)]
        branch = builder.op("scf.if", [reached], [it.type for it in before], regions=2)
        with builder.at(builder.block(branch)):
            taken = yield block
            builder.op("scf.yield", [value for it in exits for value in taken[it]])
        if before:
            with builder.at(builder.block(branch, region=1)):
                builder.op("scf.yield", before)
        after = iter(builder.wrap(branch.results))
        for target in exits:
            edges[target] = [next(after) for _ in range(1 + len(target.arguments))]

    def _not_taken(self, block: Block) -> list[Expr]:
        builder = self._builder
        unset = [builder.expr(ttir.POISON, [], it.type) for it in block.arguments]
        return [builder.const(0, "i1"), *unset]

    def _edges_of(self, end: Operation) -> Edges:
        builder = self._builder
        operands = builder.wrap(end.operands)
        if end.name == YIELD.name:
            return {}
        if end.name == ttir.BRANCH:
            return {end.successors[0]: [builder.const(1, "i1"), *operands]}
        if_true, if_false = end.successors
        count = 1 + len(if_true.arguments)
        condition, first, second = operands[0], operands[1:count], operands[count:]
        if if_true == if_false:
            return {if_true: [builder.const(1, "i1"), *map(condition.select, first, second)]}
        return {if_true: [condition, *first], if_false: [condition.eq(0), *second]}
