"""Proves that one block may run an ordinary kernel several times in a row, or says why not.

Every op must have known effects, and no effect may rely on the block's start or end. The proof does
not change the IR, and serves every front end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..dialect.kernel import states_cluster
from ..errors import OpError, Phrase
from ..ir.bindings import EMITTED_DIALECTS, Operation, unwrapped
from ..ir.locations import place_of
from ..ir.symbols import assembly, referenced_symbol
from ..ir.traversal import constant, own_name, terminator
from .code import KernelCode
from .dependence import Dependence
from .effects import CALLS, OP_TABLE, Effect, Trait
from .effects.instructions import launch_register
from .grid_ids import grid_id
from .mbarriers import SetUp, renewable_set_up, unawaited_copy, wait_across_tiles
from .named_barriers import counted_operands
from .tensor_memory import allocated_columns
from .uniformity import WARPGROUP_THREADS, Group, Uniformity
from .waits import find_wait

_MOVE_OUTSIDE = f"{Phrase.WRITE_LOOP}, with this outside it"
_MOVE_AFTER = f"{Phrase.WRITE_LOOP}, with this after it"
_ONCE = "must run once in a block's life, not once for each tile"
_ALL_ARRIVE = "guard the work with the condition, and let every thread get here"
_IN_FLIGHT = Effect.COPIES_IN | Effect.BULK_IN | Effect.BULK_OUT


class Obstacle(NamedTuple):
    """An op that stands in the way of a loop, with the cause and the fix for an error message."""

    op: Operation
    cause: str
    """The rest of a sentence whose subject is the op."""
    fix: str

    @property
    def subject(self) -> str:
        if assembly(self.op) is not None:
            return "the assembly"
        is_call = own_name(self.op) in CALLS
        return f"'{(is_call and referenced_symbol(self.op)) or own_name(self.op)}'"

    @property
    def reason(self) -> str:
        """The obstacle in one line, with its file and line number."""
        place = place_of(self.op.location)
        return f"{'{}:{}: '.format(*place) if place else ''}{self.subject} {self.cause}"

    def error(self) -> OpError:
        return OpError(self.op, self.cause, self.fix)


@dataclass(frozen=True)
class Verdict:
    obstacle: Obstacle | None = None
    """Why the kernel cannot be repeated in a block, under any strategy."""
    wait: Obstacle | None = None
    """An op that may wait for another tile. The tiles must then start in the grid's order."""
    doubt: Obstacle | None = None
    """A call of unknown code in a loop that the author wrote. Naming a strategy overrides it."""
    renewed: tuple[SetUp, ...] = ()
    """The mbarriers that each tile initializes, and that the loop must invalidate after it."""

    @property
    def against_auto(self) -> Obstacle | None:
        """Why `auto` keeps the kernel a plain grid, if it does."""
        return self.obstacle or self.wait or self.doubt


def judge(code: KernelCode, warp_size: int) -> Verdict:
    """Decide whether a kernel with no loop may get one. `SharedMemoryUse` decides its barriers."""
    dependence = Dependence(code)
    ops = code.own + code.called
    threads = Uniformity(dependence, warp_size)
    searches = _tied_to_block(code, threads), _unfinished(dependence), _divergent(code, threads)
    for search in (_unknown(code), *searches):
        if obstacle := next(search, None):
            return Verdict(obstacle)
    return Verdict(wait=wait_in(dependence, ops))


def renewing(dependence: Dependence, inits: list[Operation], tile: list[Operation]) -> Verdict:
    """Decide whether the loop can invalidate the mbarriers that `inits` set up in each tile."""
    set_ups = [renewable_set_up(dependence, op) for op in inits]
    for op, set_up in zip(inits, set_ups, strict=True):
        if set_up is None:
            return Verdict(Obstacle(op, _ONCE, "move it before the loop"))
    if inits and (wait := wait_across_tiles(dependence, tile)):
        cause = "waits for a phase from beyond one tile, but each tile sets up its mbarriers anew"
        return Verdict(Obstacle(wait, cause, "move their set-up before the loop"))
    if inits and (copy := unawaited_copy(dependence, tile)):
        cause = "may still signal its mbarrier when the next tile sets that up again"
        return Verdict(Obstacle(copy, cause, "wait for it on every path"))
    return Verdict(renewed=tuple(filter(None, set_ups)))


