"""The software schedulers' innermost loop, over the tiles of one row. Only x changes in it."""

import functools
from collections.abc import Callable

from ...ir.builder import Expr, Exprs
from .base import MoreFollow, Scheduler

_NO_UNROLLING = "#llvm.loop_annotation<unroll = <disable = true>>"


def loop_over_row(
    scheduler: Scheduler,
    first: Expr,
    end: Callable[[], Expr],
    stride: Expr | int,
    carried: Exprs,
    tile: Callable[[Expr, Exprs, MoreFollow], Exprs],
) -> Exprs:
    """Emit `tile(x, carried, whether more follow)` for a range of x that is not empty."""
    builder, types = scheduler.builder, [it.type for it in (first, *carried)]
    # Left alone, ptxas copies the body eight times, and spills registers for the copies' loads.
    may_unroll = scheduler.setting.costs.are_tiny or scheduler.machine.target.vendor != "nvidia"
    annotation = None if may_unroll else _NO_UNROLLING
    loop = builder.op("scf.while", [first, *carried], types, regions=2, loop_annotation=annotation)
    with builder.at(before := builder.block(loop, types)):
        x, *values = builder.wrap(before.arguments)
        more = functools.cache(lambda: _step(x, stride) < end())
        results = tile(x, values, more)
        builder.op("scf.condition", [more(), x, *results])
    # MLIR 22 loses the annotation of a loop that has nothing on its back edge.
    with builder.at(back_edge := builder.block(loop, types, region=1)):
        x, *values = builder.wrap(back_edge.arguments)
        builder.op("scf.yield", [_step(x, stride), *values])
    return builder.wrap(loop.results)[1:]


def _step(x: Expr, stride: Expr | int) -> Expr:
    """The addition is marked as not wrapping, so that LLVM can step the addresses along with x."""
    operands = [x, x.builder.coerce(stride)]
    return x.builder.expr("arith.addi", operands, x.type, overflowFlags="#arith.overflow<nuw>")
