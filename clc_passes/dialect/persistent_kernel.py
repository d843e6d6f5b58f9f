"""A kernel with its loops: the rules that no single op can check, and what lowerings need."""

import itertools
import math
from dataclasses import dataclass, fields
from typing import Any

from ..bindings import Operation, ancestors, attribute, children, descendants, plain
from ..errors import OpError
from . import control_flow, threads
from .grid_ids import Callees, assembly, check_grid_ids
from .kernel import block_size
from .loop import LOOP, TILE_COUNT, YIELD

REQUESTS = ("clc.try_cancel", "nvvm.clusterlaunchcontrol.try.cancel")
_REPEATING = ("scf.for", "scf.while", "scf.parallel", "scf.forall", "affine.for", "affine.parallel")


@dataclass(frozen=True)
class Schedule:
    """The loop attributes that hold for the whole kernel. Any one role may state them."""

    strategy: str | None = None
    swizzle: int | None = None
    claim: str | None = None
    stages: int | None = None
    max_workers: int | None = None
    dependent_launch: bool = False


@dataclass(frozen=True)
class Role:
    """One loop and the warps that run it."""

    loop: Operation
    warps: range | None
    """None for the whole block."""
    is_issuer: bool
    needs_guard: bool
    """Whether warps of other roles reach the loop too."""

    @property
    def has_empty_body(self) -> bool:
        return all(op.name == YIELD.name for op in children(self.loop))


@dataclass(frozen=True)
class PersistentKernel:
    op: Operation
    roles: tuple[Role, ...]
    schedule: Schedule
    tile_count: Operation | None
    outside: list[Operation]
    """The ops outside the loops."""
    called: list[Operation]
    """The ops of the functions that the kernel calls."""

    @property
    def issuer(self) -> Role:
        return next(role for role in self.roles if role.is_issuer)

    @property
    def has_warp_roles(self) -> bool:
        return self.roles[0].warps is not None


def analyze(kernel: Operation, callees: Callees, warp_size: int) -> PersistentKernel | None:
    """Check a kernel whose ops are each valid. None if it has no loop."""
    ops = descendants(kernel)
    loops = [op for op in ops if op.name == LOOP.name]
    counts = [op for op in ops if op.name == TILE_COUNT.name]
    if not loops:
        if counts:
            raise OpError(counts[0], "has no 'clc.persistent_loop' to limit; add one, or remove it")
        return None
    roles = _roles(kernel, loops, warp_size)
    inside = [op for loop in loops for op in descendants(loop)]
    in_loops = set(inside)
    outside = [op for op in ops if op not in in_loops]
    called = callees.ops_reached_from(ops)
    check_grid_ids(outside, inside, called)
    before = ops[: ops.index(loops[-1])]
    _check_no_exit(before + inside + callees.ops_reached_from(before + inside))
    _check_no_signal(inside + callees.ops_reached_from(inside))
    _check_barriers(roles)
    for op in ops + called:
        if op.name in REQUESTS:
            raise OpError(
                op, "would take tiles from the kernel's persistent loop; use one or the other"
            )
    for count in counts:
        _check_tile_count(count, counts[0], kernel, loops)
    count = counts[0] if counts else None
    return PersistentKernel(kernel, roles, _schedule(loops), count, outside, called)


def _schedule(loops: list[Operation]) -> Schedule:
    stated: dict[str, Any] = {}
    for loop, field in itertools.product(loops, fields(Schedule)):
        if (found := attribute(loop, field.name)) is not None:
            value = getattr(found, "value", True)
            if stated.setdefault(field.name, value) != value:
                raise OpError(
                    loop,
                    f"has {field.name} = {value}, but another role has {stated[field.name]}; "
                    "roles share one scheduler, so state it once",
                )
    return Schedule(**stated)


def _roles(kernel: Operation, loops: list[Operation], warp_size: int) -> tuple[Role, ...]:
    conditions = [_thread_conditions(loop, loops, kernel) for loop in loops]
    warps = [_warps(loop, len(loops)) for loop in loops]
    issuers = [loop for loop in loops if "issuer" in loop.attributes]
    if len(issuers) > 1:
        raise OpError(issuers[1], "is a second 'issuer'; only one role may claim tiles")
    if warps[0] is None:
        if conditions[0]:
            raise OpError(
                loops[0],
                "is under a condition that may differ between threads or workers; move the "
                "condition into the body, or declare a warp role with 'warps'",
            )
        return (Role(loops[0], None, is_issuer=True, needs_guard=False),)
    declared = [it for it in warps if it is not None]
    lowest = min(range(len(loops)), key=lambda index: declared[index].start)
    issuer = issuers[0] if issuers else loops[lowest]
    roles, taken = [], set[int]()
    for loop, own, guards in zip(loops, declared, conditions, strict=True):
        if shared := taken.intersection(own):
            raise OpError(loop, f"shares warp {min(shared)} with another role; give it to one")
        taken.update(own)
        needs_guard = _check_role_is_reached(kernel, loop, own, guards, warp_size)
        roles.append(Role(loop, own, loop == issuer, needs_guard))
    return tuple(roles)


def _warps(loop: Operation, loop_count: int) -> range | None:
    if (found := attribute(loop, "warps")) is not None:
        first, count = found
        return range(first, first + count)
    if loop_count > 1:
        raise OpError(
            loop,
            f"is one of {loop_count} loops in its kernel, but tiles are handed out once; merge "
            "the loops, or make each a warp role with 'warps'",
        )
    return None


