"""Moves code around the branches that a loop stands under, so that one join can follow it."""

import itertools

from ...analysis.cuts.loop_choice import working_loops
from ...analysis.cuts.tile import TileAnalysis
from ...analysis.effects import Effect
from ...analysis.reductions.carried import element_type, holds_floats
from ...analysis.slices import is_early_return
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import captured, defining_op, ops_of, own_name, owner_of, terminator, users
from .editing import (
    BOUNDS,
    Copies,
    Language,
    arms_of,
    copy_ops,
    named_like,
    remade,
    replace_uses,
    set_yielded,
)
from .emitting import splat

_DIVISIONS = ("div", "rem")


def sink_a_guard(tile: TileAnalysis, language: Language) -> bool:
    """Turn `if c: loop` into a loop with no iterations unless `c`. Returns whether it found one.

    The loop is then consecutive with its neighbours, and all threads reach the join.
    """
    loops = working_loops(tile)
    for branch in (it.parent for it in loops if own_name(it.parent) == "scf.if"):
        is_used = any(map(users, unwrapped(branch.results))) and not is_early_return(branch)
        if is_used or tile.threads.differ_on(unwrapped(branch.operands)[0]):
            arms = [ops_of(it.blocks[0])[:-1] if len(it.blocks) else [] for it in branch.regions]
            ends = [
                max((at + 1 for at, it in enumerate(ops) if it in loops), default=0) for ops in arms
            ]
            leading = [
                [(it, _how_to_hoist(tile, it, loops)) for it in ops[:end]]
                for ops, end in zip(arms, ends, strict=True)
            ]
            rest = [it for ops, end in zip(arms, ends, strict=True) for it in ops[end:]]
            if all(how for arm in leading for _, how in arm):
                is_pure = all(_how_to_hoist(tile, it, []) == "as it is" for it in rest)
                _sink(tile, branch, leading, rest if is_pure else None, language)
                return True
    return False


def _how_to_hoist(tile: TileAnalysis, op: Operation, loops: list[Operation]) -> str | None:
    if op in loops:
        return "without iterations"
    parts = tile.footprints.parts(op)
    if tile.footprints.only_computes(op) and not any(_needs_guard(tile, it) for it in parts):
        return "as it is"
    are_numbers = not any(
        "ptr" in element_type(it) or "<" in element_type(it) for it in unwrapped(op.results)
    )
    only_reads = not tile.footprints.effects(op) & ~(Effect.READS | Effect.BY_THREAD)
    return "under the guard" if are_numbers and only_reads else None


def _needs_guard(tile: TileAnalysis, op: Operation) -> bool:
    """Whether an op that touches no memory may still fail, hang or print in another tile."""
    if not len(op.results) and not len(op.regions):  # Such as an assertion or an assumption.
        return op != terminator(op.block)
    if any(it in op.name for it in _DIVISIONS) and not holds_floats(unwrapped(op.results)[0]):
        return not tile.lifter.term(unwrapped(op.operands)[-1]).number
    return own_name(op) in ("scf.for", "scf.while")


def _sink(
    tile: TileAnalysis,
    branch: Operation,
    leading: list[list[tuple[Operation, str | None]]],
    rest: list[Operation] | None,
    language: Language,
) -> None:
    builder = Builder.before(branch)
    (test,) = builder.wrap(branch.operands)
    starts: Copies = {}
    for arm, holds in zip(leading, (test, test.eq(0)), strict=True):
        for op, how in arm:
            if how == "without iterations":
                first, end = builder.wrap(op.operands)[:2]
                op.operands[1] = holds.select(end, first).value
                starts.update(
                    zip(unwrapped(op.results), unwrapped(op.operands)[BOUNDS:], strict=True)
                )
            if how == "under the guard":
                guarded(builder, branch, holds.value, op)
            else:
                builder.move_here([op])
    builder.move_here(rest or [])
    inside = {it for arm in arms_of(branch) for op in ops_of(arm) for it in unwrapped(op.results)}
    choices = (unwrapped(terminator(it).operands) for it in arms_of(branch))
    first_arm, promised = [op for op, _ in leading[0]], Copies()
    for result, one, other in zip(unwrapped(branch.results), *choices, strict=True):
        if inside.isdisjoint((one, other)):
            merged = _in_a_row(tile, one, other, first_arm, starts, promised)
            result.replace_all_uses_with(
                merged or builder.expr("arith.select", [test, one, other], one.type).value
            )
    if rest is not None:
        language.discard([branch])


