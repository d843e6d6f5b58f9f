"""Emits the split, and gives each loop its piece of the range."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...analysis.slices import FIRST_THREAD_READS
from ...dialect.plan_ops import PROVED, SPLIT_RANGE
from ...ir.bindings import Location, Operation, Value, unwrapped
from ...ir.builder import Builder, Expr
from ...ir.traversal import defining_op, makers_first, own_name
from .divisions import make_divisions_unsigned
from .editing import BOUNDS, Copies, copy_ops, named_like
from .emitting import convert
from .positions import trips


class Piece(NamedTuple):
    split: Operation
    is_first: Value
    skipped: list[Expr]
    """For each loop, its iterations before the piece."""


class Ranges:
    """The ranges of consecutive loops, which are split as one."""

    def __init__(self, loops: Sequence[Operation], location: Location | None) -> None:
        self._loops, self._builder = loops, Builder.before(loops[0])
        self._builder.location = location or loops[0].location
        self._bounds = [self._builder.wrap(it.operands)[:BOUNDS] for it in loops]
        self._is_opaque = loops[0].name != own_name(loops[0])
        is_wide = any(str(it[0].type) == "i64" for it in self._bounds)
        # A language whose ops are opaque has no `index`.
        self._type = "index" if not self._is_opaque else "i64" if is_wide else "i32"

    def split_own_range(self) -> Piece:
        ((first, end, step),) = self._bounds
        split, start, stop = self._split(first, end, step)
        self._run(0, start, stop)
        return Piece(split, start.eq(first).value, [(start - first) // step.max(1)])

    def split_iterations(self, may_cut: Callable[[list[Value]], Value] | None) -> Piece:
        """Split the loops' iterations, counted together. `may_cut` takes each one's count."""
        builder, counts = self._builder, [trips(*it).to(self._type) for it in self._bounds]
        offsets = list(itertools.accumulate(counts, initial=builder.const(0, self._type)))
        total = end = offsets[-1]
        if may_cut is not None:  # A range of one step is never cut.
            end = Expr(builder, may_cut([it.value for it in counts])).select(total, total.min(1))
        split, start, stop = self._split(offsets[0], end, builder.const(1, self._type))
        stop = stop if may_cut is None else stop.eq(end).select(total, stop)
        skipped = []
        for number, (first, last, step) in enumerate(self._bounds):
            offset, count = offsets[number], counts[number]
            begins, ends = ((it.max(offset) - offset).min(count) for it in (start, stop))
            skipped.append(begins.to(step.type))
            own_end = ends.eq(count).select(last, first + ends.to(step.type) * step)
            self._run(number, first + skipped[-1] * step, own_end)
        return Piece(split, start.eq(0).value, skipped)

    def split_first_threads_iterations(self) -> Piece:
        """Split a loop whose bounds differ by thread, using the first thread's trip count.

        The last piece takes any further iterations that other threads have.
        """
        builder, ((first, last, step),) = self._builder, self._bounds
        count = trips(*(_in_first_thread(builder, it.value) for it in (first, last, step)))
        count = count.to(self._type)
        split, start, stop = self._split(
            builder.const(0, count.type), count, builder.const(1, count.type)
        )
        skipped, end = start.to(step.type), first + stop.to(step.type) * step
        own_end = (stop.eq(count) | last.is_below_signed(end)).select(last, end)
        self._run(0, first + skipped * step, own_end)
        return Piece(split, start.eq(0).value, [skipped])

    def _split(self, *bounds: Expr) -> tuple[Operation, Expr, Expr]:
        builder, own = self._builder, str(bounds[0].type)
        operands = [convert(builder, it.value, self._type) for it in bounds]
        split = builder.op(SPLIT_RANGE.name, operands, [self._type] * 2, extra={PROVED: "unit"})
        start, stop = (Expr(builder, convert(builder, it, own)) for it in unwrapped(split.results))
        return split, start, stop

    def _run(self, number: int, start: Expr, stop: Expr) -> None:
        loop, first = self._loops[number], self._bounds[number][0]
        loop.operands[0], loop.operands[1] = start.value, stop.value
        if self._is_opaque:
            is_later = start.is_below_signed(first).eq(0)
            name = named_like(loop, "llvm.intr.assume")
            self._builder.op(name, [is_later], op_bundle_sizes="array<i32>")
            make_divisions_unsigned(loop, first.value, self._bounds[number][1].value)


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
