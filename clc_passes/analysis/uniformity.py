"""Whether the threads of a warp, a block or a cluster agree on a value or on a branch.

`all_run` and `agree_on` are proofs, for accepting a kernel. `differ_on` looks for evidence of the
opposite, for reporting an error. Both kinds may be false for one value.
"""

import enum
import functools
import math
from collections.abc import Iterator

from ..dialect.kernel import block_size, cluster_size
from ..ir.bindings import Block, Operation, Value, unwrapped
from ..ir.symbols import intrinsic
from ..ir.traversal import attribute, constant, defining_op, own_name
from .dependence import Dependence, Walk
from .effects import CALLS, OP_TABLE, Effect, Trait
from .flow import is_carried
from .grid_ids import gpu_axis, grid_id
from .thread_values import PLACE_IN_CLUSTER, THREAD_IDS, ThreadEvaluator


class Group(enum.IntEnum):
    WARP = enum.auto()
    WARPGROUP = enum.auto()
    BLOCK = enum.auto()
    CLUSTER = enum.auto()


WARPGROUP_THREADS = 128
_THREAD_PLACES = (*THREAD_IDS, "gpu.global_id", "nvvm.elect.sync")


class Uniformity:
    def __init__(self, dependence: Dependence, warp_size: int) -> None:
        self._dependence, self._code = dependence, dependence.code
        self._block = block_size(self._code.kernel)
        self._has_peers = math.prod(cluster_size(self._code.kernel)) > 1
        self._warp_size = warp_size
        self._evaluator = self._block and ThreadEvaluator(self._block, warp_size)
        self._proofs: dict[Group, Walk] = {}

    def all_run(self, block: Block, group: Group) -> bool:
        """Whether it is proved that a group's threads run `block` all together, or not at all."""
        return self._proves(group, [], [block])

    def agree_on(self, values: list[Value], group: Group) -> bool:
        """Whether it is proved that a group's threads have the same values."""
        return self._proves(group, values, [])

    def differ_on(self, value: Value, group: Group = Group.BLOCK) -> bool:
        """Whether the value is computed from the thread's index, and is not proved uniform."""
        names = _THREAD_PLACES + PLACE_IN_CLUSTER if group == Group.CLUSTER else _THREAD_PLACES
        places = (op for op in self._inputs(value, group) if op.name.startswith(names))
        return not all(map(self._is_on_short_axis, places)) and not self._proves(group, [value], [])

    def in_each_thread(self, value: Value) -> list[int] | None:
        """The value in each thread of a block. None unless it follows from the thread's index."""
        return self._evaluator.evaluate(value) if self._evaluator else None

    def is_from_indices(self, value: Value) -> bool:
        """Whether the value uses no loaded or carried value, on which threads might happen to
        agree."""
        walk = Walk(with_control=False, with_private=False)
        effects = [self._code.effects[op] for op in self._dependence.sources(walk, [value])]
        is_computed = all(it in (Effect.NONE, Effect.BY_THREAD) for it in effects)
        return is_computed and not any(map(is_carried, walk.values))

    def _proves(self, group: Group, values: list[Value], blocks: list[Block]) -> bool:
        if group == Group.CLUSTER and not self._has_peers:
            group = Group.BLOCK
        walk = self._proofs.pop(group, None) or Walk(stops_at=functools.partial(self._agree, group))
        if any(
            self._may_differ(it, group) for it in self._dependence.sources(walk, values, blocks)
        ):
            return False
        self._proofs[group] = walk
        return True

    def _inputs(self, value: Value, group: Group) -> Iterator[Operation]:
        """The ops that compute the value within a tile. A function's other callers are ignored."""
        pending, seen = [(value, False)], set[Value]()
        while pending:
            value, is_in_call = pending.pop()
            if value in seen or is_carried(value) or self._agree(group, value):
                continue
            seen.add(value)
            op, phi = defining_op(value), self._dependence.flow.phi(value)
            if op is not None:
                yield op
                pending += [(it, is_in_call) for it in unwrapped(op.operands)]
                # An `scf.while` has its condition in a region, and not among its operands.
                pending += [(it, is_in_call) for it in (phi.conditions if phi else ())]
                is_in_call |= own_name(op) in CALLS
            elif is_in_call and self._is_parameter(value):
                continue
            pending += [(it, is_in_call) for it in (phi.inputs if phi else ())]

    def _is_parameter(self, argument: Value) -> bool:
        block = argument.owner
        return block.owner.operation in self._code.references and block == block.region.blocks[0]

    def _agree(self, group: Group, value: Value) -> bool:
        """Whether the threads agree on `value`, whatever it is computed from."""
        if (op := defining_op(value)) is None:
            return False
        if group <= Group.BLOCK and _reduces_whole_block(op, self._code.effects[op]):
            return True
        if group == Group.WARP and (OP_TABLE.has(op, Trait.WARP_WIDE) or _reduces_whole_warp(op)):
            return True
        if not (self._evaluator and (lanes := self._evaluator.evaluate(value))):
            return False
        sizes = {Group.WARP: self._warp_size, Group.WARPGROUP: WARPGROUP_THREADS}
        size = sizes.get(group, len(lanes))
        return all(it == lanes[thread - thread % size] for thread, it in enumerate(lanes))

    def _may_differ(self, op: Operation, group: Group) -> bool:
        effects = self._code.effects[op]
        if effects & (Effect.BY_THREAD | Effect.WARP_SYNC | Effect.EXTERNAL | Effect.UNKNOWN):
            return not self._is_on_short_axis(op) or (group == Group.CLUSTER and bool(grid_id(op)))
        if Effect.GROUP_SYNC in effects and not OP_TABLE.has(op, Trait.OF_PROGRAM):
            return True
        if group < Group.CLUSTER:
            return False
        if found := grid_id(op):
            return found.meaning == "block" and cluster_size(self._code.kernel)[found.axis] > 1
        if Effect.READS in effects and self._dependence.memory.may_be_shared(op):
            return True
        return bool(effects & (Effect.BY_WORKER | Effect.IN_CLUSTER | Effect.BLOCK_SYNC))

    def _is_on_short_axis(self, op: Operation) -> bool:
        """Whether the op reads the thread's index along an axis that has only one thread."""
        if op.name in ("gpu.thread_id", "gpu.global_id"):
            axis = gpu_axis(op)
        elif op.name.startswith(THREAD_IDS) and op.name.endswith((".x", ".y", ".z")):
            axis = "xyz".index(op.name[-1])
        else:
            return False
        return self._block is not None and self._block[axis] == 1


def _reduces_whole_block(op: Operation, effects: Effect) -> bool:
    is_barrier = op.name.startswith(("gpu.", "nvvm.barrier")) or intrinsic(op) is not None
    return (is_barrier and Effect.BLOCK_SYNC in effects) or OP_TABLE.has(op, Trait.BLOCK_WIDE)


def _reduces_whole_warp(op: Operation) -> bool:
    if op.name == "gpu.subgroup_reduce":
        return attribute(op, "cluster_size") is None
    masks = {"nvvm.vote.sync": 0, "nvvm.redux.sync": 1}
    return op.name in masks and constant(unwrapped(op.operands)[masks[op.name]]) == -1
