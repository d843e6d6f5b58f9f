"""Proves a split as its author wrote it, for kernels in which it cannot be derived again.

Those are kernels with warp roles, with a pipeline through shared memory, with values kept in
private memory, or with a loop that only their own `combine` can join. The author's pipeline through
shared or tensor memory is trusted. Everything else is checked.
"""

import math

from ...dialect.loop import YIELD
from ...dialect.plan_ops import JOIN_PIECES
from ...ir.bindings import Operation, unwrapped
from ...ir.traversal import ancestors, descendants, users
from ..effects import OP_TABLE, Effect
from ..effects.accesses import address_and_masks, sides_of_copy, stored, write_operator
from ..pieces import SplitAndJoin, ops_after_join
from ..reductions import terms
from ..reductions.joins import Assumptions, Folds
from ..reductions.selections import only_selects
from ..reductions.terms import Term
from . import addresses, order
from .buffers import Buffers
from .combines import Combine, not_a_sum
from .partials import Partials, PartialUse
from .piece_loop import PieceLoop
from .refusal import CannotCutError
from .sinks import sinks_of
from .tile import TileAnalysis

_ARITHMETIC = ("add", "sub", "mul", "div", "value", "function")
_OF_ONE_PIECE = "this uses a result of one piece alone; pass that value through the join too"


