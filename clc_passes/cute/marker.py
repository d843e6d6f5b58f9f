"""Turns the `scf.for` that CuTe DSL builds from `range(tiles())` into a `clc.persistent_loop`."""

from ..conversion.machines.nvvm import register
from ..dialect.loop import YIELD, create_loop
from ..errors import OpError
from ..ir.bindings import Operation, unwrapped
from ..ir.builder import Builder, Expr
from ..ir.traversal import attribute_names, constant, replace_op, terminator, users

MARKER = "clc.tiles"


def replace_marker(marker: Operation) -> None:
    traced = _traced_loop(marker)
    body = traced.regions[0].blocks[0]
    end = terminator(body)
    index, *arguments = unwrapped(body.arguments)
    initial, results = unwrapped(traced.operands)[3:], unwrapped(traced.results)

    # CuTe DSL carries every object that the body names, changed or not, and read or not.
    carried = []
    for position, yielded in enumerate(unwrapped(end.operands)):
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
    for position, new in zip(carried, unwrapped(new_body.arguments)[3:], strict=True):
        arguments[position].replace_all_uses_with(new)
    for position, new in zip(carried, unwrapped(loop.results), strict=True):
        results[position].replace_all_uses_with(new)
    with builder.at(new_body):
        if users(index):
            index.replace_all_uses_with(_linear_tile(builder).value)
        builder.move_here([op.operation for op in body.operations][:-1])
        yielded = unwrapped(end.operands)
        builder.op(YIELD.name, [yielded[position] for position in carried])
    replace_op(traced, initial)
    marker.erase()


def _traced_loop(marker: Operation) -> Operation:
    (bound,) = unwrapped(marker.results)
    found = users(bound)
    if len(found) == 1 and found[0].name == "scf.for":
        start, stop, step = unwrapped(found[0].operands)[:3]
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
