"""Which warps run which loop."""

import math
from dataclasses import dataclass
from typing import Any

from ..dialect.kernel import block_size
from ..dialect.loop import has_empty_body, options_of
from ..errors import OpError, Phrase
from ..ir.bindings import Operation
from .placement import thread_conditions
from .thread_values import ThreadEvaluator


@dataclass(frozen=True)
class Role:
    """One loop and the warps that run it."""

    loop: Operation
    warps: range | None
    """None if the whole block runs the loop."""
    is_issuer: bool
    needs_guard: bool
    """Whether warps of other roles reach the loop too."""

    @property
    def has_empty_body(self) -> bool:
        return has_empty_body(self.loop)


def find_roles(kernel: Operation, loops: list[Operation], warp_size: int) -> tuple[Role, ...]:
    conditions = [thread_conditions(loop, loops, kernel) for loop in loops]
    warps = [_warps(loop, len(loops)) for loop in loops]
    issuers = [loop for loop in loops if options_of(loop).issuer]
    if len(issuers) > 1:
        raise OpError(issuers[1], "is a second 'issuer'", "only one role may claim tiles")
    if warps[0] is None:
        if conditions[0]:
            raise OpError(
                loops[0],
                "is under a condition that may differ between threads or workers",
                "move the condition into the body, or declare a warp role with 'warps'",
            )
        return (Role(loops[0], None, is_issuer=True, needs_guard=False),)
    declared = [it for it in warps if it is not None]
    lowest = min(range(len(loops)), key=lambda index: declared[index].start)
    issuer = issuers[0] if issuers else loops[lowest]
    roles, taken = [], set[int]()
    for loop, own, guards in zip(loops, declared, conditions, strict=True):
        if shared := taken.intersection(own):
            raise OpError(loop, f"shares warp {min(shared)} with another role", "give it to one")
        taken.update(own)
        needs_guard = _check_role_is_reached(kernel, loop, own, guards, warp_size)
        roles.append(Role(loop, own, loop == issuer, needs_guard))
    return tuple(roles)


def _warps(loop: Operation, loop_count: int) -> range | None:
    if (found := options_of(loop).warps) is not None:
        first, count = found
        return range(first, first + count)
    if loop_count > 1:
        raise OpError(
            loop,
            f"is one of {loop_count} loops in its kernel, but tiles are handed out once",
            "merge the loops, or make each a warp role with 'warps'",
        )
    return None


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
        raise OpError(
            loop,
            f"is a warp role, so its kernel {Phrase.NEEDS_BLOCK_SIZE}",
            Phrase.STATE_BLOCK_SIZE,
        )
    own = range(warps.start * warp_size, warps.stop * warp_size)
    if own.stop > math.prod(block):
        raise OpError(
            loop,
            f"needs threads up to {own.stop}, but the block has {math.prod(block)}",
            "change 'warps' or the block size",
        )
    evaluator = ThreadEvaluator(block, warp_size)
    reaching = set(range(math.prod(block)))
    for condition, wanted in conditions:
        lanes = evaluator.evaluate(condition)
        if lanes is None:
            raise OpError(
                loop,
                "is a warp role under a condition that is not plain arithmetic on the thread index",
                "drop the condition, since 'warps' already selects the threads",
            )
        reaching = {thread for thread in reaching if bool(lanes[thread]) == wanted}
    if missing := set(own) - reaching:
        raise OpError(
            loop,
            f"is declared for warp {min(missing) // warp_size}, but the condition around it keeps "
            f"thread {min(missing)} out",
            "make 'warps' and the condition agree",
        )
    return len(reaching) > len(own)
