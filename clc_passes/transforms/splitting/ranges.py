"""Emits the split, and gives each loop its piece of the range."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...analysis.slices import FIRST_THREAD_READS
from ...dialect.plan_ops import PROVED, SPLIT_RANGE
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.traversal import defining_op, makers_first
from .editing import BOUNDS, Copies, copy_ops
from .emitting import convert
from .positions import trips


class Piece(NamedTuple):
    split: Operation
    is_first: Value
    skipped: list[Expr]
    """For each loop, its rounds before the piece."""


def _split(builder: Builder, *bounds: Expr, type_: str) -> tuple[Operation, Expr, Expr]:
    own = str(bounds[0].type)
    operands = [convert(builder, it.value, type_) for it in bounds]
    split = builder.op(SPLIT_RANGE.name, operands, [type_] * 2, extra={PROVED: "unit"})
    start, stop = (Expr(builder, convert(builder, it, own)) for it in unwrapped(split.results))
    return split, start, stop


def split_type(loops: Sequence[Operation], is_opaque: bool) -> str:
    """Upstream's kernels split an `index`. A language without one splits its widest bound."""
    types = {str(unwrapped(it.operands)[0].type) for it in loops}
    return "index" if not is_opaque else "i64" if types & {"i64", "index"} else "i32"


def split_own_range(loop: Operation, type_: str) -> Piece:
    builder = Builder.before(loop)
    first, end, step = builder.wrap(loop.operands)[:BOUNDS]
    split, start, stop = _split(builder, first, end, step, type_=type_)
    loop.operands[0], loop.operands[1] = start.value, stop.value
    return Piece(split, start.eq(first).value, [(start - first) // step.max(1)])


def split_rounds(
    loops: Sequence[Operation], type_: str, may_cut: Callable[[list[Value]], Value] | None
) -> Piece:
    """Split the rounds of loops in a row, counted together. `may_cut` takes each one's count."""
    builder = Builder.before(loops[0])
    bounds = [builder.wrap(it.operands)[:BOUNDS] for it in loops]
    counts = [trips(*it).to(type_) for it in bounds]
    offsets = list(itertools.accumulate(counts, initial=builder.const(0, type_)))
    total = end = offsets[-1]
    if may_cut is not None:  # A range of one step is never cut.
        end = Expr(builder, may_cut([it.value for it in counts])).select(total, total.min(1))
    split, start, stop = _split(builder, offsets[0], end, builder.const(1, type_), type_=type_)
    stop = stop if may_cut is None else stop.eq(end).select(total, stop)
    skipped = []
    for loop, (first, last, step), count, offset in zip(
        loops, bounds, counts, offsets, strict=False
    ):
        begins, ends = ((it.max(offset) - offset).min(count) for it in (start, stop))
        skipped.append(begins.to(step.type))
        loop.operands[0] = (first + skipped[-1] * step).value
        loop.operands[1] = ends.eq(count).select(last, first + ends.to(step.type) * step).value
    return Piece(split, start.eq(0).value, skipped)


def split_first_threads_rounds(loop: Operation, type_: str) -> Piece:
    """Each thread has its own bounds. The last piece takes any rounds beyond the first thread's."""
    builder = Builder.before(loop)
    first, last, step = builder.wrap(loop.operands)[:BOUNDS]
    count = trips(*(_in_first_thread(builder, it.value) for it in (first, last, step))).to(type_)
    zero, one = (builder.const(it, type_) for it in (0, 1))
    split, start, stop = _split(builder, zero, count, one, type_=type_)
    skipped, end = start.to(step.type), first + stop.to(step.type) * step
    loop.operands[0] = (first + skipped * step).value
    loop.operands[1] = (stop.eq(count) | last.is_below_signed(end)).select(last, end).value
    return Piece(split, start.eq(0).value, [skipped])


def _in_first_thread(builder: Builder, wanted: Value) -> Expr:
    copies: Copies = {}
    for value in makers_first(wanted, copies.__contains__):
        op = defining_op(value)
        if op is not None and op.name.startswith(FIRST_THREAD_READS) and "cluster" not in op.name:
            copies[value] = builder.const(0, value.type).value
        elif op is not None and any(copies[it] != it for it in unwrapped(op.operands)):
            copy_ops(builder, [op], copies)
        else:
            copies[value] = value
    return Expr(builder, copies[wanted])
