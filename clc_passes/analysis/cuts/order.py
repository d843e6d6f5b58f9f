"""Checks the order of a tile's side effects.

Every piece runs the code up to the join. So an op that must happen only once has to be deferred
until after the join.
"""

from collections.abc import Iterator

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import ancestors, captured, descendants, ops_of, users
from ..control_flow import blocks_after
from ..effects import Effect
from ..effects.accesses import address_and_masks, stored
from ..footprints import UNSEEN
from ..reductions.carried import Carried
from ..verdict import launch_reads, wait_in
from .reduction import CutLoop, Reduction
from .refusal import CannotCutError, name_of
from .tile import TileAnalysis

ONCE = Effect.WRITES | Effect.SIGNALS | Effect.FENCES
_SCRATCH = Effect.READS | Effect.WRITES | Effect.SHARED | Effect.BLOCK_SYNC | Effect.GROUP_SYNC
_ALLOWED_IN_LOOP = _SCRATCH | Effect.BY_THREAD | Effect.WARP_SYNC | Effect.GUARDED | Effect.OBSERVES
_ALLOWED_IN_LOOP |= Effect.ANYWHERE | Effect.IN_CLUSTER


def check_effects_are_known(tile: TileAnalysis) -> None:
    """Refuse ops that may depend on the real grid or on the order of blocks, which a plan
    changes."""
    ops = tile.code.with_called(descendants(tile.loop))
    for op in tile.code.having(UNSEEN | Effect.EXITS, ops):
        raise CannotCutError(op, "nothing is known of what this does, so it cannot run in pieces")
    if not tile.code.having(Effect.INVALIDATES):
        for op in tile.code.having(Effect.INITS, ops):
            raise CannotCutError(op, "each piece would set up this mbarrier again")
    for obstacle in (*launch_reads(tile.code), *filter(None, [wait_in(tile.dependence, ops)])):
        raise CannotCutError(obstacle.op, f"{obstacle.subject} {obstacle.cause}")


def happens_once(tile: TileAnalysis, op: Operation, loop: Operation) -> list[Operation]:
    """The parts of `op` that a tile which runs `loop` must not repeat, such as global writes."""
    found = tile.beside(op, loop, ONCE)
    effects = tile.code.effects
    return [it for it in found if Effect.WRITES not in effects[it] or tile.memory.writes_global(it)]


def check_guards(tile: TileAnalysis, place: Operation) -> None:
    """Check that all threads of every piece reach `place`, and that no later block has effects."""
    conditions = tile.conditions_of(place.block)
    if any(map(tile.threads.differ_on, conditions)) or tile.differs_in_cluster(conditions):
        raise CannotCutError(
            place,
            "only some threads or blocks get here, but all must get to the join",
            "guard the loads and stores with the condition instead",
        )
    if tile.follows_worker(conditions):
        raise CannotCutError(
            place, "whether a tile gets here depends on which worker runs it, or when"
        )
    top = tile.within(place)[-1]
    for block in blocks_after(top.block):
        for op in ops_of(block)[:-1]:
            if happens_once(tile, op, place):
                raise CannotCutError(
                    op, "this is in a block after the loop's", "merge the two blocks"
                )


def has_tail(tile: TileAnalysis, place: Operation) -> bool:
    """Whether a result or a side effect follows one of the branches that enclose `place`."""
    for branch in tile.within(place)[1:]:
        ops = ops_of(branch.block)
        following = ops[ops.index(branch) + 1 : -1]
        if len(branch.results) or any(happens_once(tile, it, place) for it in following):
            return True
    return len(tile.within(place)) > 1 and bool(len(tile.loop.results))


def deferred_ops(tile: TileAnalysis, reduction: Reduction) -> list[Operation]:
    """The ops ahead of the last loop that must be moved after the join, in order."""
    loops = [it.carried.loop for it in reduction.loops]
    first, footprints = loops[0], tile.footprints
    for op in tile.in_earlier_blocks(first):
        for write in happens_once(tile, op, first):
            raise CannotCutError(
                write, "each piece would repeat this write", "move it after the loop"
            )
    deferred: list[Operation] = []
    late: set[Value] = set()
    for op in [*tile.before(loops[-1]), loops[-1]]:
        if op in loops:
            loop = reduction.loops[loops.index(op)]
            _check_inputs(tile, reduction, loop, late, deferred)
            late.update(loop.carried.results[at] for at in loop.tracks)
        elif (
            happens_once(tile, op, first)
            or (late and not late.isdisjoint(captured(op)))
            or any(footprints.conflict(op, it) for it in deferred)
        ):
            deferred.append(op)
            late.update(unwrapped(op.results))
    for condition in tile.conditions_of(first.block):
        if condition in late:
            raise _needed_early(deferred[0])
    repeated = [
        it for it in (*tile.in_earlier_blocks(first), *tile.before(loops[-1])) if it not in deferred
    ]
    _check_repeated(tile, reduction, [it for it in repeated if it not in loops])
    _check_barriers(tile, loops[-1], deferred)
    return deferred


def _needed_early(op: Operation) -> CannotCutError:
    return CannotCutError(
        op,
        "each piece would repeat this write, and the loop may need it before the join",
    )


