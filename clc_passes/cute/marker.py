"""Turns the `scf.for` that CuTe DSL builds from `range(tiles())` into a `clc.persistent_loop`."""

from ..bindings import Operation, Value, attribute_names, defining_op, plain, replace_op
from ..builder import Builder, Expr
from ..conversion.nvvm import register
from ..dialect.control_flow import terminator
from ..dialect.loop import YIELD, create_loop
from ..errors import OpError

MARKER = "clc.tiles"


def users(value: Value) -> list[Operation]:
    return [use.owner.operation for use in value.uses]


def constant(value: Value) -> int | None:
    op = defining_op(value)
    return op.attributes["value"].value if op and op.name == "arith.constant" else None


def replace_marker(marker: Operation) -> None:
    traced = _traced_loop(marker)
    body = traced.regions[0].blocks[0]
    end = terminator(body)
    index, *arguments = plain(body.arguments)
    initial, results = plain(traced.operands)[3:], plain(traced.results)

    # CuTe DSL carries every object that the body names, changed or not, and read or not.
    carried = []
    for position, yielded in enumerate(plain(end.operands)):
        if yielded == arguments[position]:
            arguments[position].replace_all_uses_with(initial[position])
            results[position].replace_all_uses_with(initial[position])
        elif users(arguments[position]) or users(results[position]):
            carried.append(position)

    builder = Builder.before(traced)
    builder.location = marker.location
    loop = create_loop(builder, [initial[position] for position in carried])
    for name in attribute_names(marker):
        loop.attributes[name] = marker.attributes[name]
    new_body = loop.regions[0].blocks[0]
    for position, new in zip(carried, plain(new_body.arguments)[3:], strict=True):
        arguments[position].replace_all_uses_with(new)
    for position, new in zip(carried, plain(loop.results), strict=True):
        results[position].replace_all_uses_with(new)
    with builder.at(new_body):
        if users(index):
            index.replace_all_uses_with(_linear_tile(builder).value)
        builder.move_here([op.operation for op in body.operations][:-1])
        yielded = plain(end.operands)
        builder.op(YIELD.name, [yielded[position] for position in carried])
    replace_op(traced, initial)
    marker.erase()


def _traced_loop(marker: Operation) -> Operation:
    (bound,) = plain(marker.results)
    found = users(bound)
    if len(found) == 1 and found[0].name == "scf.for":
        start, stop, step = plain(found[0].operands)[:3]
        if (constant(start), constant(step)) == (0, 1) and stop == bound:
            return found[0]
    raise OpError(
        marker,
        "must be written `for _ in range(tiles()):`, with one call for each loop; "
        "for the number of tiles, use cute.arch.grid_dim()",
    )


def _linear_tile(builder: Builder) -> Expr:
    x, y, z = (register(builder, "ctaid", axis) for axis in range(3))
    return (z * register(builder, "nctaid", 1) + y) * register(builder, "nctaid", 0) + x
