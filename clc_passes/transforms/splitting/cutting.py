"""Cuts consecutive loops: proves the cut right, then emits the split, the starts and the join."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from ...analysis.cuts import addresses, order
from ...analysis.cuts.reduction import Reduction
from ...analysis.cuts.refusal import CannotCutError
from ...analysis.cuts.tile import TileAnalysis
from ...analysis.reductions import terms
from ...analysis.reductions.joins import Assumptions, Folds
from ...analysis.reductions.terms import Term
from ...dialect.plan_ops import record_apart
from ...ir.bindings import Location, Operation, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import captured, defining_op, ops_of, users
from . import guards, joins
from .early_writes import keep_for_whole_tiles
from .editing import BOUNDS, Language, makers, move_after
from .emitting import Emitter, UnavailableError, convert
from .positions import moved, start_positions, trips
from .ranges import Ranges


@dataclass
class Proof:
    reduction: Reduction
    folds: Folds
    deferred: list[Operation]
    condition: Term
    """The condition under which different iterations store to different places."""
    differs_by_thread: bool
    needs_join: bool


def prove(tile: TileAnalysis, reduction: Reduction, floor: float | None = None) -> Proof:
    """Prove that the loops may be cut, or raise. `floor` is that of the kernel's own `combine`."""
    loops = [it.carried.loop for it in reduction.loops]
    first, bounds = loops[0], [it for loop in reduction.loops for it in loop.carried.bounds]
    order.check_guards(tile, first)
    deferred = order.deferred_ops(tile, reduction)
    condition = addresses.condition_for_writes(tile, reduction.loops)
    by_thread, by_block = any(map(tile.threads.differ_on, bounds)), tile.differs_in_cluster(bounds)
    if len(loops) > 1 and (by_thread or not tile.slices.allow(*bounds[BOUNDS:])):
        raise CannotCutError(
            loops[-1], "this loop's iterations cannot be counted with the first one's"
        )
    if by_thread and condition is not terms.TRUE:
        raise CannotCutError(first, "this loop's stores are not proved to be apart in all threads")
    for loop in (it for it in loops if "unsignedCmp" in it.attributes):
        raise CannotCutError(loop, "this loop's bounds are unsigned", "make them signed")
    folds = reduction.prove(Assumptions(by_thread or by_block, floor))
    if by_block and reduction.needs_first(folds):
        raise CannotCutError(
            first,
            "this loop's range differs between the blocks of a cluster, so its values must start "
            "from zero",
            "add their starts after the loop",
        )
    later = [
        it
        for op in order.later_ops(loops[-1], tile.loop)
        for it in order.happens_once(tile, op, first)
    ]
    needs_join = bool(reduction.tracks or deferred or later or len(tile.loop.results))
    return Proof(reduction, folds, deferred, condition, by_thread, needs_join)


@dataclass(frozen=True)
class Written:
    """What a cut keeps of the split that the kernel's author wrote."""

    split_location: Location | None = None
    join_location: Location | None = None
    per_piece: Container[int] = ()
    """The positions of the worker's carried values that go on changing in each piece."""
    join: Callable[[Operation], Operation] | None = None
    """Places the kernel's own join after an op."""


def cut(
    tile: TileAnalysis, proof: Proof, language: Language, written: Written | None = None
) -> None:
    written = written or Written()
    reduction, folds = proof.reduction, proof.folds
    loops, starts = [it.carried.loop for it in reduction.loops], reduction.starts()
    places = tile.within(loops[0])
    must_gather = order.has_tail(tile, loops[0]) or any(
        it.block != loops[0].block for it in proof.deferred
    )
    tile.freeze()
    deferred = keep_for_whole_tiles(tile, loops, proof.deferred)
    if must_gather:
        guards.gather(places, deferred, language)
    _end_positions(tile, reduction)
    move_after(loops[-1], deferred)
    try:
        split = _split(tile, proof, starts, written.split_location)
        loops, ends = joins.carry_flags(tile, reduction, folds, language)
        if written.join is not None:
            finish(split, written.join(loops[-1]), written.per_piece)
        elif proof.needs_join:
            join = joins.join_tracks(tile, folds, ends, loops[-1], written.join_location)
            finish(split, join, written.per_piece)
    except UnavailableError as error:
        origins = tile.vocabulary.origins.get(error.term, ())
        op = next(filter(None, (defining_op(it.value) for it in origins)), loops[0])
        raise CannotCutError(
            op, "the join would need this value, which is not the same in each iteration and lane"
        ) from None