def _thread_conditions(
    loop: Operation, loops: list[Operation], kernel: Operation
) -> list[tuple[Any, bool]]:
    """The conditions around `loop`, and the truth each must have, less the harmless ones."""
    conditions = []
    inner = loop
    for outer in itertools.takewhile(lambda op: op != kernel, ancestors(loop)):
        if outer.name == LOOP.name:
            raise OpError(loop, "is nested in another persistent loop; use 'scf.for' inside a tile")
        if outer.name != "scf.if":
            cause = "can run twice" if outer.name in _REPEATING else "may not run exactly once"
            raise OpError(
                loop, f"is inside '{outer.name}', so it {cause}; move it to the kernel's top level"
            )
        arm = inner.block
        (condition,) = plain(outer.operands)
        holds_all = all(any(op.block == arm for op in _enclosing(it, kernel)) for it in loops)
        if not (holds_all and threads.is_grid_uniform(condition, kernel)):
            conditions.append((condition, arm == outer.regions[0].blocks[0]))
        inner = outer
    _check_branches(loop, inner, kernel)
    if inner.block != _enclosing(loops[0], kernel)[-1].block:
        raise OpError(loop, "is in another block than the first role; put the roles side by side")
    return conditions


def _enclosing(op: Operation, kernel: Operation) -> list[Operation]:
    """`op` and the ops around it, up to the kernel's top level."""
    return [op, *itertools.takewhile(lambda outer: outer != kernel, ancestors(op))]


def _check_branches(loop: Operation, top_level: Operation, kernel: Operation) -> None:
    block = top_level.block
    if block in control_flow.blocks_before([block]):
        raise OpError(loop, "is in a cycle of branches, so it can run twice; move it out")
    for branch in control_flow.deciding_branches([block]):
        if not all(threads.is_grid_uniform(it, kernel) for it in plain(branch.operands)[:1]):
            raise OpError(
                branch,
                "lets some threads skip the persistent loop, which all of them must enter; "
                "move the condition into the body",
            )


def _check_role_is_reached(
    kernel: Operation,
    loop: Operation,
    warps: range,
    conditions: list[tuple[Any, bool]],
    warp_size: int,
) -> bool:
    """Check that all of a role's threads reach its loop. Returns whether others do too."""
    block = block_size(kernel)
    if block is None:
        raise OpError(loop, "is a warp role, so its kernel needs a 'known_block_size'; add one")
    own = range(warps.start * warp_size, warps.stop * warp_size)
    if own.stop > math.prod(block):
        raise OpError(
            loop,
            f"needs threads up to {own.stop}, but the block has {math.prod(block)}; "
            "change 'warps' or the block size",
        )
    evaluator = threads.ThreadEvaluator(block, warp_size)
    reaching = set(range(math.prod(block)))
    for condition, wanted in conditions:
        lanes = evaluator.evaluate(condition)
        if lanes is None:
            raise OpError(
                loop,
                "is a warp role under a condition that is not plain arithmetic on the thread "
                "index; drop the condition, since 'warps' already selects the threads",
            )
        reaching = {thread for thread in reaching if bool(lanes[thread]) == wanted}
    if missing := set(own) - reaching:
        raise OpError(
            loop,
            f"is declared for warp {min(missing) // warp_size}, but the condition around it keeps "
            f"thread {min(missing)} out; make 'warps' and the condition agree",
        )
    return len(reaching) > len(own)


def _check_no_exit(ops: list[Operation]) -> None:
    for op in ops:
        words = (assembly(op) or "").replace(";", " ").split()
        if op.name == "nvvm.exit" or "exit" in words or "s_endpgm" in words:
            raise OpError(
                op,
                "ends the thread before its persistent loop is done, which loses tiles; "
                "end the tile with 'clc.yield' instead",
            )


def _check_no_signal(body: list[Operation]) -> None:
    for op in body:
        if op.name == "nvvm.griddepcontrol" and "launch_dependents" in str(op.attributes["kind"]):
            raise OpError(
                op,
                "would signal on the worker's first tile; remove it, and give the loop the "
                "'dependent_launch' attribute",
            )


def is_block_barrier(op: Operation) -> bool:
    if op.name == "nvvm.barrier":
        return len(op.operands) == 0 or len(op.results) > 0
    return op.name in ("gpu.barrier", "gpu.all_reduce", "nvvm.barrier0", "rocdl.barrier")


def _check_barriers(roles: tuple[Role, ...]) -> None:
    """Refuse block barriers that some threads would miss, and meet the scheduler's instead."""
    barriers = [list(filter(is_block_barrier, descendants(role.loop))) for role in roles]
    for role, own in zip(roles, barriers, strict=True):
        if own and not all(barriers):
            raise OpError(
                own[0],
                "waits for the whole block, but another role never arrives; use 'nvvm.barrier' "
                "with an id and this role's thread count",
            )
        blocks = [_enclosing(barrier, role.loop)[-1].block for barrier in own]
        for branch in control_flow.deciding_branches(blocks):
            if any(map(threads.depends_on_thread, plain(branch.operands)[:1])):
                raise OpError(
                    branch,
                    "lets some threads end the tile before a barrier that the others wait at; "
                    "guard the work with the condition, and let every thread reach the barrier",
                )


def _check_tile_count(
    count: Operation, first: Operation, kernel: Operation, loops: list[Operation]
) -> None:
    if count != first:
        raise OpError(count, "is the kernel's second; state the count once")
    start = _enclosing(loops[0], kernel)[-1]
    if count.block == start.block:
        comes_first = count.is_before_in_block(start)
    else:
        comes_first = count.block == kernel.regions[0].blocks[0]
    if not comes_first:
        raise OpError(count, "must come before the loop, at the kernel's top level; move it there")
    if threads.depends_on_thread(plain(count.operands)[0], or_block=True):
        raise OpError(count, "has a count that differs between threads; give all the same one")
