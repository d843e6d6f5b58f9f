"""Works out where a loop's pointers and counters stand after some number of iterations."""

from ...analysis.cuts.reduction import CutLoop
from ...analysis.cuts.tile import TileAnalysis
from ...analysis.effects import OP_TABLE
from ...analysis.reductions.carried import Increment, element_type
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder, Expr
from .editing import BOUNDS, Part
from .emitting import Emitter, convert, splat


def trips(start: Expr, end: Expr, step: Expr) -> Expr:
    return start.is_below_signed(end).select((end - start - 1) // step.max(1) + 1, 0)


def moved(
    tile: TileAnalysis, place: Operation, start: Value, steps: list[Increment], iterations: Expr
) -> Value:
    """Emit `start` moved on by `iterations` steps, before `place`. Its alignment stays known."""
    emitter = Emitter(tile, place, {})
    builder, value = emitter.builder, start

    def total(op: Operation, amount: Value) -> Value:
        own = emitter.visible(amount)
        assert own is not None
        if OP_TABLE.operator(op) == "offset":  # It may move further than its offset's type can say.
            own = convert(builder, own, "i64")
        count = splat(builder, convert(builder, iterations.value, element_type(own)), own.type)
        return builder.expr("arith.muli", [own, count], own.type).value

    for op, position in steps:
        operands = unwrapped(op.operands)
        operands = [value if at == position else total(op, it) for at, it in enumerate(operands)]
        value = unwrapped(builder.copy(op, operands).results)[0]
    return value


def start_positions(
    tile: TileAnalysis, loop: CutLoop, op: Operation, first: Value, skipped: Expr
) -> None:
    """Start a piece's pointers and counters where the skipped iterations would leave them."""
    starts = unwrapped(op.operands)[BOUNDS:]
    if loop.replayed:
        builder = Builder.before(op)
        own, _, step = builder.wrap(op.operands)[:BOUNDS]
        whole = Expr(builder, first)
        begin = whole if loop.replays_all else whole.is_below_signed(own).select(own - step, own)

        def run_up_to_piece(copy: Operation) -> None:
            copy.operands[0], copy.operands[1] = begin.value, own.value

        results = unwrapped(op.results)
        copies = Part(op, [results[at] for at in loop.replayed]).copy(builder, run_up_to_piece)
        for position in loop.replayed:
            op.operands[BOUNDS + position] = copies[results[position]]
    for position, steps in loop.steps.items():
        op.operands[BOUNDS + position] = moved(tile, op, starts[position], steps, skipped)
