"""Puts a `clc.persistent_loop` into a Triton kernel, and refuses wrong uses of `tiles()`."""

from ...contract.options import LoopOptions
from ...dialect.loop import YIELD, create_loop
from ...frontend import counts_up_to, raise_marker_loop, register, wrap_in_loop
from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import (
    ancestors,
    attribute_names,
    descendants,
    replace_op,
    users,
)
from . import callees, early_return, partitions, ttir

_LOOP_SPELLING = "`for _ in range(tiles()):`"
_SECOND_LOOP = "tiles are handed out once, but this is a second loop over them; merge them"
_NOT_ONCE = (
    "every worker must enter the loop over tiles() exactly once, but it is inside a loop "
    "or an `if`, or after a `return`; move that into the loop's body"
)
_SIGNED_GREATER_OR_EQUAL = "5"


def raise_kernel(
    kernel: Operation, helpers: list[Operation], options: LoopOptions, set_up: list[Operation]
) -> list[Operation]:
    """Wrap the whole kernel, or else replace its loops over `tiles()`. Gives the loops.

    `helpers` are the functions that Triton did not inline. `set_up` stays out of a new loop.
    """
    callees.pass_grid_reads(kernel, helpers)
    _check_called([op for helper in helpers for op in descendants(helper)])
    if markers := list(filter(is_marker, descendants(kernel))):
        loops = _replace_marked(kernel, markers, options)
    else:
        loops = [wrap_in_loop(kernel, options)]
        Builder.before(loops[0]).move_here(set_up)
        early_return.nest_blocks(loops[0])
    _raise_grid_reads(kernel, loops)
    return loops


def is_marker(op: Operation) -> bool:
    return ttir.calls(op, ttir.TILES_SYMBOL)


def _replace_marked(
    kernel: Operation, markers: list[Operation], options: LoopOptions
) -> list[Operation]:
    """Check that there is one loop, or one per partition of a `warp_specialize`. Replace each."""
    entry = kernel.regions[0].blocks[0]
    by_start: dict[Block, list[Operation]] = {}
    for marker in markers:
        by_start.setdefault(partitions.partition_of(marker) or entry, []).append(marker)
    holders = [
        own[0] if start == entry else partitions.specialization_of(start)
        for start, own in by_start.items()
    ]
    for holder, own in zip(holders, by_start.values(), strict=True):
        if holder != holders[0]:
            raise ttir.refusal(own[0], _SECOND_LOOP)
        if holder != own[0] and holder.block != entry:
            raise ttir.refusal(own[0], _NOT_ONCE)
    return [_replace_for(start, own, options) for start, own in by_start.items()]


def _replace_for(start: Block, markers: list[Operation], options: LoopOptions) -> Operation:
    """`markers` are those of the kernel or partition that begins at `start`."""
    if any(ttir.constant(unwrapped(it.operands)[0]) for it in markers):
        options = options._replace(issuer=True)
    for marker in markers:
        for user in users(marker.result):
            _check_is_tile_loop(user, marker)
    loops = [user for marker in markers for user in users(marker.result)]
    if len(loops) > 1:
        raise ttir.refusal(loops[1], _SECOND_LOOP)
    place = loops[0] if loops else markers[0]
    if place.block != start:
        raise ttir.refusal(place, _NOT_ONCE)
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
        raise ttir.refusal(
            op, f"tiles() is not a number that a kernel can use; write {_LOOP_SPELLING}"
        )
    if attribute_names(op):
        raise ttir.refusal(
            op,
            f"the loop over tiles() takes no options of tl.range; write {_LOOP_SPELLING}, "
            "and give flatten=True to @persistent if you want it",
        )


def _raise_grid_reads(kernel: Operation, loops: list[Operation]) -> None:
    """Read each id once, at the start of the body, and each size at the start of the kernel."""
    values: dict[tuple[Block, str, int], Value] = {}
    for op in descendants(kernel):
        if op.name not in ttir.GRID_READS:
            continue
        name, scopes = ("ctaid", loops) if op.name == ttir.PROGRAM_ID else ("nctaid", [kernel])
        if (scope := next((it for it in ancestors(op) if it in scopes), None)) is None:
            raise ttir.refusal(
                op,
                "tl.program_id is outside the loop over tiles(), where a worker has no tile; "
                "move it into the loop",
            )
        key = scope.regions[0].blocks[0], name, op.attributes["axis"].value
        if key not in values:
            values[key] = _read_register(Builder.at_start(key[0], op.location), *key[1:])
        replace_op(op, [values[key]])


def _read_register(builder: Builder, name: str, axis: int) -> Value:
    """Read an id or a size. The lowering replaces the op, so NVIDIA's serves for AMD too."""
    value = register(builder, name, axis)
    # Triton knows that its own ids are not negative, and picks cheaper divisions and loads.
    is_not_negative = builder.expr(
        "arith.cmpi", [value, builder.const(0)], "i1", predicate=_SIGNED_GREATER_OR_EQUAL
    )
    builder.op(ttir.ASSUME, [is_not_negative], op_bundle_sizes="array<i32>")
    return value.value


def _check_called(called: list[Operation]) -> None:
    for marker in filter(is_marker, called):
        raise ttir.refusal(
            marker,
            "tiles() is in a function that Triton does not inline (it is `noinline`, or returns "
            "early inside a loop or an `if`); move the loop into the kernel",
        )
