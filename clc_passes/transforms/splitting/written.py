"""Proves the splits that authors write by hand.

A kernel means what its whole tiles compute. So where possible, the written split is removed and a
new one is derived. The other splits are proved as they are written.
"""

import dataclasses
from collections.abc import Container

from ...analysis.cuts import order
from ...analysis.cuts.combines import Combine, nonlinear_part, not_a_sum
from ...analysis.cuts.loop_choice import counted_loops, row_from, working_loops
from ...analysis.cuts.reduction import Reduction
from ...analysis.cuts.refusal import CannotCutError, name_of
from ...analysis.cuts.tile import TileAnalysis
from ...analysis.cuts.written_split import WrittenSplit
from ...analysis.effects import OP_TABLE, Effect, Trait
from ...analysis.effects.accesses import address_and_masks, stored, write_operator
from ...analysis.pieces import SplitAndJoin, find_splits_and_joins
from ...analysis.reductions import terms
from ...analysis.reductions.carried import element_type
from ...analysis.reductions.lifting import Lifter
from ...dialect.loop import options_of
from ...dialect.plan_ops import JOIN_PIECES, PROVED, SPLIT_RANGE, record_apart
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.traversal import (
    captured,
    defining_op,
    descendants,
    ops_of,
    own_name,
    terminator,
    users,
)
from . import cutting, joins
from .attempts import Attempt
from .editing import Language, after, copy_ops, makers, move_after
from .emitting import convert, splat
from .positions import start_positions


def remove_pieces(op: Operation, language: Language) -> None:
    """Remove the split and the join, which leaves the code that a whole tile runs."""
    for found in [it for it in descendants(op) if it.name in (SPLIT_RANGE.name, JOIN_PIECES.name)]:
        _bypass(found, unwrapped(found.operands), language)


def _bypass(op: Operation, values: list[Value], language: Language) -> None:
    for result, value in zip(unwrapped(op.results), values, strict=False):
        result.replace_all_uses_with(value)
    language.discard([op])


def prove_written(attempt: Attempt) -> None:
    tile = attempt.tile()
    found = find_splits_and_joins(tile.dependence, tile.threads, attempt.roles)
    busy = [
        at
        for at, it in enumerate(attempt.roles)
        if found[at].split or found[at].join or tile.footprints.effects(it) & ~Effect.BY_THREAD
    ]
    refusal = None
    if len(busy) == 1:
        is_staged = bool(tile.footprints.effects(attempt.roles[busy[0]]) & Effect.SHARED) or any(
            order.local_writes(tile, it)
            for it in descendants(attempt.roles[busy[0]])
            if own_name(it) == "scf.for"
        )
        has_combine = (
            found[busy[0]].join is not None and not Combine(tile, found[busy[0]].join).only_adds
        )
        try:
            with attempt.on_a_copy() as copy:
                _derive_afresh(copy, busy[0])
            return
        except CannotCutError as error:
            refusal = None if is_staged or has_combine else error
    try:
        with attempt.on_a_copy() as copy:
            for role in busy:
                _keep_as_written(copy, role)
    except CannotCutError as error:
        raise refusal or error from None


def _pieces(tile: TileAnalysis) -> SplitAndJoin:
    ops = descendants(tile.loop)
    names = (SPLIT_RANGE.name, JOIN_PIECES.name)
    return SplitAndJoin(*(next((op for op in ops if op.name == name), None) for name in names))


def _derive_afresh(attempt: Attempt, role: int) -> None:
    tile, language = attempt.tile(role), attempt.language
    split = _pieces(tile).split
    assert split is not None
    if not any(map(users, unwrapped(split.results))):
        raise CannotCutError(
            split, "neither result of this split is used", "loop from one to the other"
        )
    join = _pieces(tile).join
    written = cutting.Written(
        split.location, join and join.location, _hoist_piece_counts(tile, split)
    )
    builder = Builder.before(split)
    # These stand for the range's ends, so that the loops over it can still be told from others.
    ends = [
        builder.expr("arith.addi", [it, builder.const(0, it.type)], it.type).value
        for it in unwrapped(split.operands)[:2]
    ]
    for result, end in zip(unwrapped(split.results), ends, strict=True):
        result.replace_all_uses_with(end)
    tile = attempt.prepared_tile(role)
    order.check_effects_are_known(tile)
    over_range = [
        it
        for it in counted_loops(tile)
        if any(tile.footprints.among_inputs(end, ends) for end in unwrapped(it.operands)[:2])
    ]
    join = _pieces(tile).join
    if not over_range:
        return _cut_nothing(tile, split, join, language)
    language.discard([split])
    tile = attempt.tile(role)
    row = row_from(over_range[0], [*working_loops(tile), *over_range])
    if join is not None and join.block == row[0].block:
        row = [it for it in row if it.is_before_in_block(join)] or row[:1]
    while len(row) > 1:
        try:
            cutting.prove(tile, Reduction(tile, row))
            break
        except CannotCutError:
            row.pop()
    if join is None or not _cut_with_own_combine(tile, row, join, language, written):
        _cut_with_derived_join(attempt, role, row, join, written)
    return None


