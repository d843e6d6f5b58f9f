"""A kernel with its loops, checked as a whole: what the lowerings start from."""

import itertools
from dataclasses import dataclass, fields
from typing import Any

from ..dialect.kernel import LAUNCH
from ..dialect.loop import LOOP, TILE_COUNT
from ..errors import OpError
from ..ir.bindings import Operation
from ..ir.symbols import Callees
from ..ir.traversal import attribute, descendants
from .barriers import check_barriers
from .body_rules import check_no_exit, check_no_signal, is_request
from .grid_ids import check_grid_ids
from .placement import check_tile_count
from .roles import Role, find_roles


@dataclass(frozen=True)
class Schedule:
    """The loop attributes that hold for the whole kernel. Any one role may state them."""

    strategy: str | None = None
    swizzle: int | None = None
    claim: str | None = None
    stages: int | None = None
    max_workers: int | None = None
    max_batch: int | None = None
    dependent_launch: bool = False
    even_tiles: bool = False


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
    if LAUNCH in kernel.attributes:
        raise OpError(kernel, f"has a loop and '{LAUNCH}', which its lowering writes; remove that")
    roles = find_roles(kernel, loops, warp_size)
    inside = [op for loop in loops for op in descendants(loop)]
    in_loops = set(inside)
    outside = [op for op in ops if op not in in_loops]
    called = callees.ops_reached_from(ops)
    check_grid_ids(outside, inside, called)
    before = ops[: ops.index(loops[-1])]
    check_no_exit(before + inside + callees.ops_reached_from(before + inside))
    check_no_signal(inside + callees.ops_reached_from(inside))
    check_barriers(kernel, ops, roles, callees, warp_size)
    for op in ops + called:
        if is_request(op):
            raise OpError(
                op, "would take tiles from the kernel's persistent loop; use one or the other"
            )
    for count in counts:
        check_tile_count(count, counts[0], kernel, loops)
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
    if "even_tiles" in stated and "max_batch" in stated:
        raise OpError(
            next(loop for loop in loops if "max_batch" in loop.attributes),
            "has 'max_batch', but 'even_tiles' claims long runs in place of batches; "
            "remove one of them",
        )
    return Schedule(**stated)
