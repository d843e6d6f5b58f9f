"""Checks where a loop stands in its kernel. It must run once, and no worker may skip it."""

import itertools
from typing import Any

from ..dialect.loop import LOOP
from ..errors import OpError
from ..ir.bindings import Operation, unwrapped
from ..ir.traversal import ancestors
from . import control_flow
from .grid_uniform import GridUniform
from .uniformity import Group, Uniformity

_REPEATING = ("scf.for", "scf.while", "scf.parallel", "scf.forall", "affine.for", "affine.parallel")


def thread_conditions(
    loop: Operation, loops: list[Operation], kernel: Operation
) -> list[tuple[Any, bool]]:
    """Check a loop's placement, and return the `scf.if` conditions that select its threads.

    Each comes with the value that it must have. A condition is left out if it is the same in the
    whole grid and guards all of `loops`.
    """
    conditions = []
    uniformity = GridUniform(kernel)
    inner = loop
    for outer in itertools.takewhile(lambda op: op != kernel, ancestors(loop)):
        if outer.name == LOOP.name:
            raise OpError(
                loop, "is nested in another persistent loop", "use 'scf.for' inside a tile"
            )
        if outer.name != "scf.if":
            cause = "can run twice" if outer.name in _REPEATING else "may not run exactly once"
            raise OpError(
                loop,
                f"is inside '{outer.name}', so it {cause}",
                "move it to the kernel's top level",
            )
        arm = inner.block
        (condition,) = unwrapped(outer.operands)
        holds_all_loops = all(any(op.block == arm for op in enclosing(it, kernel)) for it in loops)
        if not (holds_all_loops and uniformity.holds_for(condition)):
            conditions.append((condition, arm == outer.regions[0].blocks[0]))
        inner = outer
    for other in loops:
        if "warps" in other.attributes and enclosing(other, kernel)[-1].block != inner.block:
            raise OpError(
                other,
                "is in another block than the first role",
                "put the roles side by side or under "
                "'scf.if', and lower them before --convert-scf-to-cf",
            )
    _check_branches(loop, inner, uniformity)
    return conditions


def enclosing(op: Operation, kernel: Operation) -> list[Operation]:
    """`op` and the ops around it, up to the kernel's top level."""
    return [op, *itertools.takewhile(lambda outer: outer != kernel, ancestors(op))]


def _check_branches(loop: Operation, top_level: Operation, uniformity: GridUniform) -> None:
    block = top_level.block
    if block in control_flow.blocks_before([block]):
        raise OpError(loop, "is in a cycle of branches, so it can run twice", "move it out")
    for branch in control_flow.deciding_branches([block]):
        if not all(map(uniformity.holds_for, unwrapped(branch.operands)[:1])):
            raise OpError(
                branch,
                "lets some threads skip the persistent loop, which all of them must enter",
                "move the condition into the body",
            )


def check_tile_count(
    count: Operation,
    first: Operation,
    kernel: Operation,
    loops: list[Operation],
    threads: Uniformity,
) -> None:
    if count != first:
        raise OpError(count, "is the kernel's second", "state the count once")
    start = enclosing(loops[0], kernel)[-1]
    if count.block == start.block:
        comes_first = count.is_before_in_block(start)
    else:
        comes_first = count.block == kernel.regions[0].blocks[0]
    if not comes_first:
        raise OpError(
            count, "must come before the loop, at the kernel's top level", "move it there"
        )
    if threads.differ_on(unwrapped(count.operands)[0], Group.CLUSTER):
        raise OpError(count, "has a count that differs between threads", "give all the same one")
