"""Turns the `scf.for` that a DSL builds from `range(tiles())` into a `clc.persistent_loop`.

A DSL's `tiles()` emits a marker op as the loop's bound, so that the DSL itself works out which
variables the loop carries.
"""

from collections.abc import Callable

from ..contract.options import LoopOptions
from ..dialect.loop import YIELD, create_loop
from ..dialect.plan_ops import JOIN_PIECES
from ..ir.bindings import Location, Operation, Value, unwrapped
from ..ir.builder import Builder, Expr
from ..ir.traversal import constant, ops_of, replace_op, terminator, users

_BOUND_COUNT = 3


def counts_up_to(loop: Operation, bound: Value) -> bool:
    """Whether a `for` is `range(bound)`, and does not carry the bound too."""
    start, stop, step, *carried = unwrapped(loop.operands)
    return (constant(start), constant(step)) == (0, 1) and stop == bound and bound not in carried


def raise_marker_loop(
    traced: Operation,
    options: LoopOptions,
    location: Location,
    variable: Callable[[Builder], Expr] | None = None,
) -> Operation:
    """Replace `traced`, and give the new loop.

    `variable` emits the value of the loop's variable, at the start of the body. Without it, the
    variable counts the tiles and pieces that the worker has already run.
    """
    body = traced.regions[0].blocks[0]
    index, *arguments = unwrapped(body.arguments)
    operands, results = unwrapped(traced.operands), unwrapped(traced.results)
    initial = operands[_BOUND_COUNT:]
    kept = really_carried(traced)
    counts = variable is None

    builder = Builder.before(traced)
    builder.location = location
    loop = create_loop(builder, operands[:counts] + [initial[it] for it in kept], options)
    new_body = loop.regions[0].blocks[0]
    carried = builder.wrap(new_body.arguments)[3:]
    ends = unwrapped(loop.results)
    for position, inside, after in zip(kept, carried[counts:], ends[counts:], strict=True):
        arguments[position].replace_all_uses_with(inside.value)
        results[position].replace_all_uses_with(after)
    *ops, end = ops_of(body)
    with builder.at(new_body):
        if users(index):
            index.replace_all_uses_with((variable(builder) if variable else carried[0]).value)
        # A piece counts too, though it may end at the join.
        join = next((at for at, it in enumerate(ops) if it.name == JOIN_PIECES.name), len(ops))
        builder.move_here(ops[:join])
        next_count = [it + 1 for it in carried[:counts]]
        builder.move_here(ops[join:])
        yielded = unwrapped(end.operands)
        builder.op(YIELD.name, next_count + [yielded[it] for it in kept])
    replace_op(traced, initial)
    return loop


def really_carried(traced: Operation) -> list[int]:
    """The positions of the carried values that change and are read. The others bypass the loop."""
    body = traced.regions[0].blocks[0]
    initial = unwrapped(traced.operands)[_BOUND_COUNT:]
    arguments, results = unwrapped(body.arguments)[1:], unwrapped(traced.results)
    kept = []
    for position, yielded in enumerate(unwrapped(terminator(body).operands)):
        if yielded in (arguments[position], initial[position]):
            arguments[position].replace_all_uses_with(initial[position])
            results[position].replace_all_uses_with(initial[position])
        elif users(arguments[position]) or users(results[position]):
            kept.append(position)
    return kept
