"""Data flow and control dependence, across regions, branches and calls."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..dialect.loop import LOOP
from ..ir.bindings import Block, Operation, Value, unwrapped
from ..ir.symbols import referenced_symbol
from ..ir.traversal import defining_op, own_name, terminator
from .branching import Branching, Edge
from .code import KernelCode
from .effects import CALLS

_COUNTED_LOOPS = ("scf.for", "affine.for")
_BRANCHING_OPS = (
    "scf.if",
    "scf.index_switch",
    "scf.execute_region",
    "affine.if",
    "memref.alloca_scope",
)
_LOOPS = (*_COUNTED_LOOPS, "scf.parallel", "scf.forall", "affine.parallel")
_TILE_ARGUMENTS = 3


class Phi(NamedTuple):
    """A value that is one of several `inputs`, such as a block argument or an `scf.if` result.

    Which one it is depends on which of `blocks` run, and on `conditions`. A loop's induction
    variable has the loop's bounds as its inputs.
    """

    inputs: list[Value]
    blocks: list[Block]
    conditions: list[Value]


class ControlDependence(NamedTuple):
    """A block runs if `within` runs and `op` takes `arm`, as `conditions` decide."""

    op: Operation
    arm: int
    conditions: list[Value]
    within: Block


class Flow:
    def __init__(self, code: KernelCode) -> None:
        self.code = code
        self._branchings: dict[Block, Branching] = {}
        self.phi = functools.cache(self._phi)
        self.controls = functools.cache(lambda block: list(self._controls(block)))

    def _phi(self, value: Value) -> Phi | None:
        """None if an ordinary op computes the value.

        A kernel's argument is a phi with no inputs.
        """
        if (op := defining_op(value)) is not None:
            name = own_name(op)
            forwards_results = len(op.regions) or name in CALLS
            return self._of_result(op, _index(op.results, value)) if forwards_results else None
        block = value.owner
        index = _index(block.arguments, value)
        if block == block.region.blocks[0]:
            return self._of_argument(block, index)
        edges = self._branching(block).incoming[block]
        if len(edges) == 1:
            return Phi([edges[0].passed[index]], [], [])
        conditions = [it for edge in edges for it in _conditions(edge)]
        blocks = [edge.branch.block for edge in edges]
        return Phi([edge.passed[index] for edge in edges], blocks, conditions)

    def _controls(self, block: Block) -> Iterator[ControlDependence]:
        if len(block.region.blocks) > 1:
            for edge in self._branching(block).deciding[block]:
                yield ControlDependence(edge.branch, edge.arm, _conditions(edge), edge.branch.block)
        owner = block.owner.operation
        if owner in self.code.references:
            for call in self.code.references[owner]:
                yield ControlDependence(call, 0, [], call.block)
        elif owner != self.code.kernel:
            arm = next(i for i, region in enumerate(owner.regions) if region == block.region)
            yield ControlDependence(owner, arm, _deciding_operands(owner), owner.block)

    def repeats(self, block: Block, open_ended: bool = False) -> bool:
        """Whether one tile may run `block` more than once.

        With `open_ended`, only loops whose trip count is not known on entry count.
        """
        pending, seen = [block], set[Operation]()
        while pending:
            block = pending.pop()
            owner = block.owner.operation
            name = own_name(owner)
            if name == "scf.while" or (name in _LOOPS and not open_ended):
                return True
            if self.branches_back(block):
                return True
            if owner in self.code.references:
                if owner not in seen:
                    if self.code.callees.is_recursive(owner):
                        return True
                    seen.add(owner)
                    pending += [call.block for call in self.code.references[owner]]
            elif owner != self.code.kernel:
                pending.append(owner.block)
        return False

    def branches_back(self, block: Block) -> bool:
        """Whether the block lies on a cycle of its own region's branches."""
        return len(block.region.blocks) > 1 and self._branching(block).repeats(block)

    def _branching(self, block: Block) -> Branching:
        entry = block.region.blocks[0]
        if entry not in self._branchings:
            self._branchings[entry] = Branching(list(block.region.blocks))
        return self._branchings[entry]

    def _of_result(self, op: Operation, index: int) -> Phi | None:
        name = own_name(op)
        if name in CALLS:
            function = self.code.callees[referenced_symbol(op)]
            return None if function is None else _one_of(_exits(function), index, [])
        if name in _BRANCHING_OPS:
            return _one_of(_exits(op), index, unwrapped(op.operands))
        if name == "scf.while":
            return _one_of(_exits(op)[:1], index + 1, _deciding_operands(op))
        if name in _COUNTED_LOOPS or name == LOOP.name:
            return _carried(op, index)
        return None

    def _of_argument(self, block: Block, index: int) -> Phi:
        owner = block.owner.operation
        name, operands = own_name(owner), unwrapped(owner.operands)
        if owner == self.code.kernel or (name == LOOP.name and index < _TILE_ARGUMENTS):
            return Phi([], [], [])
        if owner in self.code.references:
            calls = [it for it in self.code.references[owner] if own_name(it) in CALLS]
            return Phi([unwrapped(it.operands)[index] for it in calls], [], [])
        if name == LOOP.name:
            return _carried(owner, index - _TILE_ARGUMENTS)
        if name in _COUNTED_LOOPS:
            if index == 0:
                return Phi(_deciding_operands(owner), [], [])
            return _carried(owner, index - 1)
        if name == "scf.while":
            test, back_edge = _exits(owner)
            if test.block != block:
                return _one_of([test], index + 1, [])
            inputs = [operands[index], unwrapped(back_edge.operands)[index]]
            return Phi(inputs, [], _deciding_operands(owner))
        return Phi(operands, [], [])


