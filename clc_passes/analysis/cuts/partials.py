"""Traces each partial result of a piece back to the loop's values that it is made of.

On the way, a value may be copied and cast. If the pieces' results are added, it may also be scaled,
reduced or added to another partial result. A value that is read from shared or tensor memory is
assumed to be a partial result.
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


class PartialUse(NamedTuple):
    """The join or atomic `op` that folds a partial result, and whether it `adds`."""

    op: Operation
    adds: bool
    position: int | None = None
    """The index among the join's operands. None once the value is more than copied and cast."""


class Partials:
    """Collects the loop's values that reach a fold. Each is a track's state or a private buffer."""

    def __init__(
        self,
        tile: TileAnalysis,
        per_piece: list[Operation],
        loop: PieceLoop | None,
        buffers: Buffers | None,
    ) -> None:
        """`per_piece` are the ops that every piece runs, in order."""
        self._tile, self._per_piece, self._loop, self._buffers = tile, per_piece, loop, buffers
        self._ends = {it.last.result: it.state for it in (loop.reduction.tracks if loop else ())}
        self.joined: dict[int, object] = {}
        """The loop's values that the join takes unchanged, by their positions among its
        operands."""
        self.added: dict[object, Operation] = {}
        """The loop's values that must be sums, each with the op that adds it."""

    def is_partial(self, value: Value) -> bool:
        """Whether the value may depend on the piece."""
        tile = self._tile
        walk = tile.dependence.trace(Walk(stops_at=is_carried), [value])
        reads = tile.code.having(Effect.READS, list(walk.ops))
        is_of_loop = self._loop is not None and self._loop.carried.bounds[1] in walk.values
        return is_of_loop or not all(map(tile.memory.is_global, reads))

    def follow(self, value: Value, use: PartialUse) -> None:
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

    def follow_write(self, write: Operation, use: PartialUse) -> None:
        if (value := stored(write)) is not None:
            self.follow(value, use)
        elif sides_of_copy(write) and not self._tile.memory.reads_global(write):
            self._follow_read(write, use)
        else:
            raise self._refusal(write, use)

    def _follow_read(self, read: Operation, use: PartialUse) -> None:
        tile, buffers, footprints = self._tile, self._buffers, self._tile.footprints
        earlier = self._per_piece[: self._per_piece.index(read)] if read in self._per_piece else []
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

    def _reach(self, own: object, use: PartialUse) -> None:
        if use.position is not None and self.joined.setdefault(use.position, own) != own:
            raise self._refusal(use.op, use)
        if use.adds:
            self.added[own] = use.op

    def _refusal(self, op: Operation, use: PartialUse, *values: Value) -> CannotCutError:
        name = name_of(*values, otherwise="this value")
        if use.adds:
            return not_a_sum(op, name)
        return CannotCutError(
            op,
            f"{name} goes into the join, but is not one of the loop's own values",
            "join those, and compute it after the join",
        )
