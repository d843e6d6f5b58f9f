"""Lowers `clc.split_range`."""

from ...ir.bindings import Operation
from ...ir.builder import Expr
from ...ir.traversal import replace_op
from .costs import step_count
from .cuts import WHOLE_RANGE
from .join import Piece
from .language import Language


def lower_split(
    split: Operation,
    piece: Piece,
    cut: Expr | None,
    language: Language,
) -> None:
    """The pieces are equal, unless `cut` says where the first of two ends."""
    builder = language.builder
    with builder.at(split):
        lo, hi, step = builder.wrap(split.operands)
        steps, index, count = (
            step_count(lo, hi, step),
            piece.index.to(lo.type),
            piece.count.to(lo.type),
        )

        def equal_parts() -> list[Expr]:
            each = steps // count
            return [it * each + it.min(steps - each * count) for it in (index, index + 1)]

        first, last = builder.update_if(count > 1, equal_parts, [builder.const(0, lo.type), steps])
        if cut is not None:
            share, whole = cut.to(lo.type), WHOLE_RANGE
            border = steps // whole * share + (steps % whole * share + whole // 2) // whole
            first = cut.ne(0).select(index * border, first)
            last = (cut.ne(0) & index.eq(0)).select(border, last)
        # No `select` for the start, which would hide what it is a multiple of.
        skipped = first * step
        bounds = lo + skipped, (last >= steps).select(hi, lo + last * step)
    replace_op(split, [it.value for it in bounds])