def _check_inputs(
    tile: TileAnalysis,
    reduction: Reduction,
    loop: CutLoop,
    late: set[Value],
    deferred: list[Operation],
) -> None:
    """Check that a loop needs no deferred op, no `late` value and nothing of the worker's."""
    carried = loop.carried
    passed = [
        at for at, track in loop.tracks.items() if reduction.tracks[track].first.loop is not loop
    ]
    starts = [it for at, it in enumerate(carried.starts) if at not in passed]
    inputs = [*carried.bounds, *starts, *(it for op in ops_of(carried.body) for it in captured(op))]
    for value in filter(late.__contains__, inputs):
        if any(it.tracks for it in reduction.loops[: reduction.loops.index(loop)]):
            raise CannotCutError(
                carried.loop,
                f"this loop needs {name_of(value, otherwise='an earlier result')} whole",
            )
        raise _needed_early(deferred[0])
    for op in deferred:
        if tile.footprints.conflict(op, carried.loop):
            raise _needed_early(op)
    if tile.follows_worker(it for it in inputs if not carried.is_inside(it)):
        raise CannotCutError(
            carried.loop, "this loop uses a value that depends on which worker runs it, or when"
        )
    for op in tile.footprints.parts(carried.loop):
        effects = tile.footprints.own_effects(op)
        is_used = Effect.OBSERVES in effects and any(map(users, unwrapped(op.results)))
        if effects & ~_ALLOWED_IN_LOOP or is_used:
            raise CannotCutError(
                op, "what this does in the loop depends on the order of the iterations"
            )
    _check_scratch(tile, carried.loop)


def local_writes(tile: TileAnalysis, op: Operation) -> set[object]:
    return set(filter(tile.memory.is_local, tile.footprints.touched(op, Effect.WRITES)))


def _check_scratch(tile: TileAnalysis, loop: Operation) -> None:
    """Check that no iteration sees what another one left in private or shared memory.

    That holds if each iteration writes the same addresses, and does so before it reads any of them.
    """
    footprints, read = tile.footprints, set[object]()
    if not (written := local_writes(tile, loop)):
        return
    carried = Carried(loop, footprints)
    for op in footprints.accesses(loop, Effect.READS | Effect.WRITES):
        effects = footprints.own_effects(op)
        if Effect.READS in effects:
            read |= footprints.objects(op, Effect.READS)
        if Effect.WRITES in effects and (own := written & footprints.objects(op, Effect.WRITES)):
            address, masks = address_and_masks(op)
            is_plain = stored(op) is not None and op.block == carried.body
            is_fresh = len(op.results) and not effects & Effect.READS
            if not is_fresh and (
                own & read or not is_plain or not all(map(carried.is_fixed, address + masks))
            ):
                raise CannotCutError(
                    op, "this keeps a value in memory between iterations", "keep it in a variable"
                )
    for op in later_ops(loop, tile.code.kernel):
        if written & footprints.touched(op, Effect.READS):
            raise CannotCutError(
                op, "this may read what the loop's last iteration left in local memory"
            )


def later_ops(loop: Operation, outer: Operation) -> Iterator[Operation]:
    """The ops inside `outer` that may run after the loop."""
    for place in (loop, *ancestors(loop)):
        if place == outer:
            return
        ops = ops_of(place.block)
        yield from ops[ops.index(place) + 1 :]
        yield from (it for block in blocks_after(place.block) for it in ops_of(block))


def _check_repeated(tile: TileAnalysis, reduction: Reduction, repeated: list[Operation]) -> None:
    """Check that the ops which every piece repeats give the same results in each piece."""
    footprints, loops = tile.footprints, [it.carried.loop for it in reduction.loops]
    written = {
        it
        for loop in loops
        for op in footprints.global_writes(loop)
        for it in footprints.objects(op, Effect.WRITES)
    }
    for op in repeated if written else ():
        for read in tile.beside(op, loops[0], Effect.READS):
            if footprints.may_overlap(written, footprints.objects(read, Effect.READS)):
                raise CannotCutError(
                    read, "a later piece would load this after the loop has changed it"
                )
    kept = {it for op in repeated for it in local_writes(tile, op)}
    for op in later_ops(tile.loop, tile.code.kernel) if kept else ():
        if kept & footprints.touched(op, Effect.READS):
            raise CannotCutError(op, "this reads local memory that each piece would write again")


def _check_barriers(tile: TileAnalysis, last_loop: Operation, deferred: list[Operation]) -> None:
    """Check that two accesses which a barrier orders are still ordered once ops are deferred."""
    footprints, early = tile.footprints, [*tile.before(last_loop), last_loop]
    staying = [it for it in early if it not in deferred]
    for op in deferred:
        is_barrier = footprints.effects(op) & Effect.SYNCS & ~Effect.WARP_SYNC
        if is_barrier and any(local_writes(tile, it) for it in staying):
            raise CannotCutError(
                op,
                "this must wait for the join, but it holds a barrier that must stay here",
                "move the barrier out of it",
            )
        following = early[early.index(op) + 1 :]
        barriers = (it for it in following if footprints.effects(it) & Effect.SYNCS)
        if (barrier := next((it for it in barriers if it in staying), None)) is None:
            continue
        beyond = [it for it in following[following.index(barrier) :] if it not in staying]
        if any(footprints.conflict(op, it) for it in (*beyond, *later_ops(last_loop, tile.loop))):
            raise CannotCutError(
                op,
                "this must wait for the join, but a barrier orders it before a later access",
                "move both, and the barrier, after the loop",
            )
