"""Finds each role's split and join, and checks their placement. `cuts/` proves them correct."""

import re
from dataclasses import dataclass

from ..dialect.loop import options_of
from ..dialect.plan_ops import JOIN_PIECES, PIECE_ID, SPLIT_RANGE
from ..errors import OpError
from ..hardware.limits import ROLE_BARRIER
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.symbols import assembly
from ..ir.traversal import constant, defining_op, descendants, ops_of
from .code import KernelCode
from .dependence import Dependence
from .effects import OP_TABLE, Effect
from .named_barriers import free_barrier
from .uniformity import Uniformity

_NAMES_ROLE_BARRIER = re.compile(rf"\bbar(rier)?\.[\w.]+\s+(\S+,\s*)??{ROLE_BARRIER}\b")


@dataclass(frozen=True)
class SplitAndJoin:
    """One role's `clc.split_range` and `clc.join_pieces`."""

    split: Operation | None
    join: Operation | None


def ops_after_join(join: Operation) -> list[Operation]:
    """The ops that follow a join in its block, without the terminator."""
    ops = ops_of(join.block)
    return ops[ops.index(join) + 1 : -1]


def uncast(value: Value) -> Value:
    """The integer that `value` was extended or truncated from, or else `value`."""
    while (op := defining_op(value)) and (OP_TABLE.operator(op) or "").startswith("resize"):
        value = unwrapped(op.operands)[0]
    return value


def find_splits_and_joins(
    dependence: Dependence, threads: Uniformity, loops: list[Operation]
) -> list[SplitAndJoin]:
    found = [SplitAndJoin(_only(it, SPLIT_RANGE.name), _only(it, JOIN_PIECES.name)) for it in loops]
    joins = [it.join for it in found if it.join is not None]
    if not any(it.split for it in found):
        for op in dependence.code.own:
            if verb := {JOIN_PIECES.name: "join", PIECE_ID.name: "number"}.get(op.name):
                raise OpError(
                    op, f"has no 'clc.split_range' whose pieces it could {verb}", "add one"
                )
    if len(joins) > 1:
        raise OpError(joins[1], "is the kernel's second", "join all of the values in one role")
    for loop, pieces in zip(loops, found, strict=True):
        if pieces.split:
            _check_split(dependence, pieces.split, pieces.join)
        if pieces.join:
            _check_join(dependence, pieces.join)
        if pieces.join and options_of(loop).warps:
            _check_barrier_is_free(dependence.code, threads)
    return found


def _only(loop: Operation, name: str) -> Operation | None:
    """The loop's one op of this name, if it has one."""
    found = [op for op in descendants(loop) if op.name == name]
    if len(found) > 1:
        raise OpError(found[1], "is the second in a tile", "a tile has one range, so merge them")
    return found[0] if found else None


def _check_split(dependence: Dependence, split: Operation, join: Operation | None) -> None:
    if dependence.flow.repeats(split.block):
        raise OpError(split, "is in a loop, but a tile has one range", "split the outer loop's")
    if join is not None and any(split in (it, *descendants(it)) for it in ops_after_join(join)):
        raise OpError(split, "comes after the join of its pieces", "move it before that")
    step = constant(uncast(unwrapped(split.operands)[2]))
    if step is not None and step < 1:
        raise OpError(split, f"has step {step}", "give it a positive one, and count upwards")


def _check_join(dependence: Dependence, join: Operation) -> None:
    code = dependence.code
    if dependence.flow.repeats(join.block):
        raise OpError(
            join, "is in a loop, but every piece must get to it once", "move it after that"
        )
    for op in descendants(join):
        if (
            code.effects[op] & ~Effect.GROUP_SYNC
            or op.name == SPLIT_RANGE.name
            or "print" in op.name
            or any(code.effects[it] for it in code.with_called([op])[1:])
        ):
            raise OpError(
                op,
                "is in a join's `combine`, which runs any number of times",
                "compute only from its arguments there",
            )


def _check_barrier_is_free(code: KernelCode, threads: Uniformity) -> None:
    if free_barrier(code):
        return
    for op in code.having(Effect.GROUP_SYNC | Effect.GROUP_ARRIVE | Effect.BLOCK_SYNC):
        is_named = op.name.startswith("nvvm.barrier") and len(op.operands)
        numbers = threads.in_each_thread(unwrapped(op.operands)[0]) if is_named else None
        if ROLE_BARRIER in (numbers or ()) or _NAMES_ROLE_BARRIER.search(assembly(op) or ""):
            raise OpError(
                op,
                f"uses barrier {ROLE_BARRIER}, which a join in a warp role needs",
                "use another",
            )
