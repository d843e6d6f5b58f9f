"""Lowers `clc.split_range`, and starts the values that a loop advances at the piece."""

from ...analysis.pieces import Advance
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Expr
from ...ir.traversal import ancestors, defining_op, own_name, replace_op
from .costs import step_count
from .cuts import WHOLE_RANGE
from .join import Piece
from .language import Language

_BOUNDS = 3


def lower_split(
    split: Operation,
    advances: tuple[Advance, ...],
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
    for advance in advances:
        _start_at_piece(advance, skipped, language)
    replace_op(split, [it.value for it in bounds])


def _start_at_piece(advance: Advance, skipped: Expr, language: Language) -> None:
    builder, (loop, position, op) = language.builder, advance
    argument = unwrapped(loop.regions[0].blocks[0].arguments)[1 + position]

    def outside(value: Value) -> Expr:
        inner = defining_op(value)
        if inner is None or loop not in ancestors(inner):
            return Expr(builder, value)
        return builder.wrap(
            builder.copy(inner, list(map(outside, unwrapped(inner.operands)))).results
        )[0]

    def amount(value: Value) -> Expr:
        """A pointer may move further in all than its offset's type can say."""
        moves_pointer = own_name(op) in ("tt.addptr", "llvm.getelementptr")
        return language.widened(outside(value)) if moves_pointer else outside(value)

    with builder.at(loop):
        _, _, step, *initial = builder.wrap(loop.operands)
        rounds = skipped.to(step.type) // step
        operands = [
            initial[position] if it == argument else language.times(amount(it), rounds)
            for it in unwrapped(op.operands)
        ]
        loop.operands[_BOUNDS + position] = builder.copy(op, operands).results[0]