def wait_in(dependence: Dependence, tile: list[Operation]) -> Obstacle | None:
    if (op := find_wait(dependence, tile)) is None:
        return None
    return Obstacle(op, "may wait for another tile to write global memory", "")


def once_in_block(code: KernelCode, tile: list[Operation]) -> Iterator[Obstacle]:
    """The ops of a tile that are illegal when the block runs them again."""
    present = Effect.NONE
    for op in tile:
        present |= code.effects[op]
    illegal = Effect.SETS_REGISTERS
    if Effect.INVALIDATES not in present:
        illegal |= Effect.INITS
    if Effect.FREES not in present or Effect.RELINQUISHES in present:
        illegal |= Effect.ALLOCATES
    for op in code.having(illegal, tile):
        yield Obstacle(op, _ONCE, "move it before the loop")
    if Effect.ALLOCATES not in illegal:
        yield from _growing_allocations(code.having(Effect.ALLOCATES, tile))


def _growing_allocations(allocations: list[Operation]) -> Iterator[Obstacle]:
    """Find allocations of tensor memory that are larger than an earlier one.

    A block's allocations must not grow, and in a loop each of them follows all of the others.
    """
    counts = [(op, count) for op in allocations for count in allocated_columns(op) if count]
    least = min((count for _, count in counts), default=0)
    for op, count in counts:
        if count > least:
            cause = (
                f"would allocate {count} columns of tensor memory after the last tile's {least}, "
                "but a block's allocations must not grow"
            )
            yield Obstacle(op, cause, "give them one size, or allocate before the loop")


def unseen_calls(code: KernelCode, among: list[Operation] | None = None) -> Iterator[Obstacle]:
    for op in code.having(Effect.EXTERNAL, among):
        cause = "calls code that cannot be seen, and that may read the block's index or wait"
        yield Obstacle(op, cause, "put its code in the kernel")


def launch_reads(code: KernelCode) -> Iterator[Obstacle]:
    """The reads of the block's index or the grid's size that the lowering cannot rewrite."""
    fix = Phrase.PASS_INDEX
    for op in code.called:
        if grid_id(op):
            yield Obstacle(
                op,
                f"is in a function that a persistent kernel calls, where it {Phrase.SEES_LAUNCH}",
                fix,
            )
    for op in code.having(Effect.SEES_LAUNCH):
        name = launch_register(assembly(op) or "")
        read = f"reads '{name}', which " if name else ""
        yield Obstacle(op, f"{read}{Phrase.SEES_LAUNCH}", fix)


def _unknown(code: KernelCode) -> Iterator[Obstacle]:
    yield from launch_reads(code)
    yield from unseen_calls(code)
    for op in code.having(Effect.UNKNOWN):
        is_foreign = op.name == own_name(op) and op.name.partition(".")[0] not in EMITTED_DIALECTS
        fix = f"{Phrase.DESCRIBE_OP}, or {Phrase.WRITE_LOOP}" if is_foreign else Phrase.WRITE_LOOP
        yield Obstacle(op, "is not known to be safe to repeat in a block", fix)


def _tied_to_block(code: KernelCode, threads: Uniformity) -> Iterator[Obstacle]:
    """The ops that rely on the block running only one tile."""
    once = Effect.SETS_REGISTERS | Effect.ALLOCATES | Effect.RELINQUISHES
    for effects, cause, fix in (
        (Effect.EXITS, "ends the worker, which loses tiles", "return instead"),
        (Effect.SIGNALS, "would signal dependents on the worker's first tile", _MOVE_AFTER),
        (Effect.REQUESTS, "would take tiles from the loop", "remove it"),
        (Effect.GROUP_ARRIVE, "may leave a barrier half full for the next tile", "wait instead"),
        (Effect.SPLITS_BARRIER, "may meet the barrier between tiles", "give it an id above 0"),
        (once, _ONCE, _MOVE_OUTSIDE),
    ):
        for op in code.having(effects):
            if effects != Effect.SPLITS_BARRIER or not _avoids_barrier_0(op, threads):
                yield Obstacle(op, cause, fix)
    for end in map(terminator, code.kernel.regions[0].blocks):
        if end.name.endswith(".return") and len(end.operands):
            yield Obstacle(end, "returns a value, which a tile cannot", "store it instead")
    if not states_cluster(code.kernel):
        for op in code.having(Effect.IN_CLUSTER):
            cause = "uses a cluster whose shape the kernel does not state"
            yield Obstacle(op, cause, Phrase.STATE_CLUSTER)