def operands_of(op: Operation) -> list[Value]:
    """The op's operands, and the values that its regions yield."""
    ends = _exits(op) if len(op.regions) else []
    return [value for user in (op, *ends) for value in unwrapped(user.operands)]


def is_carried(value: Value) -> bool:
    """Whether the value is an argument that the persistent loop carries from the previous tile."""
    if defining_op(value) is not None or value.owner.owner.operation.name != LOOP.name:
        return False
    block = value.owner
    return block == block.region.blocks[0] and _index(block.arguments, value) >= _TILE_ARGUMENTS


def _index(values: Iterable[Value], value: Value) -> int:
    return unwrapped(values).index(value)


def _exits(op: Operation) -> list[Operation]:
    """The terminators that leave the op's regions."""
    ends = [terminator(block) for region in op.regions for block in region.blocks]
    return [it for it in ends if not len(it.successors) and it.name != "llvm.unreachable"]


def _one_of(ends: list[Operation], index: int, conditions: list[Value]) -> Phi:
    """The phi that merges operand `index` of several terminators."""
    blocks = [it.block for it in ends if len(ends) > 1 and len(it.block.region.blocks) > 1]
    return Phi([unwrapped(it.operands)[index] for it in ends], blocks, conditions)


def _carried(loop: Operation, index: int) -> Phi:
    inputs, blocks, conditions = _one_of(_exits(loop), index, _deciding_operands(loop))
    return Phi([unwrapped(loop.operands)[index - len(loop.results)], *inputs], blocks, conditions)


def _deciding_operands(op: Operation) -> list[Value]:
    """The values that decide how often the op's regions run."""
    name, operands = own_name(op), unwrapped(op.operands)
    if name == "scf.while":
        return unwrapped(_exits(op)[0].operands)[:1]
    if name in _COUNTED_LOOPS or name == LOOP.name:
        return operands[: len(operands) - len(op.results)]
    return operands


def _conditions(edge: Edge) -> list[Value]:
    return unwrapped(edge.branch.operands)[:1] if len(edge.branch.successors) > 1 else []
