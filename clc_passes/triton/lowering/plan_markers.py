"""Replaces the marker calls of `split_range`, `join_pieces` and `tile_cost` by `clc` ops."""

from ...dialect.loop import YIELD
from ...dialect.plan_ops import JOIN_PIECES, SPLIT_RANGE, TILE_COST
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import descendants, ops_of, replace_op, users
from . import ttir

SPLIT_START, SPLIT_END, COST = "__clc_split_start", "__clc_split_end", "__clc_tile_cost"
JOIN, JOIN_A, JOIN_B, JOIN_RESULT = (f"__clc_join{it}" for it in ("", "_a", "_b", "_result"))
"""A join starts with a `JOIN` call, which gives its number of values. Each value then has a
`JOIN_A` and a `JOIN_B` call, as the arguments of `combine`. The inlined `combine` follows, and last
a `JOIN_RESULT` call for each value. A plain sum has no `JOIN_B` and no `combine`."""


def raise_plan_markers(module: Operation, kernel: Operation) -> bool:
    """Replace the markers by ops, and return whether there were any."""
    raisers = {SPLIT_START: _raise_split, COST: _raise_cost, JOIN: _raise_join}
    found = [(op, it) for op in descendants(module) for it in raisers if ttir.calls(op, it)]
    own = set(descendants(kernel)) if found else set()
    for op, symbol in found:
        if op not in own:
            raise ttir.refusal(
                op,
                "this is in a function that Triton does not inline (it is `noinline`, or returns "
                "early inside a loop or an `if`), where a plan cannot see it; inline it",
            )
        raisers[symbol](op)
    return bool(found)


def _raise_split(start: Operation) -> None:
    (end,) = (op for op in users(start.result) if ttir.calls(op, SPLIT_END))
    operands, types = unwrapped(start.operands), [start.result.type] * 2
    lo, hi = unwrapped(Builder.before(start).op(SPLIT_RANGE.name, operands, types).results)
    replace_op(end, [hi])
    replace_op(start, [lo])


def _raise_cost(marker: Operation) -> None:
    Builder.before(marker).op(TILE_COST.name, unwrapped(marker.operands))
    marker.erase()


def _raise_join(marker: Operation) -> None:
    count, ops = ttir.constant(unwrapped(marker.operands)[0]), ops_of(marker.block)
    following = ops[ops.index(marker) + 1 :]
    results = [op for op in following if ttir.calls(op, JOIN_RESULT)][:count]
    if len(results) != count:
        raise ttir.refusal(
            marker, "`combine` returns from inside an `if`; give it one `return`, at its end"
        )
    inside = following[: following.index(results[0])]
    if nested := next((op for op in inside if ttir.calls(op, JOIN)), None):
        raise ttir.refusal(nested, "join_pieces() is in a `combine`; compute only values there")
    a, b = ([op for op in inside if ttir.calls(op, it)] for it in (JOIN_A, JOIN_B))
    builder, types = Builder.before(marker), [op.result.type for op in a]
    join = builder.op(JOIN_PIECES.name, _inputs(a), types, regions=1)
    if b:
        with builder.at(body := builder.block(join, types * 2)):
            builder.move_here([op for op in inside if op not in a + b])
            builder.op(YIELD.name, _inputs(results))
    for op, value in zip(results, unwrapped(join.results), strict=True):
        replace_op(op, [value])
    for op, value in zip(a + b, unwrapped(body.arguments if b else join.results), strict=True):
        replace_op(op, [value])
    marker.erase()


def _inputs(markers: list[Operation]) -> list[Value]:
    return [unwrapped(op.operands)[0] for op in markers]