def _in_a_row(
    tile: TileAnalysis,
    one: Value,
    other: Value,
    first_arm: list[Operation],
    starts: Copies,
    promised: Copies,
) -> Value | None:
    """Chain the loops of two arms that start from the same values.

    The loop of the arm that is not taken has no iterations, so it passes those values on.
    `promised` holds what each result of the second arm must pass on, which can be only one value.
    """

    def trace(value: Value, is_first: bool) -> list[Value]:
        found = [value]
        while found[-1] in starts and ((loop := owner_of(found[-1])) in first_arm) == is_first:
            found.append(
                unwrapped(loop.operands)[BOUNDS + unwrapped(loop.results).index(found[-1])]
            )
        return found

    ones, others = trace(one, True), trace(other, False)
    if ones[-1] != others[-1] and not _are_equal(tile, ones[-1], others[-1]):
        return None
    if len(others) == 1:
        return one
    if promised.setdefault(others[-2], one) != one:
        return None
    if len(ones) > 1:  # Otherwise the loop starts from an equal value, and `one` may come later.
        loop = owner_of(others[-2])
        loop.operands[BOUNDS + unwrapped(loop.results).index(others[-2])] = one
    return other


def _are_equal(tile: TileAnalysis, one: Value, other: Value) -> bool:
    """The tile was analysed before the branch was taken apart, so it knows no op made since."""
    pending, seen = [one, other], set[Operation]()
    while pending:
        if (op := defining_op(pending.pop())) is not None and op not in seen:
            if op not in tile.footprints.code.effects:
                return False
            seen.add(op)
            pending += captured(op)
    return tile.lifter.term(one) is tile.lifter.term(other)


def guarded(builder: Builder, like: Operation, test: Value, op: Operation) -> Operation:
    """Put `op` under a branch whose other arm gives zeroes."""
    results = unwrapped(op.results)
    branch = builder.op(named_like(like, "scf.if"), [test], [it.type for it in results], regions=2)
    for old, new in zip(results, unwrapped(branch.results), strict=True):
        old.replace_all_uses_with(new)
    with builder.at(builder.block(branch)):
        builder.move_here([op])
        builder.op(named_like(like, "scf.yield"), results)
    with builder.at(builder.block(branch, region=1)):
        zeros = [
            builder.expr(
                "arith.constant",
                [],
                element_type(it),
                value=f"{'0.0' if holds_floats(it) else 0} : {element_type(it)}",
            )
            for it in results
        ]
        spread = (
            splat(builder, zero.value, it.type) for zero, it in zip(zeros, results, strict=True)
        )
        builder.op(named_like(like, "scf.yield"), list(spread))
    return branch


def gather(places: list[Operation], deferred: list[Operation], language: Language) -> None:
    """Copy what follows each branch around a loop, and the `deferred` ops, into both its arms.

    `places` are the loop and those branches, from the inside out.
    """
    for branch, inner in itertools.pairwise(reversed(places)):
        *ops, end = ops_of(branch.block)
        at = ops.index(branch)
        before, following = [it for it in ops[:at] if it in deferred], ops[at + 1 :]
        own, other = sorted(arms_of(branch), key=lambda it: it != inner.block)
        yielded, results = unwrapped(end.operands), unwrapped(branch.results)
        copies: Copies = {}
        existing = ops_of(other)
        copy_ops(Builder.at_start(other, branch.location), before, copies)
        replace_uses(existing, copies)
        copies.update(zip(results, unwrapped(terminator(other).operands), strict=True))
        copy_ops(Builder.before(terminator(other)), following, copies)
        set_yielded(other, [copies.get(it, it) for it in yielded])

        Builder.at_start(own, branch.location).move_here(before)
        Builder.before(terminator(own)).move_here(following)
        copies = dict(zip(results, unwrapped(terminator(own).operands), strict=True))
        replace_uses(following, copies)
        set_yielded(own, [copies.get(it, it) for it in yielded])
        new = remade(branch, unwrapped(branch.operands), [it.type for it in yielded])
        for position, result in enumerate(unwrapped(new.results)):
            end.operands[position] = result
        language.discard([branch])