def _hoist_piece_counts(tile: TileAnalysis, split: Operation) -> set[int]:
    """The variable of a loop over `tiles()` counts pieces too, and so does what is made from it."""
    body = tile.loop.regions[0].blocks[0]
    if not OP_TABLE.has(tile.code.kernel, Trait.OF_PROGRAM) or split.block != body:
        return set()
    *ops, end = ops_of(body)
    join = _pieces(tile).join
    early = ops[: ops.index(tile.within(join)[-1])] if join else ops
    found, counter = set(), unwrapped(body.arguments)[3:4]
    for position, value in enumerate(unwrapped(end.operands)):
        steps = makers([value], ops)
        is_early = all(
            it in early
            and it != split
            and tile.footprints.only_computes(it)
            and not len(it.regions)
            for it in steps
        )
        if is_early and tile.footprints.among_inputs(value, counter):
            found.add(position)
            Builder.before(split).move_here([it for it in steps if split.is_before_in_block(it)])
    return found


def _cut_nothing(
    tile: TileAnalysis, split: Operation, join: Operation | None, language: Language
) -> None:
    """With no loop over the range, the piece that joins does all that follows the split."""
    for op in tile.code.with_called(descendants(tile.loop)):
        if tile.dependence.flow.repeats(op.block) and op not in descendants(join or split):
            raise CannotCutError(
                split,
                "no counted loop runs over this range",
                "write a `for` from one result to the other",
            )
    order.check_guards(tile, split)
    earlier = [*tile.in_earlier_blocks(split), *tile.before(split)]
    if order.has_tail(tile, split) or any(order.happens_once(tile, it, split) for it in earlier):
        raise CannotCutError(
            split, "no loop runs over this range", "write a `for` from one result to the other"
        )
    if join is not None:
        _bypass(join, unwrapped(join.operands), language)
    ops = ops_of(split.block)
    builder = Builder.before(ops[ops.index(split) + 1])
    split.attributes[PROVED] = builder.attribute("unit")
    cutting.finish(split, builder.op(JOIN_PIECES.name, [builder.const(0)], ["i32"], regions=1))


def _cut_with_own_combine(
    tile: TileAnalysis,
    row: list[Operation],
    join: Operation,
    language: Language,
    written: cutting.Written,
) -> bool:
    """Use the kernel's own `combine` if it takes just the loop's results. Returns whether it
    did."""
    combine, operands = Combine(tile, join), unwrapped(join.operands)
    if combine.only_adds or join.block != row[0].block or not row[-1].is_before_in_block(join):
        return False
    try:
        proof = cutting.prove(tile, Reduction(tile, row, set(operands)), combine.floor)
    except CannotCutError:
        return False
    folds, ends = proof.folds, {it.last.result: it.state for it in proof.reduction.tracks}
    states, ops = [ends[it] for it in operands if it in ends], ops_of(join.block)
    unjoined = set(ends.values()) - set(states)
    if (
        len(set(states)) < len(operands)
        or any(user != join for end in ends for user in users(end))
        or not unjoined.isdisjoint(terms.states(*map(folds.join, states)))
        or any(
            combine.adds(at) and folds.operators.get(it) != "add" for at, it in enumerate(states)
        )
        or makers(captured(join), ops[ops.index(row[-1]) + 1 :])
        or folds.flags
    ):
        return False

    def place(last: Operation) -> Operation:
        move_after(last, [join])
        joins.guard_own_join(tile, folds, join, states)
        return join

    cutting.cut(tile, proof, language, dataclasses.replace(written, join=place))
    return True


def _cut_with_derived_join(
    attempt: Attempt,
    role: int,
    row: list[Operation],
    join: Operation | None,
    written: cutting.Written,
) -> None:
    tile = attempt.tile(role)
    if join is not None:
        _check_adds_sums(tile, cutting.prove(tile, Reduction(tile, row)), Combine(tile, join))
        remove_pieces(tile.loop, attempt.language)
        tile = attempt.tile(role)
    proof = cutting.prove(tile, Reduction(tile, row))
    if join is None and _adds_to_memory(tile, proof, written.per_piece):
        proof.needs_join = False
    cutting.cut(tile, proof, attempt.language, written)


def _lifter_after(tile: TileAnalysis, proof: cutting.Proof) -> tuple[Lifter, list[object]]:
    """Returns a lifter for the code after the loops, and the tracks that are sums."""
    tracks = proof.reduction.tracks
    sums: list[object] = [
        at for at, it in enumerate(tracks) if proof.folds.operators.get(it.state) == "add"
    ]
    return Lifter(tile.vocabulary, None, {it.last.result: at for at, it in enumerate(tracks)}), sums