class WrittenSplit:
    """The proof for one role. The constructor raises `CannotCutError` if there is none."""

    def __init__(self, tile: TileAnalysis, pieces: SplitAndJoin) -> None:
        self._tile, self._split, self._join = tile, pieces.split, pieces.join
        rest = ops_after_join(pieces.join) if pieces.join else []
        self._after_join = [it for op in rest for it in (op, *descendants(op))]
        after_join = set(self._after_join)
        self._per_piece = [op for op in descendants(tile.loop) if op not in after_join]
        self._combine = Combine(tile, pieces.join) if pieces.join else None
        self._check_places()
        self.loop = loop = PieceLoop(tile, pieces) if pieces.split else None
        before = [*tile.in_earlier_blocks(loop.op), *tile.before(loop.op)] if loop else []
        buffers = Buffers(tile, loop.op, before) if loop else None
        self.kept = set(buffers.kept if buffers else ())
        """The private buffers that pass a value from one iteration to the next."""
        self._partials = Partials(tile, self._per_piece, loop, buffers)
        if self._combine is not None:
            for at, operand in enumerate(unwrapped(self._combine.join.operands)):
                self._partials.follow(
                    operand, PartialUse(self._combine.join, self._combine.adds(at), at)
                )
        self._check_writes()
        self.folds: Folds | None = None
        """Set if the loop's updates are proved, so that later pieces can start from the
        identity."""
        if loop is not None and buffers is not None:
            self._check_values(loop, buffers)
            self._check_rest(loop, buffers)

    @property
    def joined(self) -> dict[int, object]:
        return self._partials.joined

    def _check_places(self) -> None:
        tile, split, join = self._tile, self._split, self._join
        order.check_effects_are_known(tile)
        if join is not None:
            order.check_guards(tile, join)
            if order.has_tail(tile, join):
                raise CannotCutError(
                    join,
                    "each piece would run what follows the branch around this join",
                    "move that into the branch",
                )
        if split is not None and any(map(tile.threads.differ_on, unwrapped(split.operands))):
            raise CannotCutError(
                split,
                "these bounds differ between threads",
                "split the block's range, and add the thread's offset to the piece's start",
            )

    def _check_writes(self) -> None:
        """Outside the loop, a piece may only write by adding its sums to memory, in place of a
        join."""
        tile, loop = self._tile, self.loop
        if loop and addresses.condition_for_writes(tile, [loop.loop]) is not terms.TRUE:
            raise CannotCutError(
                loop.op, "this loop's stores are apart only for some strides", "make those constant"
            )
        outside = (it for it in self._per_piece if not (len(it.regions) or self._is_in_loop(it)))
        for write in (
            it for op in outside for it in order.happens_once(tile, op, self._split or op)
        ):
            if Effect.WRITES not in tile.code.effects[write] or self._leaves_tile(write):
                continue
            is_used = any(map(users, unwrapped(write.results)))
            places = (
                []
                if sides_of_copy(write)
                else [it for each in address_and_masks(write) for it in each]
            )
            is_sum = write_operator(write) == "add" and not (self._join or is_used)
            if not is_sum or any(map(self._partials.is_partial, places)):
                raise CannotCutError(
                    write,
                    "each piece would repeat this write",
                    "move it after a join of the pieces",
                )
            staged = filter(self._stages_output, self._per_piece[: self._per_piece.index(write)])
            steps = [write] if stored(write) is not None or sides_of_copy(write) else []
            if stored(write) is None:
                steps += staged
            for step in steps:
                self._partials.follow_write(step, PartialUse(write, adds=True))

    def _is_in_loop(self, op: Operation) -> bool:
        return self.loop is not None and self.loop.op in ancestors(op)

    def _stages_output(self, op: Operation) -> bool:
        """Whether the op moves values into shared memory, outside the loop."""
        memory = self._tile.memory
        is_move = stored(op) is not None or (sides_of_copy(op) and not memory.reads_global(op))
        if not is_move or self._is_in_loop(op) or memory.writes_global(op):
            return False
        return not any(map(memory.is_own, self._tile.footprints.objects(op, Effect.WRITES)))

    def _leaves_tile(self, op: Operation) -> bool:
        """Whether the op is on a path through the tile that does not run the split."""
        if self._split is None:
            return False
        own, of_split = (self._tile.within(it)[-1] for it in (op, self._split))
        earlier = [it for place in (own, of_split) for it in self._tile.in_earlier_blocks(place)]
        return own.block != of_split.block and own not in earlier and of_split not in earlier

    def _check_values(self, loop: PieceLoop, buffers: Buffers) -> None:
        """Check that each carried value is joined as the loop folds it, or that `combine` takes
        all."""
        tile, combine, added = self._tile, self._combine, self._partials.added
        for op in tile.footprints.accesses(loop.op, Effect.READS | Effect.WRITES):
            is_outward = not (tile.memory.is_private(op) or OP_TABLE.operator(op))
            if is_outward and buffers.feeding(unwrapped(op.operands), [op]):
                raise CannotCutError(
                    op,
                    "this uses a value that the loop keeps between iterations, which a piece that "
                    "starts midway cannot know",
                    "work it out from the loop's index",
                )
        values = [*buffers.kept, *(it.state for it in loop.reduction.tracks)]
        unjoined = [it for it in values if it not in self.joined.values()]
        is_trusted = combine is not None and not (unjoined or combine.only_adds)
        operators: dict[object, str | None] = {}
        if not buffers.leaks([loop.carried.updates[at] for at in loop.loop.tracks]):
            operators |= {target: it.operator for target, it in buffers.kept.items()}
            self.folds = self._prove_folds(loop, is_trusted)
            operators |= self.folds.operators.items() if self.folds else ()
        is_understood = self.folds is not None and all(map(operators.get, buffers.kept))
        for own, op in added.items():
            if operators.get(own) != "add" and (is_understood or not is_trusted):
                raise not_a_sum(op, self._name(own))
        joins = (
            self.folds.join(it)
            for it in self.joined.values()
            if self.folds and isinstance(it, Term)
        )
        needed = terms.states(*joins)
        for own in (it for it in unjoined if not is_understood or it in needed):
            raise CannotCutError(
                self._join or loop.op,
                f"{self._name(own)} changes between iterations, but is not joined",
                "join it too",
            )
        self._check_starts(loop, buffers, operators)

    def _prove_folds(self, loop: PieceLoop, is_trusted: bool) -> Folds | None:
        tile, bounds = self._tile, loop.carried.bounds
        by_block = tile.differs_in_cluster(bounds)
        floor = self._combine.floor if self._combine else None
        try:
            folds = loop.reduction.prove(
                Assumptions(by_block or tile.threads.differ_on(bounds[0]), floor)
            )
        except CannotCutError:
            if not is_trusted:
                raise
            return None
        return None if folds.flags or (by_block and loop.reduction.needs_first(folds)) else folds

    def _name(self, own: object) -> str:
        tracks = self.loop.reduction.tracks if self.loop else []
        names = (it.last.name for it in tracks if it.state is own)
        return next(names, "a value that the loop keeps in memory")

    def _check_starts(
        self, loop: PieceLoop, buffers: Buffers, operators: dict[object, str | None]
    ) -> None:
        """Check that each value starts from the join's identity, unless later pieces are given
        one."""
        starts: dict[object, Term | None] = {
            it: buffer.start for it, buffer in buffers.kept.items()
        }
        for track in loop.reduction.tracks:
            starts[track.state] = self._tile.lifter.term(track.start)
        starts |= self.folds.later_starts.items() if self.folds else ()
        wrong = [
            it
            for it, start in starts.items()
            if start is None or (it in self._partials.added and start.number != 0)
        ]
        if self._combine is not None and not wrong and (self.folds is None or buffers.kept):
            own = enumerate(self._combine.own)
            known = [
                starts.get(self.joined.get(at)) or terms.constant(0, it.type) for at, it in own
            ]
            wrong += [self.joined.get(at) for at in self._combine.changed_starts(known)]
        for own_value in wrong:
            raise CannotCutError(
                loop.op,
                f"{self._name(own_value)} starts from something that each piece would count again",
                "start it from the join's identity, such as zero, and add the rest after the join",
            )
        for value, start in starts.items():
            is_proved = operators.get(value) or (self.folds and isinstance(value, Term))
            if start and not is_proved and _may_make_nan(loop, value, start):
                raise CannotCutError(
                    loop.op,
                    f"{self._name(value)} may start from an infinity, which a piece could turn "
                    "into a NaN",
                    "start it from a finite constant",
                )

    def _check_rest(self, loop: PieceLoop, buffers: Buffers) -> None:
        """Check that a piece's results reach only the join, or the atomic adds that replace it."""
        memory, after_join = self._tile.memory, set(self._after_join)
        results = [
            loop.carried.results[at] for at in (*loop.loop.tracks, *loop.loop.steps, *loop.placed)
        ]
        for _, op in sinks_of(self._tile, results, lambda op, _: op.name == JOIN_PIECES.name):
            adds = self._join is None and (write_operator(op) == "add" or self._stages_output(op))
            if op in after_join or op.name == YIELD.name or not (adds or memory.is_private(op)):
                raise CannotCutError(op, _OF_ONE_PIECE)
        stale = set(buffers.written)
        for op in (
            it
            for it in self._per_piece[self._per_piece.index(loop.op) :]
            if not self._is_in_loop(it)
        ):
            if (value := stored(op)) is None or self._partials.is_partial(value):
                stale |= buffers.objects(op, Effect.WRITES)
        ops = (it for it in self._per_piece if it.name != JOIN_PIECES.name)
        made = {it for op in ops for it in unwrapped(op.results)}
        for op in self._after_join:
            early = [it for it in unwrapped(op.operands) if it in made]
            if stale & buffers.objects(op, Effect.READS) or (early and buffers.feeding(early, [])):
                raise CannotCutError(op, _OF_ONE_PIECE)
            stale -= buffers.objects(op, Effect.WRITES)


def _may_make_nan(loop: PieceLoop, own: object, start: Term) -> bool:
    """Whether a start that may be infinite is used in arithmetic, and is not only compared."""
    if not start.is_float or (start.number is not None and math.isfinite(start.number)):
        return False
    if not isinstance(own, Term):
        return True
    (body,), _ = loop.reduction.iterations()
    steps = terms.stateful(*(body.update(it.state) for it in loop.reduction.tracks))
    operands = (it for step in steps if step.operator in _ARITHMETIC for it in step.operands)
    tracks = (state.detail[0] for it in operands if only_selects(it) for state in terms.states(it))
    return own.detail[0] in tracks
