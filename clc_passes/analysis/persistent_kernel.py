"""A kernel with its loops, checked as a whole: what the lowerings start from."""

from dataclasses import dataclass
from typing import Any

from ..contract.options import ATTRIBUTE_KEYWORDS, OPTIONS, LoopOptions
from ..dialect.kernel import LAUNCH
from ..dialect.loop import LOOP, TILE_COUNT, options_of
from ..errors import OpError
from ..ir.bindings import Operation
from ..ir.symbols import Callees
from ..ir.traversal import descendants
from .barriers import check_barriers
from .body_rules import check_no_exit, check_no_signal, is_request
from .grid_ids import check_grid_ids
from .placement import check_tile_count
from .roles import Role, find_roles


@dataclass(frozen=True)
class PersistentKernel:
    op: Operation
    roles: tuple[Role, ...]
    options: LoopOptions
    """Those that hold for the whole kernel."""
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
    return PersistentKernel(kernel, roles, _kernel_options(loops), count, outside, called)


def _kernel_options(loops: list[Operation]) -> LoopOptions:
    stated: dict[str, Any] = {}
    for loop in loops:
        for name, value in options_of(loop).stated().items():
            if not OPTIONS[name].is_per_role and stated.setdefault(name, value) != value:
                raise OpError(
                    loop,
                    f"has {name} = {value}, but another role has {stated[name]}; "
                    "roles share one scheduler, so state it once",
                )
    options = LoopOptions(**stated)
    if conflict := ATTRIBUTE_KEYWORDS.conflict(options):
        name, message = conflict
        raise OpError(next(loop for loop in loops if name in loop.attributes), message)
    return options
