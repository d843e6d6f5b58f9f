"""Turns a region's branches into a tree of loops and conditionals, if they are structured."""

import functools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ..ir.bindings import Block, Operation
from ..ir.traversal import terminator

_MOST_NODES = 256
"""Code that two arms share is repeated in each, so the tree can double at every branch."""


class Node(NamedTuple):
    """A block, and the two arms of its branch. A loop's header has its body as the only arm."""

    block: Block
    arms: tuple[list["Node"], ...] = ()
    repeats_on: int | None = None
    """For a loop's header, the index of the successor that starts the body."""


Tree: TypeAlias = list[Node]


class _DoesNotNestError(Exception):
    pass


def blocks_in(tree: Tree) -> Iterator[Block]:
    for node in tree:
        yield node.block
        for arm in node.arms:
            yield from blocks_in(arm)


def nest(function: Operation) -> Tree | None:
    """The function's tree, or None unless all branches are `cf` and each loop exits at its top."""
    blocks = list(function.regions[0].blocks)
    ends = [terminator(it).name for it in blocks]
    are_known = all(it in ("cf.br", "cf.cond_br") or it.endswith(".return") for it in ends)
    try:
        return _Nester(blocks[0]).tree() if are_known and len(blocks) <= _MOST_NODES else None
    except _DoesNotNestError:
        return None


def _successors(block: Block) -> list[Block]:
    return list(terminator(block).successors)


class _Nester:
    def __init__(self, entry: Block) -> None:
        self._entry, self._count = entry, 0
        self._loops: dict[Block, set[Block]] = {}
        self._find_loops(entry, [], set())
        self._repeats_on = {it: self._inner_successor(it) for it in self._loops}
        self._on_every_path = functools.cache(self._find_on_every_path)

    def tree(self) -> Tree:
        return self._sequence(self._entry, None)

    def _find_loops(self, block: Block, path: list[Block], seen: set[Block]) -> None:
        seen.add(block)
        for successor in _successors(block):
            if successor in (*path, block):
                members, pending = self._loops.setdefault(successor, {successor}), [block]
                while pending:
                    if (member := pending.pop()) not in members:
                        members.add(member)
                        pending += member.predecessors
            elif successor not in seen:
                self._find_loops(successor, [*path, block], seen)

    def _inner_successor(self, header: Block) -> int:
        members = self._loops[header]
        exits = [block for block in members for it in _successors(block) if it not in members]
        if exits != [header] or self._entry in members:
            raise _DoesNotNestError
        return [it in members for it in _successors(header)].index(True)

    def _following(self, block: Block) -> list[Block]:
        """The block's successors. For a loop's header, only the block after the loop."""
        successors = _successors(block)
        return [successors[1 - self._repeats_on[block]]] if block in self._loops else successors

    def _find_on_every_path(self, block: Block, header: Block | None) -> list[Block]:
        """The blocks on every path from `block` to its loop's `header` or to a return, in order."""
        if header is not None and block == header:
            return [block]
        paths = [self._on_every_path(it, header) for it in self._following(block)] or [[]]
        return [block, *(it for it in paths[0] if it in paths[-1])]

    def _sequence(self, start: Block, header: Block | None, end: Block | None = None) -> Tree:
        path, tree = self._on_every_path(start, header), []
        for block, after in zip(path, [*path[1:], None], strict=True):
            if block in {header, end}:
                break
            self._count += 1
            if self._count > _MOST_NODES:
                raise _DoesNotNestError
            successors = _successors(block)
            if block in self._loops:
                arm = self._repeats_on[block]
                tree.append(Node(block, (self._sequence(successors[arm], block),), arm))
            else:
                arms = successors if len(successors) > 1 else []
                tree.append(Node(block, tuple(self._sequence(it, header, after) for it in arms)))
        return tree