def _end_positions(tile: TileAnalysis, reduction: Reduction) -> None:
    """The piece that joins may not be the last, so it works out where the whole loop ends."""
    for loop in reduction.loops:
        carried, op = loop.carried, loop.carried.loop
        for position, steps in loop.steps.items():
            if users(result := carried.results[position]):
                operands = Builder.before(op).wrap(op.operands)
                start, iterations = operands[BOUNDS + position].value, trips(*operands[:BOUNDS])
                result.replace_all_uses_with(moved(tile, op, start, steps, iterations))


def _split(
    tile: TileAnalysis, proof: Proof, starts: dict[Term, Term], location: Location | None
) -> Operation:
    reduction = proof.reduction
    loops = [it.carried.loop for it in reduction.loops]
    bounds = [unwrapped(it.operands)[:BOUNDS] for it in loops]
    ops = ops_of(loops[0].block)
    between = ops[ops.index(loops[0]) + 1 : ops.index(loops[-1])]
    leaves = (it.detail[0] for it in terms.subterms(proof.condition) if it.operator == "value")
    needed = [
        *(it for each in bounds for it in each),
        *(it for source in leaves for it in source.values),
    ]
    if proof.condition is not terms.TRUE:
        needed += [it for loop in loops for it in captured(loop)]
    Builder.before(loops[0]).move_here(makers(needed, [it for it in between if it not in loops]))
    ranges = Ranges(loops, location)

    def may_cut(counts: list[Value]) -> Value:
        builder = Builder.before(loops[0])
        known = {
            addresses.trips(at): convert(builder, it, addresses.WIDE)
            for at, it in enumerate(counts)
        }
        return Emitter(tile, loops[0], known).emit(proof.condition, builder.type("i1"))

    if proof.differs_by_thread:
        piece = ranges.split_first_threads_iterations()
    elif len(loops) == 1 and proof.condition is terms.TRUE:
        piece = ranges.split_own_range()
    else:
        piece = ranges.split_iterations(None if proof.condition is terms.TRUE else may_cut)
    record_apart(piece.split, tile.footprints.assumed_apart)
    for loop, op, (first, *_), skipped in zip(
        reduction.loops, loops, bounds, piece.skipped, strict=True
    ):
        start_positions(tile, loop, op, first, skipped)
    joins.start_tracks(tile, reduction, proof.folds, starts, piece.is_first)
    return piece.split


def finish(split: Operation, join: Operation, per_piece: Container[int] = ()) -> None:
    """Make sure that only the join passes values from a piece to the rest of the tile."""
    *ops, end = ops_of(join.block)
    span, rest = ops[ops.index(split) + 1 : ops.index(join)], ops[ops.index(join) + 1 :]
    used = [it for op in (*rest, end) for it in captured(op)]
    used += [it for it in captured(join) if it not in unwrapped(join.operands)]
    Builder.before(split).move_here(makers(used, span))
    # What the worker carries to its next tile changes only in the piece that joins.
    late = {it for op in (join, *rest) for it in unwrapped(op.results)}
    builder = Builder.before(end)
    for at, value in enumerate(unwrapped(end.operands)):
        if at not in per_piece and value not in late and defining_op(value) is not None:
            always = builder.const(1, "i1")
            end.operands[at] = builder.expr(
                "arith.select", [always, value, value], value.type
            ).value