def _avoids_barrier_0(op: Operation, threads: Uniformity) -> bool:
    """Whether a barrier's id, which is not a constant, is above 0 in every thread."""
    number, _ = counted_operands(op)
    ids = None if number is None or isinstance(number, int) else threads.in_each_thread(number)
    return ids is not None and min(ids) > 0


def _unfinished(dependence: Dependence) -> Iterator[Obstacle]:
    """The ops that start something which the tile may not finish, such as a cluster arrive."""
    code = dependence.code
    order = {op: index for index, op in enumerate(code.effects)}
    for begins, ends, cause, fix in (
        (Effect.INITS, Effect.INVALIDATES, _ONCE, "invalidate it wherever it is made"),
        (Effect.CLUSTER_ARRIVE, Effect.CLUSTER_WAIT, "has no wait in its tile", "add one"),
    ):
        unmatched = code.having(ends)
        if begins == Effect.INITS and not unmatched:
            obstacle = renewing(dependence, code.having(begins), list(order)).obstacle
            if obstacle is None or obstacle.cause != _ONCE:
                yield from filter(None, [obstacle])
                continue
        for op in code.having(begins):
            later = (it for it in unmatched if order[it] >= order[op])
            if (end := next((it for it in later if _finishes(dependence, op, it)), None)) is None:
                yield Obstacle(op, cause, fix)
            else:
                unmatched.remove(end)
    if OP_TABLE.has(code.kernel, Trait.OF_PROGRAM):
        for op in filter(assembly, code.having(_IN_FLIGHT)):
            cause = "starts a copy that may outlast the tile"
            yield Obstacle(op, cause, Phrase.WRITE_LOOP)


def _finishes(dependence: Dependence, begin: Operation, end: Operation) -> bool:
    effects = dependence.code.effects
    if Effect.GUARDED in effects[end] or dependence.guards(begin.block) != dependence.guards(
        end.block
    ):
        return False
    if Effect.INITS not in effects[begin]:
        return True
    # Assembly may add an offset to its operand, and an inval's second operand is a predicate.
    if assembly(begin) or assembly(end) or len(end.operands) != 1:
        return False
    first, second = (dependence.value_key(unwrapped(op.operands)[0]) for op in (begin, end))
    return first == second


def _divergent(code: KernelCode, threads: Uniformity) -> Iterator[Obstacle]:
    """The barriers that some threads may skip.

    In an ordinary kernel a barrier does not wait for threads that have returned. In a loop those
    threads stay alive, so it would.
    """
    for op in code.having(Effect.SYNCS):
        effects = code.effects[op]
        group = _group_of(op, effects, threads)
        if Effect.GUARDED in effects or not threads.all_run(op.block, group):
            name = group.name.lower()
            cause = f"waits for its whole {name}, but some threads may return or pass it by"
            yield Obstacle(op, cause, _ALL_ARRIVE)


def _group_of(op: Operation, effects: Effect, threads: Uniformity) -> Group:
    if effects & (Effect.CLUSTER_ARRIVE | Effect.CLUSTER_WAIT):
        return Group.CLUSTER
    if not effects & (Effect.BLOCK_SYNC | Effect.GROUP_SYNC):
        return Group.WARP
    if Effect.BLOCK_SYNC in effects:
        return Group.BLOCK
    number, count = counted_operands(op)
    if count is None:
        text = assembly(op) or op.name
        is_product = "wgmma" in text and "bar" not in text
        return Group.WARPGROUP if is_product else Group.BLOCK
    is_one_id = isinstance(number, int) or threads.agree_on([number], Group.WARPGROUP)
    is_warpgroup = (count if isinstance(count, int) else constant(count)) == WARPGROUP_THREADS
    return Group.WARPGROUP if is_warpgroup and is_one_id else Group.BLOCK
