"""Puts a `clc.persistent_loop` into a Triton kernel, and refuses what the loop cannot mean."""

from ...contract.options import LoopOptions
from ...conversion.machines import nvvm
from ...dialect.loop import YIELD, create_loop
from ...ir.bindings import Operation, Value
from ...ir.builder import Builder
from ...ir.traversal import (
    ancestors,
    attribute_names,
    descendants,
    replace_op,
    users,
)
from ...transforms.marker_loop import counts_up_to, raise_marker_loop
from ...transforms.wrap import wrap_in_loop
from . import callees, early_return, ttir

_FORM = "`for _ in range(tiles()):`"
_SIGNED_GE = "5"


def raise_kernel(
    kernel: Operation, helpers: list[Operation], options: LoopOptions, set_up: list[Operation]
) -> Operation:
    """Wrap the whole kernel, or else replace its loop over `tiles()`. Gives the loop.

    `helpers` are the functions that Triton did not inline. `set_up` stays out of a new loop.
    """
    callees.pass_grid_reads(kernel, helpers)
    _check_called([op for helper in helpers for op in descendants(helper)])
    if markers := list(filter(is_marker, descendants(kernel))):
        loop = _replace_for(kernel, markers, options)
    else:
        loop = wrap_in_loop(kernel, options)
        Builder.before(loop).move_here(set_up)
        early_return.nest_blocks(loop)
    _raise_grid_reads(kernel, loop)
    return loop


def is_marker(op: Operation) -> bool:
    return ttir.calls(op, ttir.TILES_SYMBOL)


def _replace_for(kernel: Operation, markers: list[Operation], options: LoopOptions) -> Operation:
    for marker in markers:
        for user in users(marker.result):
            _check_is_tile_loop(user, marker)
    loops = [user for marker in markers for user in users(marker.result)]
    if len(loops) > 1:
        raise ttir.refusal(
            loops[1], "tiles are handed out once, but this is a second loop over them; merge them"
        )
    place = loops[0] if loops else markers[0]
    if place.block != kernel.regions[0].blocks[0]:
        raise ttir.refusal(
            place,
            "every worker must enter the loop over tiles() exactly once, but it is inside a loop "
            "or an `if`, or after a `return`; move that into the loop's body",
        )
    if loops:
        loop = raise_marker_loop(place, options, place.location)
    else:  # Triton has dropped a loop that does nothing.
        builder = Builder.before(place)
        loop = create_loop(builder, [], options)
        with builder.at(loop.regions[0].blocks[0]):
            builder.op(YIELD.name)
    for marker in markers:
        marker.erase()
    return loop


def _check_is_tile_loop(op: Operation, marker: Operation) -> None:
    if op.name != ttir.FOR or not counts_up_to(op, marker.result):
        raise ttir.refusal(op, f"tiles() is not a number that a kernel can use; write {_FORM}")
    if attribute_names(op):
        raise ttir.refusal(
            op,
            f"the loop over tiles() takes no options of tl.range; write {_FORM}, "
            "and give flatten=True to @persistent if you want it",
        )


def _raise_grid_reads(kernel: Operation, loop: Operation) -> None:
    """Read each id once, at the start of the body, and each size at the start of the kernel."""
    values: dict[tuple[str, int], Value] = {}
    for op in descendants(kernel):
        if op.name not in ttir.GRID_READS:
            continue
        register, scope = ("ctaid", loop) if op.name == ttir.PROGRAM_ID else ("nctaid", kernel)
        if scope not in ancestors(op):
            raise ttir.refusal(
                op,
                "tl.program_id is outside the loop over tiles(), where a worker has no tile; "
                "move it into the loop",
            )
        key = register, op.attributes["axis"].value
        if key not in values:
            builder = Builder.at_start(scope.regions[0].blocks[0], op.location)
            values[key] = _read_register(builder, *key)
        replace_op(op, [values[key]])


def _read_register(builder: Builder, name: str, axis: int) -> Value:
    """Read an id or a size. The lowering replaces it, so NVIDIA's spelling does for AMD too."""
    value = nvvm.register(builder, name, axis)
    # Triton knows this much of its own ops, and picks cheaper divisions and loads by it.
    natural = builder.expr("arith.cmpi", [value, builder.const(0)], "i1", predicate=_SIGNED_GE)
    builder.op(ttir.ASSUME, [natural], op_bundle_sizes="array<i32>")
    return value.value


def _check_called(called: list[Operation]) -> None:
    for marker in filter(is_marker, called):
        raise ttir.refusal(
            marker,
            "tiles() is in a function that Triton does not inline (it is `noinline`, or returns "
            "early inside a loop or an `if`); move the loop into the kernel",
        )
