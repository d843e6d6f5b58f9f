"""Finds the values that a plan can compute before a tile runs.

A value's *slice* is the ops that compute it. A plan can run a copy of them if they use only the
tile's index, the kernel's arguments and loads that no earlier write can affect.
"""

import functools
import math
from collections.abc import Callable

from ..dialect.kernel import block_size, by_value_parameters, parameters
from ..dialect.loop import LOOP
from ..dialect.plan_ops import PIECE_ID
from ..ir.bindings import Block, Operation, Value, unwrapped
from ..ir.traversal import ancestors, defining_op, descendants, makers_first, own_name
from .dependence import Dependence
from .effects import CALLS, OP_TABLE, Effect, Trait
from .effects.ops import only_picks_cache
from .flow import is_carried
from .grid_ids import gpu_axis, grid_id
from .thread_values import PLACE_IN_CLUSTER, THREAD_IDS

FIRST_THREAD_READS = THREAD_IDS + PLACE_IN_CLUSTER
"""A slice is evaluated for a tile's first thread, in which these give 0."""
BLOCK_SIZE_READS = ("gpu.block_dim", "nvvm.read.ptx.sreg.ntid.", "clc.num_threads")
_STRUCTURED_OPS = ("scf.if", "scf.for", "scf.while")
_NEED_OWN_BLOCK = (
    "gpu.block_dim",
    "gpu.num_subgroups",
    "gpu.dynamic_shared",
    "nvvm.",
    "rocdl.",
    "clc.",
)


