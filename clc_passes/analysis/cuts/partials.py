"""Follows what is folded over the pieces back to the loop's values that it is made of.

On the way it may be moved and cast. If the pieces' values are added, it may also be scaled, reduced
or added to another such value. What comes out of shared or tensor memory is taken to be one.
"""

from typing import NamedTuple

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import ancestors, defining_op
from ..dependence import Walk
from ..effects import OP_TABLE, Effect
from ..effects.accesses import sides_of_copy, stored
from ..flow import is_carried
from ..reductions.lifting import VIEWS, reduction_kind
from .buffers import Buffers
from .combines import not_a_sum
from .piece_loop import PieceLoop
from .refusal import CannotCutError, name_of
from .tile import TileAnalysis


class Use(NamedTuple):
    op: Operation
    adds: bool
    position: int | None = None
    """Among the join's operands, for as long as the value is only moved and cast."""


class Partials:
    """A loop's value is a track's state, or a buffer."""

    def __init__(
        self,
        tile: TileAnalysis,
        each: list[Operation],
        loop: PieceLoop | None,
        buffers: Buffers | None,
    ) -> None:
        """`each` are the ops that run for each piece, in order."""
        self._tile, self._each, self._loop, self._buffers = tile, each, loop, buffers
        self._ends = {it.last.result: it.state for it in (loop.reduction.tracks if loop else ())}
        self.joined: dict[int, object] = {}
        """The loop's values that the join takes as they are, by their positions."""
        self.added: dict[object, Operation] = {}
        """Those that must be sums, with the op that adds them."""

    def is_partial(self, value: Value) -> bool:
        tile = self._tile
        walk = tile.dependence.trace(Walk(stops_at=is_carried), [value])
        reads = tile.code.having(Effect.READS, list(walk.ops))
        is_of_loop = self._loop is not None and self._loop.carried.bounds[1] in walk.values
        return is_of_loop or not all(map(tile.memory.is_global, reads))

    def follow(self, value: Value, use: Use) -> None:
        tile, op = self._tile, defining_op(value)
        if value in self._ends:
            return self._reach(self._ends[value], use)
        if use.adds and tile.lifter.term(value).number == 0:
            return None
        if op is None:
            raise self._refusal(use.op, use, value)
        if Effect.READS in tile.footprints.own_effects(op) and not tile.memory.reads_global(op):
            return self._follow_read(op, use)
        operator, operands = OP_TABLE.operator(op), unwrapped(op.operands)
        if operator in (*VIEWS, "widen", "round", "resize", "pass_on"):
            return self.follow(operands[unwrapped(op.results).index(value)], use)
        parts = list(filter(self.is_partial, operands))
        if (operator == "mul" and len(parts) == 1) or (operator == "div" and parts == operands[:1]):
            operands = parts
        elif operator not in ("add", "sub", "neg") and not (
            operator == "reduce" and len(operands) == 1 and reduction_kind(op) == "add"
        ):
            raise self._refusal(op, use, value)
        if not use.adds:
            raise self._refusal(op, use, value)
        for operand in operands:
            self.follow(operand, use._replace(position=None))
        return None

    def follow_write(self, write: Operation, use: Use) -> None:
        if (value := stored(write)) is not None:
            self.follow(value, use)
        elif sides_of_copy(write) and not self._tile.memory.reads_global(write):
            self._follow_read(write, use)
        else:
            raise self._refusal(write, use)

    def _follow_read(self, read: Operation, use: Use) -> None:
        tile, buffers, footprints = self._tile, self._buffers, self._tile.footprints
        earlier = self._each[: self._each.index(read)] if read in self._each else []
        for target in filter(tile.memory.is_own, footprints.objects(read, Effect.READS)):
            writes = [it for it in earlier if Effect.WRITES in tile.code.effects[it]]
            writes = [it for it in writes if target in footprints.objects(it, Effect.WRITES)]
            if self._loop is not None and buffers is not None and target in buffers.written:
                last = writes[-1] if writes else read
                if target not in buffers.kept or self._loop.op not in ancestors(last):
                    raise self._refusal(last, use)
                self._reach(target, use)
                continue
            for write in writes:
                self.follow_write(write, use)

    def _reach(self, own: object, use: Use) -> None:
        if use.position is not None and self.joined.setdefault(use.position, own) != own:
            raise self._refusal(use.op, use)
        if use.adds:
            self.added[own] = use.op

    def _refusal(self, op: Operation, use: Use, *values: Value) -> CannotCutError:
        name = name_of(*values, otherwise="this value")
        if use.adds:
            return not_a_sum(op, name)
        return CannotCutError(
            op,
            f"{name} goes into the join, but is not one of the loop's own values",
            "join those, and compute it after the join",
        )
