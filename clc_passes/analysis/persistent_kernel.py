"""`PersistentKernel`: a kernel whose loops have been checked. The lowerings start from it."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from ..contract.options import ATTRIBUTE_KEYWORDS, LONGEST_FIRST, OPTIONS, LoopOptions
from ..dialect import plan_ops
from ..dialect.kernel import LAUNCH
from ..dialect.loop import LOOP, TILE_COUNT, options_of
from ..errors import OpError
from ..ir.bindings import Operation
from ..ir.symbols import Callees
from ..ir.traversal import descendants
from .barriers import check_barriers
from .body_rules import check_grid_ids, check_no_exit, check_no_request, check_no_signal
from .code import KernelCode
from .dependence import Dependence
from .pieces import SplitAndJoin, find_splits_and_joins
from .placement import check_tile_count
from .roles import Role, find_roles
from .uniformity import Uniformity
from .verdict import Verdict
from .written_loop import judge_tile

_PLAN_OPS = {it.name for it in plan_ops.OPS}


@dataclass(frozen=True)
class PersistentKernel:
    op: Operation
    roles: tuple[Role, ...]
    options: LoopOptions
    """The options that all roles share."""
    tile_count: Operation | None
    outside: list[Operation]
    """The ops outside the loops."""
    tile: list[Operation]
    """The ops in the loops, and in the functions that those call."""
    dependence: Dependence
    pieces: tuple[SplitAndJoin, ...]
    """Each role's split and join."""

    @property
    def code(self) -> KernelCode:
        return self.dependence.code

    @functools.cached_property
    def verdict(self) -> Verdict:
        return judge_tile(self.dependence, self.tile)

    @property
    def issuer(self) -> Role:
        return next(role for role in self.roles if role.is_issuer)

    @property
    def has_warp_roles(self) -> bool:
        return self.roles[0].warps is not None

    @property
    def wants_plan(self) -> bool:
        return self.options.order == LONGEST_FIRST or any(it.split for it in self.pieces)

    @property
    def apart_parameters(self) -> list[tuple[int, int]]:
        """The pairs of parameters that must not alias in a launch that cuts tiles."""
        splits = (op for op in self.tile if op.name == plan_ops.SPLIT_RANGE.name)
        return [pair for it in splits for pair in plan_ops.apart_parameters(it)]

    def with_options(self, **options: Any) -> "PersistentKernel":
        return replace(self, options=self.options._replace(**options))


def analyze(
    kernel: Operation, callees: Callees, warp_size: int, own_roles: tuple[Role, ...] | None = None
) -> PersistentKernel | None:
    """Check a kernel as a whole, once each op has been verified. Returns None if it has no loop.

    A DSL that assigns warps to roles itself, and gives each role its own barriers, passes
    `own_roles`.
    """
    ops = descendants(kernel)
    loops = [op for op in ops if op.name == LOOP.name]
    counts = [op for op in ops if op.name == TILE_COUNT.name]
    if not loops:
        if counts:
            raise OpError(
                counts[0], "has no 'clc.persistent_loop' to limit", "add one, or remove it"
            )
        return None
    if LAUNCH in kernel.attributes:
        raise OpError(
            kernel, f"has a loop and '{LAUNCH}', which its lowering writes", "remove that"
        )
    roles = own_roles or find_roles(kernel, loops, warp_size)
    inside = [op for loop in loops for op in descendants(loop)]
    in_loops = set(inside)
    outside = [op for op in ops if op not in in_loops]
    code = KernelCode(kernel, callees)
    dependence = Dependence(code)
    threads = Uniformity(dependence, warp_size)
    tile = code.with_called(inside)
    check_grid_ids(code, outside)
    check_no_exit(code, code.with_called(ops[: ops.index(loops[-1])]) + tile)
    if not any(op.name == plan_ops.SPLIT_RANGE.name for op in inside):
        check_no_signal(code, tile)
    if not own_roles:
        check_barriers(dependence, threads, roles)
    check_no_request(code)
    for count in counts:
        check_tile_count(count, counts[0], kernel, loops, threads)
    count = counts[0] if counts else None
    for op in outside:
        if op.name in _PLAN_OPS:
            raise OpError(op, "is outside the loop, where a worker has no tile", "move it in")
    options = _kernel_options(loops)
    pieces = tuple(find_splits_and_joins(dependence, threads, [it.loop for it in roles]))
    return PersistentKernel(kernel, roles, options, count, outside, tile, dependence, pieces)


def _kernel_options(loops: list[Operation]) -> LoopOptions:
    stated: dict[str, Any] = {}
    for loop in loops:
        for name, value in options_of(loop).stated().items():
            if not OPTIONS[name].is_per_role and stated.setdefault(name, value) != value:
                raise OpError(
                    loop,
                    f"has {name} = {value}, but another role has {stated[name]}",
                    "roles share one scheduler, so state it once",
                )
    options = LoopOptions(**stated)
    if conflict := ATTRIBUTE_KEYWORDS.conflict(options):
        name, message = conflict
        raise OpError(next(loop for loop in loops if name in loop.attributes), message)
    return options
