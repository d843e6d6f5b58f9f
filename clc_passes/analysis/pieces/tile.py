"""One role's tile, as the checks of its pieces see it."""

import functools
from collections.abc import Iterable

from ...dialect.kernel import cluster_size
from ...dialect.plan_ops import PIECE_ID, SPLIT_RANGE
from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.traversal import ancestors, defining_op, descendants, ops_of, own_name
from ..dependence import Dependence, Walk
from ..effects import Effect
from ..flow import is_carried
from ..grid_ids import grid_id
from ..placement import enclosing
from ..uniformity import Uniformity

BOUNDS = 3
CASTS = (
    *("arith.ext", "arith.trunc", "arith.index_cast", "index.cast", "llvm.sext", "llvm.zext"),
    *("llvm.trunc", "tt.splat", "tt.broadcast", "vector.broadcast"),
)
_STORED_OPERAND = {
    **dict.fromkeys(("memref.store", "affine.store", "llvm.store", "cute.memref.store_vec"), 0),
    **dict.fromkeys(("vector.store", "vector.transfer_write", "llvm.intr.masked.store"), 0),
    **dict.fromkeys(("vector.maskedstore", "vector.scatter", "cute.memref.store"), -1),
    **dict.fromkeys(("tt.store", "tt.descriptor_store", "cute.ptr.store"), 1),
}


def after(join: Operation) -> list[Operation]:
    """The ops that follow a join in its block, less the terminator."""
    ops = ops_of(join.block)
    return ops[ops.index(join) + 1 : -1]


def stored(op: Operation) -> Value | None:
    """What a plain store stores."""
    position = _STORED_OPERAND.get(own_name(op))
    return None if position is None else unwrapped(op.operands)[position]


def uncast(value: Value) -> Value:
    while (op := defining_op(value)) is not None and own_name(op).startswith(CASTS):
        value = unwrapped(op.operands)[0]
    return value


def owner_of(value: Value) -> Operation:
    return defining_op(value) or value.owner.owner.operation


class CutTile:
    def __init__(
        self,
        dependence: Dependence,
        threads: Uniformity,
        loop: Operation,
        split: Operation | None,
        join: Operation | None,
    ) -> None:
        self.dependence, self.code, self.memory = dependence, dependence.code, dependence.memory
        self.threads, self.loop, self.split, self.join = threads, loop, split, join
        self._joined = unwrapped(join.results) if join else []
        self.once = [it for op in (after(join) if join else ()) for it in (op, *descendants(op))]
        """The ops that run once for each tile."""
        once = set(self.once)
        self.each = [op for op in descendants(loop) if op not in once]
        """Those that run once for each piece."""
        self.origins = {op for op in self.each if op.name in (SPLIT_RANGE.name, PIECE_ID.name)}
        """Those that tell a tile's pieces apart."""

    def within(self, op: Operation) -> list[Operation]:
        return enclosing(op, self.loop)

    def is_of_piece(
        self, *values: Value, blocks: Iterable[Block] = (), with_shared: bool = False
    ) -> bool:
        """Whether it may differ between a tile's pieces."""
        walk = Walk(with_shared=with_shared, stops_at=self._is_settled)
        return any(op in self.origins for op in self.dependence.sources(walk, values, blocks))

    def _is_settled(self, value: Value) -> bool:
        return is_carried(value) or value in self._joined

    def may_follow_worker(self, walk: Walk) -> bool:
        """Whether what was walked may depend on who runs the piece, or when."""
        observers = self.code.having(Effect.OBSERVES | Effect.BY_WORKER, list(walk.ops))
        return bool(observers) or any(map(is_carried, walk.values))

    def acts_on_piece(self, op: Operation) -> bool:
        return self.is_of_piece(*unwrapped(op.operands), blocks=[op.block])

    @functools.cached_property
    def ranges(self) -> list[Operation]:
        """The counted loops over the piece, less those that run whole in each round of one."""
        loops = [it for it in self.code.with_called(self.each) if own_name(it) == "scf.for"]
        own = [it for it in loops if self.is_of_piece(*unwrapped(it.operands)[:2])]
        return [it for it in own if set(own).isdisjoint(self._around(it))]

    def is_in_range(self, op: Operation) -> bool:
        return not set(self.ranges).isdisjoint(self._around(op))

    def _around(self, op: Operation) -> set[Operation]:
        """The ops around it, and around its function's calls."""
        found, pending = set[Operation](), [op]
        while pending:
            for outer in set(ancestors(pending.pop())) - found:
                found.add(outer)
                pending += self.code.references.get(outer, ())
        return found

    def conditions_of(self, block: Block) -> list[Value]:
        """Those within the tile that decide whether it runs `block`."""
        found: list[Value] = []
        pending, seen = [block], {block}
        while pending:
            for control in self.dependence.flow.controls(pending.pop()):
                if control.op != self.loop:
                    found += control.conditions
                    pending += {control.within} - seen
                    seen.add(control.within)
        return found

    def differs_in_cluster(self, values: list[Value]) -> bool:
        """Whether the blocks of a cluster, which have their tiles cut alike, may disagree."""
        axes = [axis for axis, size in enumerate(cluster_size(self.code.kernel)) if size > 1]
        if not axes:
            return False
        walk, tile = Walk(with_control=False), unwrapped(self.loop.regions[0].blocks[0].arguments)
        for op in self.dependence.sources(walk, values):
            if found := grid_id(op):
                if found.meaning == "block" and found.axis in axes:
                    return True
            elif Effect.IN_CLUSTER in self.code.effects[op]:
                return True
        return any(tile[axis] in walk.values for axis in axes)
