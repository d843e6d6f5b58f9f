"""The innermost loop of the software schedulers: over tiles of one row, so it only counts x."""

from collections.abc import Callable

from ...ir.builder import Expr, Exprs
from ...ir.traversal import descendants
from .base import Scheduler

_TINY_BODY_OPS = 16
_NO_UNROLLING = "#llvm.loop_annotation<unroll = <disable = true>>"


def loop_over_row(
    scheduler: Scheduler,
    first: Expr,
    end: Expr,
    stride: Expr | int,
    carried: Exprs,
    tile: Callable[[Expr, Exprs, Expr], Exprs],
) -> Exprs:
    """Emit `tile(x, carried, whether more follow)` for a range of x that is not empty."""
    builder, types = scheduler.builder, [it.type for it in (first, *carried)]
    annotation = _NO_UNROLLING if _unrolling_hurts(scheduler) else None
    loop = builder.op("scf.while", [first, *carried], types, regions=2, loop_annotation=annotation)
    with builder.at(before := builder.block(loop, types)):
        x, *values = builder.wrap(before.arguments)
        more = x + stride < end
        builder.op("scf.condition", [more, x, *tile(x, values, more)])
    # MLIR 22 loses the annotation of a loop that has nothing on its back edge.
    with builder.at(back_edge := builder.block(loop, types, region=1)):
        x, *values = builder.wrap(back_edge.arguments)
        builder.op("scf.yield", [x + stride, *values])
    return builder.wrap(loop.results)[1:]


def _unrolling_hurts(scheduler: Scheduler) -> bool:
    """Whether to keep ptxas from unrolling the loop over a row.

    Left alone, ptxas copies the body eight times, and spills registers for the copies' loads.
    That pays only where a tile costs about as little as the loop's own three instructions.
    """
    if scheduler.machine.target.vendor != "nvidia":
        return False
    ops = descendants(scheduler.role.loop)
    return len(ops) > _TINY_BODY_OPS or any(op.name.endswith(("load", "_read")) for op in ops)