class Slices:
    def __init__(self, dependence: Dependence, can_copy: Callable[[Operation], bool]) -> None:
        """`can_copy` says whether the kernel's language lets an op run outside the kernel."""
        self._dependence, self._code, self._can_copy = dependence, dependence.code, can_copy
        kernel = self._code.kernel
        self._parameters = set(parameters(kernel)) - by_value_parameters(kernel).keys()
        self._known: dict[Operation, Operation | None] = {}

    def obstacle(self, value: Value) -> Operation | None:
        """The op that keeps `value` from being sliced, or None if it can be."""
        if (op := defining_op(value)) is not None:
            for made in makers_first(value, self._is_settled):
                self._obstacle_of(defining_op(made))
            return self._obstacle_of(op)
        owner = value.owner.owner.operation
        is_tile = owner.name == LOOP.name and _is_entry(value.owner) and not is_carried(value)
        return None if is_tile or value in self._parameters else owner

    def _is_settled(self, value: Value) -> bool:
        return (op := defining_op(value)) is None or op in self._known

    def allow(self, *values: Value) -> bool:
        """Whether all of the values can be sliced."""
        return not any(map(self.obstacle, values))

    def guard_obstacle(self, block: Block) -> Operation | None:
        """The op that keeps a slice from telling whether a tile runs `block` exactly once, or
        None."""
        if self._dependence.flow.repeats(block):
            return block.owner.operation
        for control in self._dependence.flow.controls(block):
            if control.op.name != LOOP.name:
                is_branch = own_name(control.op).endswith((".if", ".cond_br"))
                if not is_branch:
                    return control.op
                found = next(filter(None, map(self.obstacle, control.conditions)), None)
                if found := found or self.guard_obstacle(control.within):
                    return found
        return None

    def block_extent(self, op: Operation) -> int | None:
        """The value of an op that reads the block's size, if the kernel states that size."""
        block = block_size(self._code.kernel)
        if block is None or not op.name.startswith(BLOCK_SIZE_READS):
            return None
        if op.name == "clc.num_threads":
            return math.prod(block)
        return block[gpu_axis(op) if op.name.startswith("gpu.") else "xyz".index(op.name[-1])]

    def _obstacle_of(self, op: Operation) -> Operation | None:
        if op not in self._known:
            self._known[op] = op  # This ends the search if it comes back to the op.
            self._known[op] = self._search(op)
        return self._known[op]

    def _search(self, op: Operation) -> Operation | None:
        whole = [op, *descendants(op)] if len(op.regions) else [op]
        if found := next((it for it in whole if not self._can_run_early(it)), None):
            return found
        inside = set(whole)
        for operand in (it for user in whole for it in unwrapped(user.operands)):
            owner = defining_op(operand) or operand.owner.owner.operation
            if owner not in inside and (found := self.obstacle(operand)):
                return found
        # A load may fault and a loop may hang, so a slice must run them under the tile's guards.
        return self.guard_obstacle(op.block) if self._may_fault(whole) else None

    def _may_fault(self, ops: list[Operation]) -> bool:
        return any(self._code.effects[it] & Effect.READS or len(it.regions) for it in ops)

    def _can_run_early(self, op: Operation) -> bool:
        """Whether a copy of the op that runs before the tile gives the same result."""
        name, effects = own_name(op), self._code.effects[op] & ~Effect.GROUP_SYNC
        if found := grid_id(op):
            return found.meaning in ("block", "blocks")
        if name.startswith(FIRST_THREAD_READS + BLOCK_SIZE_READS):
            return True
        if (
            name in CALLS
            or "alloc" in name
            or name.startswith(_NEED_OWN_BLOCK)
            or not self._can_copy(op)
        ):
            return False
        if len(op.regions):
            return name in _STRUCTURED_OPS
        if only_picks_cache(op):
            effects &= ~Effect.OBSERVES
        if effects == Effect.READS:
            return self._dependence.memory.is_global(op) and not self._follows_write(op)
        return effects == Effect.NONE

    def _follows_write(self, load: Operation) -> bool:
        """Whether the tile may write global memory before the load, which could then see that."""
        if load not in self._order:
            return True
        around = [load, *ancestors(load)]
        for write in (it for it in self._writes if self._order[it] < self._order[load]):
            places = [write, *ancestors(write)]
            depth = next(at for at, it in enumerate(places) if it in around)
            shared, side = places[depth], around[around.index(places[depth]) - 1]
            is_other_arm = own_name(shared) == "scf.if" and side.block != places[depth - 1].block
            # A write in another role, or on a path that ends the tile, does not precede the load.
            if not (is_other_arm or any(map(ends_tile, places[1:depth]))):
                return True
        return False

    @functools.cached_property
    def _order(self) -> dict[Operation, int]:
        return {op: at for at, op in enumerate(self._code.own)}

    @functools.cached_property
    def _writes(self) -> list[Operation]:
        code, writes = self._code, Effect.WRITES | Effect.EXTERNAL | Effect.UNKNOWN
        calls_write = bool(code.having(writes, code.called))
        return [
            op
            for op in code.own
            if (calls_write and own_name(op) in CALLS)
            or (code.effects[op] & writes and self._dependence.memory.writes_global(op))
            if not any(map(_asks_if_tile_is_cut, ancestors(op)))
        ]


def _asks_if_tile_is_cut(op: Operation) -> bool:
    """Whether the op is an `scf.if` on `clc.piece_id`.

    A derived split moves writes under such a branch only after proving that they alias no load.
    """
    test = defining_op(unwrapped(op.operands)[0]) if own_name(op) == "scf.if" else None
    makers = map(defining_op, unwrapped(test.operands) if test else [])
    return any(it is not None and it.name == PIECE_ID.name for it in makers)


def _is_entry(block: Block) -> bool:
    return block == block.region.blocks[0]


def is_early_return(op: Operation) -> bool:
    """Whether the op is an `scf.if` that was raised from a Triton kernel's early return."""
    kernels = (OP_TABLE.has(it, Trait.NESTS_RETURNS) for it in ancestors(op))
    return op.name == "scf.if" and any(kernels)


def ends_tile(op: Operation) -> bool:
    """Whether nothing of a tile runs after the op's body."""
    return op.name == LOOP.name or (is_early_return(op) and not len(op.results))
