"""Where a split and a join may stand, and what may pass them by."""

import re

from ...dialect.loop import YIELD, options_of
from ...dialect.plan_ops import SPLIT_RANGE
from ...errors import OpError
from ...hardware.limits import ROLE_BARRIER
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.symbols import assembly
from ...ir.traversal import ancestors, constant, descendants, ops_of, own_name, terminator, users
from ..dependence import Walk
from ..effects import Effect
from ..named_barriers import free_barrier
from ..slices import ends_tile
from .tile import CASTS, CutTile, owner_of, uncast

_NAMES_ROLE_BARRIER = re.compile(rf"\bbar(rier)?\.[\w.]+\s+(\S+,\s*)??{ROLE_BARRIER}\b")


def check_split(tile: CutTile, split: Operation) -> None:
    if any(map(tile.threads.differ_on, unwrapped(split.operands))):
        raise OpError(
            split,
            "has bounds that differ between threads; split the block's range, and add the "
            "thread's offset to the piece's start",
        )
    if tile.dependence.flow.repeats(split.block):
        raise OpError(split, "is in a loop, but a tile has one range; split the outer loop's")
    if split in tile.once:
        raise OpError(split, "comes after the join of its pieces; move it before that")
    step = constant(uncast(unwrapped(split.operands)[2]))
    if step is not None and step < 1:
        raise OpError(split, f"has step {step}; give it a positive one, and count upwards")
    used = {_is_used(it) for it in unwrapped(split.results)}
    if tile.join and used == {False}:
        raise OpError(
            split, "has neither result used, so pieces overlap; loop from one to the other"
        )
    if len(used) > 1:
        raise OpError(
            split, "has only one of its results used, so pieces overlap; loop from one to the other"
        )


def _is_used(value: Value) -> bool:
    return any(
        not own_name(op).startswith(CASTS) or _is_used(unwrapped(op.results)[0])
        for op in users(value)
    )


def check_join(tile: CutTile, join: Operation) -> None:
    _check_all_arrive(tile, join)
    if options_of(tile.loop).warps:
        _check_barrier_is_free(tile)
    for op in descendants(join):
        if (
            tile.code.effects[op] & ~Effect.GROUP_SYNC
            or op.name == SPLIT_RANGE.name
            or "print" in op.name
            or any(tile.code.effects[it] for it in tile.code.with_called([op])[1:])
        ):
            raise OpError(
                op,
                "is in a join's `combine`, which runs any number of times; "
                "compute only from its arguments there",
            )
    for op in [*tile.once, *descendants(join)]:
        from_before = [it for it in unwrapped(op.operands) if _is_before(it, join)]
        if from_before and tile.is_of_piece(*from_before):
            raise OpError(
                op,
                "uses a result of one piece alone, after the join; "
                "pass that value through the join too",
            )


def _check_all_arrive(tile: CutTile, join: Operation) -> None:
    outer = tile.within(join)[1:]
    if (
        not all(map(ends_tile, outer))
        or not all(_only_leaves(terminator(it.block), join) for it in (join, *outer))
        or tile.is_of_piece(blocks=[join.block])
    ):
        raise OpError(
            join,
            "is under a branch or a loop, or follows a piece's return, but every piece must get to "
            "it once; "
            "move it to the end of the tile's top level, and branch after it with an `if`",
        )
    conditions = tile.conditions_of(join.block)
    if (
        any(map(tile.threads.differ_on, conditions))
        or tile.may_follow_worker(tile.dependence.trace(Walk(with_control=False), conditions))
        or (not options_of(tile.loop).warps and tile.differs_in_cluster(conditions))
    ):
        raise OpError(
            join,
            "follows a return that only some threads, blocks or pieces may take, but all must get "
            "to it; guard the work with the condition instead",
        )


def _only_leaves(end: Operation, join: Operation) -> bool:
    """Whether nothing but the tile's end follows a terminator."""
    if not len(end.successors):
        return True
    last, *others = ops_of(end.successors[0])
    is_bare = len(end.successors) == 1 and not (len(end.operands) or others)
    owners = map(owner_of, unwrapped(last.operands))
    return is_bare and last.name == YIELD.name and all(it.block != join.block for it in owners)


def _check_barrier_is_free(tile: CutTile) -> None:
    if free_barrier(tile.code):
        return
    for op in tile.code.having(Effect.GROUP_SYNC | Effect.GROUP_ARRIVE | Effect.BLOCK_SYNC):
        is_named = op.name.startswith("nvvm.barrier") and len(op.operands)
        numbers = tile.threads.in_each_thread(unwrapped(op.operands)[0]) if is_named else None
        if ROLE_BARRIER in (numbers or ()) or _NAMES_ROLE_BARRIER.search(assembly(op) or ""):
            raise OpError(
                op, f"uses barrier {ROLE_BARRIER}, which a join in a warp role needs; use another"
            )


def _is_before(value: Value, join: Operation) -> bool:
    owner = owner_of(value)
    places = [owner, *ancestors(owner)][:-1]  # The outermost has no block.
    top = next((it for it in places if it.block == join.block), None)
    return top is None or (top != join and top.is_before_in_block(join))