def _check_adds_sums(tile: TileAnalysis, proof: cutting.Proof, combine: Combine) -> None:
    """Refuse a join that adds values which are not sums, as that shows the author's mistake."""
    lifter, sums = _lifter_after(tile, proof)
    pairs = zip(unwrapped(combine.join.operands), unwrapped(combine.join.results), strict=True)
    for position, (operand, result) in enumerate(pairs):
        term = lifter.term(operand)
        if combine.adds(position) and users(result) and term.has_state:
            if (part := nonlinear_part(term, sums, may_hide=True)) is None:
                continue
            if part.operator == "state":
                site = proof.reduction.tracks[part.detail[0]].last
                raise not_a_sum(site.op, site.name)
            raise not_a_sum(defining_op(operand), name_of(operand, otherwise="this value"))


def _adds_to_memory(tile: TileAnalysis, proof: cutting.Proof, per_piece: Container[int]) -> bool:
    """Whether all that follows the loops only adds their sums to memory, as each piece can."""
    last, (lifter, sums) = proof.reduction.loops[-1].carried.loop, _lifter_after(tile, proof)
    body = tile.loop.regions[0].blocks[0]
    carried = zip(
        unwrapped(body.arguments)[3:],
        unwrapped(terminator(tile.within(last)[-1].block).operands),
        strict=False,
    )
    if proof.deferred or any(
        at not in per_piece and it != its for at, (it, its) in enumerate(carried)
    ):
        return False
    later = [
        it
        for op in order.later_ops(last, tile.loop)
        for it in tile.beside(op, last, ~(Effect.BY_THREAD | Effect.READS))
    ]
    for op in later:
        value, inputs = stored(op), [it for each in address_and_masks(op) for it in each]
        if value is None or write_operator(op) != "add" or any(map(users, unwrapped(op.results))):
            return False
        inputs += tile.conditions_of(op.block)
        if (
            not tile.memory.is_global(op)
            or any(lifter.term(it).has_state for it in inputs)
            or tile.follows_worker([value, *inputs])
        ):
            return False
        reads = (
            it
            for other in (*tile.before(last), last, *order.later_ops(last, tile.loop))
            for it in tile.footprints.accesses(other, Effect.READS)
        )
        if any(it not in later and tile.footprints.conflict(op, it) for it in reads):
            return False
        if nonlinear_part(lifter.term(value), sums, may_hide=False) is not None:
            return False
    return (
        not any(tile.footprints.global_writes(it.carried.loop) for it in proof.reduction.loops)
        or not later
    )


def _fill_again_after(split: Operation, tile: TileAnalysis, buffers: set[object]) -> None:
    """Each chunk runs the code from the split on, and must find the buffers as a piece does."""
    footprints, builder = tile.footprints, after(split)
    for op in (*tile.in_earlier_blocks(split), *tile.before(split)):
        written = footprints.touched(op, Effect.WRITES)
        if written.isdisjoint(buffers):
            continue
        only_fills = written <= buffers and not footprints.accesses(op, Effect.READS)
        if not only_fills or op not in tile.before(split):
            raise CannotCutError(
                op,
                "this fills a buffer that 'batch_invariant' must fill again for each chunk",
                "move it after the split",
            )
        copy_ops(builder, [op], {})


def _keep_as_written(attempt: Attempt, role: int) -> None:
    tile = attempt.tile(role)
    pieces = _pieces(tile)
    proof, split = WrittenSplit(tile, pieces), pieces.split
    if proof.loop is None or split is None:
        return
    loop, starts = proof.loop, proof.loop.reduction.starts()
    tile.freeze()
    if any(options_of(it).batch_invariant for it in attempt.roles) and pieces.join is not None:
        _fill_again_after(split, tile, proof.kept)
    builder = Builder.before(loop.op)
    (first, end, _), (start, _) = builder.wrap(split.operands), builder.wrap(split.results)
    step = builder.wrap(loop.op.operands)[2]
    whole, skipped = (
        Expr(builder, convert(builder, it.value, str(step.type))) for it in (first, start - first)
    )
    start_positions(tile, loop.loop, loop.op, whole.value, skipped // step)
    for test, position in loop.end_tests:
        like, before = unwrapped(test.operands)[position], Builder.before(test)
        test.operands[position] = splat(
            before, convert(before, end.value, element_type(like)), like.type
        )
    if proof.folds is not None:
        joins.start_tracks(tile, loop.reduction, proof.folds, starts, start.eq(first).value)
        if pieces.join is not None:
            states = [proof.joined.get(at) for at in range(len(pieces.join.operands))]
            joins.guard_own_join(tile, proof.folds, pieces.join, states)
    split.attributes[PROVED] = builder.attribute("unit")
    record_apart(split, tile.footprints.assumed_apart)
