"""Makes a tile's result independent of the plan, bit for bit, under `batch_invariant`.

A range is always divided into the same chunks, whose values are folded from the left. A whole tile
runs its chunks in a loop and folds them itself. A piece runs a few chunks, and stores each one's
values for the join.
"""

from collections.abc import Callable

from ...analysis.effects import effects_of
from ...analysis.flow import is_carried
from ...errors import OpError
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder, Expr, Exprs
from ...ir.traversal import children, defining_op, descendants, ops_of, own_name, users
from .costs import capped_steps
from .cuts import chunk_count
from .join import Piece, combine
from .language import Language
from .split import Parts

_BOUNDS = 3
_ARITHMETIC = ("arith.", "tt.", "ttg.")


def loop_over_chunks(
    split: Operation, join: Operation, piece: Piece, language: Language,
    hand_in: Callable[[Expr, Exprs], None],
) -> Parts:  # fmt: skip
    """Put the ops from the split up to the join in a loop over chunks.

    Returns the part of the range that each iteration covers.
    """
    if split.block != join.block:
        raise OpError(
            split,
            "is not at the same level as its join, which 'batch_invariant' needs",
            "move any branch or return between them to before the split",
        )
    builder, block = language.builder, ops_of(split.block)
    _fix_rounding(join)
    ops = _hoist_invariants(block[block.index(split) : block.index(join)])
    inside = {it for op in ops for it in (op, *descendants(op))}
    uses = [
        (use.owner.operation, use.operand_number, value)
        for op in ops
        for value in unwrapped(op.results)
        for use in value.uses
        if use.owner.operation not in inside and use.owner.operation != join
    ]
    state = _worker_state(ops, inside)
    later = list(dict.fromkeys([*state.values(), *(it for *_, it in uses)]))
    starts = {after: Expr(builder, before) for before, after in state.items()}
    own, chunk = builder.wrap(join.operands), list[Expr]()
    state_uses = [
        (op, at, later.index(state[it]))
        for op in inside
        for at, it in enumerate(unwrapped(op.operands))
        if it in state
    ]

    def run_chunk(number: Expr, values: Exprs) -> Exprs:
        chunk.extend((number, number + 1))
        builder.move_here(ops)
        for op, at, position in state_uses:
            op.operands[at] = values[len(own) + position].value
        with builder.when(piece.count > 1):
            hand_in(number, own)
        folded = builder.update_if(
            number.ne(0) & piece.count.eq(1),
            lambda: combine(builder, join, values[: len(own)], own),
            own,
        )
        return [*folded, *builder.wrap(later)]

    def start(value: Value) -> Expr:
        found = starts[value] if value in starts else language.placeholder(value.type)
        if found is None:
            raise OpError(
                defining_op(value),
                "is used after the join, but 'batch_invariant' repeats it for each chunk",
                "move it before the split",
            )
        return found

    with builder.at(join):
        chunks, first, last = chunks_of(split, piece, builder)
        initial = [start(it) for it in (*unwrapped(join.operands), *later)]
        results = builder.count(first, last, 1, initial, run_chunk)
    for at in range(len(own)):
        join.operands[at] = results[at].value
    for op, at, value in uses:
        op.operands[at] = results[len(own) + later.index(value)].value
    return Parts(chunks, *chunk)


def chunks_of(split: Operation, piece: Piece, builder: Builder) -> Parts:
    """The chunks that a piece runs. All warp roles must compute the same ones."""
    chunks = chunk_count(capped_steps(*builder.wrap(split.operands)).to("i32"))
    first, last = builder.update_if(
        piece.count > 1,
        lambda: [it * chunks // piece.count for it in (piece.index, piece.index + 1)],
        [builder.const(0), chunks],
    )
    return Parts(chunks, first, last)


def _hoist_invariants(ops: list[Operation]) -> list[Operation]:
    """Hoist the arithmetic that does not depend on the piece above the split. Returns the rest."""
    left, of_piece = ops[:1], set(unwrapped(ops[0].results))
    for op in ops[1:]:
        is_pure = not (effects_of(op) or len(op.regions)) and own_name(op).startswith(_ARITHMETIC)
        if is_pure and of_piece.isdisjoint(unwrapped(op.operands)):
            op.move_before(ops[0])
        else:
            left.append(op)
            of_piece.update(unwrapped(op.results))
    return left


def _worker_state(ops: list[Operation], inside: set[Operation]) -> dict[Value, Value]:
    """Find the values that are carried from tile to tile, such as a pipeline's stage.

    They must be carried from chunk to chunk too. Each maps to the loop result that updates it.
    """
    state: dict[Value, Value] = {}
    for loop in (op for op in ops if own_name(op) == "scf.for"):
        for before, after in zip(
            unwrapped(loop.operands)[_BOUNDS:], unwrapped(loop.results), strict=True
        ):
            first = next((it for it in state if state[it] == before), before)
            if is_carried(first):
                state[first] = after
    for op in inside:
        for value in unwrapped(op.operands):
            if is_carried(value) and value not in state and _is_changed(value):
                raise OpError(
                    op,
                    "uses a value that goes from tile to tile, which 'batch_invariant' cannot "
                    "carry from chunk to chunk",
                    "change it only in the loop over the piece",
                )
    return state


def _is_changed(carried: Value) -> bool:
    return not any(op.name == "clc.yield" for op in users(carried))


def _fix_rounding(join: Operation) -> None:
    """Spell out the fused multiply-adds of a `combine`.

    It is emitted in several places, and a compiler that fused only some would change the bits.
    """
    for op in list(children(join)):
        name, prefix = own_name(op), op.name.removesuffix(own_name(op))
        makers = [defining_op(it) for it in unwrapped(op.operands)]
        products = [at for at, it in enumerate(makers) if it and own_name(it) == "arith.mulf"]
        if name not in ("arith.addf", "arith.subf") or not products:
            continue
        builder, at = Builder.before(op), products[0]
        product: Operation = makers[at]
        terms = [*builder.wrap(product.operands), builder.wrap(op.operands)[1 - at]]
        if name == "arith.subf":
            negated = 0 if at else 2
            terms[negated] = builder.expr(f"{prefix}arith.negf", [terms[negated]], op.result.type)
        fused = builder.expr(f"{prefix}math.fma", terms, op.result.type)
        unwrapped(op.results)[0].replace_all_uses_with(fused.value)
        op.erase()
