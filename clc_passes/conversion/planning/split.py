"""Lowers `clc.split_range`."""

from typing import NamedTuple

from ...ir.bindings import Operation
from ...ir.builder import Builder, Expr
from ...ir.traversal import replace_op
from .costs import step_count
from .cuts import WHOLE_RANGE


class Parts(NamedTuple):
    """A range is divided into `total` equal parts. These are the ones from `first` up to `end`."""

    total: Expr
    first: Expr
    end: Expr


def lower_split(split: Operation, parts: Parts, cut: Expr | None, builder: Builder) -> None:
    """The parts are equal, unless `cut` says where the first of two ends."""
    with builder.at(split):
        lo, hi, step = builder.wrap(split.operands)
        steps = step_count(lo, hi, step)
        index, count, end = (it.to(lo.type) for it in (parts.first, parts.total, parts.end))

        def equal_parts() -> list[Expr]:
            each = steps // count
            return [it * each + it.min(steps - each * count) for it in (index, end)]

        first, last = builder.update_if(count > 1, equal_parts, [builder.const(0, lo.type), steps])
        if cut is not None:
            share, whole = cut.to(lo.type), WHOLE_RANGE
            border = steps // whole * share + (steps % whole * share + whole // 2) // whole
            first = cut.ne(0).select(index * border, first)
            last = (cut.ne(0) & index.eq(0)).select(border, last)
        # A `select` for the start would hide its alignment from the compiler.
        skipped = first * step
        bounds = lo + skipped, (last >= steps).select(hi, lo + last * step)
    replace_op(split, [it.value for it in bounds])
