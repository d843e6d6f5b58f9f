"""Puts a `clc.persistent_loop` into a Triton kernel, and refuses what the loop cannot mean."""

import re
from typing import Any

from ..analysis.body_rules import EXIT
from ..analysis.grid_ids import GRID_REGISTER, is_grid_function
from ..conversion.machines import nvvm
from ..dialect.loop import YIELD, create_loop
from ..hardware.targets import Target
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.builder import Builder
from ..ir.traversal import (
    ancestors,
    attribute_names,
    constant,
    defining_op,
    descendants,
    replace_op,
)
from . import callees, early_return, flattening, ttir

_FORM = "`for _ in range(tiles()):`"
_HOPPER = 90
_SIGNED_GE = "5"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)


def raise_kernel(
    kernel: Operation, helpers: list[Operation], target: Target, **options: Any
) -> None:
    """Wrap the whole kernel, or else replace its loop over `tiles()`.

    `helpers` are the functions that Triton did not inline. `options` are the loop's attributes.
    """
    callees.pass_grid_reads(kernel, helpers)
    ops = descendants(kernel)
    called = [op for helper in helpers for op in descendants(helper)]
    _check_called(called)
    _check_assembly(ops + called)
    _check_external_calls(ops + called)
    _check_warp_specialization(ops + called, target)
    if markers := list(filter(_is_marker, ops)):
        loop = _replace_for(kernel, markers, options)
    else:
        loop = _wrap(kernel, options)
    _raise_grid_reads(kernel, loop)
    if options["even_tiles"]:
        flattening.prepare(loop)


def _is_marker(op: Operation) -> bool:
    return op.name == ttir.EXTERN and op.attributes["symbol"].value == ttir.TILES_SYMBOL


def _wrap(kernel: Operation, options: dict[str, Any]) -> Operation:
    entry, *others = kernel.regions[0].blocks
    body = [op.operation for op in entry.operations]
    builder = Builder.at_start(entry, kernel.location)
    loop = create_loop(builder, [], **options)
    with builder.at(loop.regions[0].blocks[0]):
        early_return.move_body(kernel, builder, body)
        builder.op(YIELD.name)
    with builder.at(entry):
        builder.op(ttir.RETURN)
    # The bindings cannot erase a block, but they can erase an op that holds it.
    discarded = Builder.before(loop).op(ttir.opaque("discarded"), regions=1)
    for block in others:
        block.append_to(discarded.regions[0])
    discarded.erase()
    return loop


def _replace_for(kernel: Operation, markers: list[Operation], options: dict[str, Any]) -> Operation:
    users = [use.owner.operation for marker in markers for use in marker.result.uses]
    for user in users:
        _check_is_tile_loop(user)
    if len(users) > 1:
        raise ttir.refusal(
            users[1], "tiles are handed out once, but this is a second loop over them; merge them"
        )
    place = users[0] if users else markers[0]
    if place.block != kernel.regions[0].blocks[0]:
        raise ttir.refusal(
            place,
            "every worker must enter the loop over tiles() exactly once, but it is inside a loop "
            "or an `if`, or after a `return`; move that into the loop's body",
        )
    if users:
        loop = _convert_for(place, options)
    else:  # Triton has dropped a loop that does nothing.
        builder = Builder.before(place)
        loop = create_loop(builder, [], **options)
        with builder.at(loop.regions[0].blocks[0]):
            builder.op(YIELD.name)
    for marker in markers:
        marker.erase()
    return loop


def _check_is_tile_loop(op: Operation) -> None:
    operands = unwrapped(op.operands)
    if op.name != ttir.FOR or (constant(operands[0]), constant(operands[2])) != (0, 1):
        raise ttir.refusal(op, f"tiles() is not a number that a kernel can use; write {_FORM}")
    if attribute_names(op):
        raise ttir.refusal(
            op,
            f"the loop over tiles() takes no options of tl.range; write {_FORM}, "
            "and give flatten=True to @persistent if you want it",
        )
    for operand in operands[3:]:
        if (source := defining_op(operand)) is not None and _is_marker(source):
            raise ttir.refusal(op, f"tiles() is not a number that a loop can carry; write {_FORM}")


def _convert_for(old: Operation, options: dict[str, Any]) -> Operation:
    """The induction variable is carried along, and so counts the worker's tiles."""
    builder = Builder.before(old)
    start, _, _, *initial = unwrapped(old.operands)
    loop = create_loop(builder, [start, *initial], **options)
    old_body, body = old.regions[0].blocks[0], loop.regions[0].blocks[0]
    carried = builder.wrap(body.arguments)[3:]
    for argument, value in zip(unwrapped(old_body.arguments), carried, strict=True):
        argument.replace_all_uses_with(value.value)
    *ops, end = (op.operation for op in old_body.operations)
    with builder.at(body):
        builder.move_here(ops)
        builder.op(YIELD.name, [carried[0] + 1, *unwrapped(end.operands)])
    replace_op(old, unwrapped(loop.results)[1:])
    return loop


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
    """The lowering replaces it, so NVIDIA's spelling does for AMD too."""
    value = nvvm.register(builder, name, axis)
    # Triton knows this much of its own ops, and picks cheaper divisions and loads by it.
    natural = builder.expr("arith.cmpi", [value, builder.const(0)], "i1", predicate=_SIGNED_GE)
    builder.op(ttir.ASSUME, [natural], op_bundle_sizes="array<i32>")
    return value.value


def _check_called(called: list[Operation]) -> None:
    for marker in filter(_is_marker, called):
        raise ttir.refusal(
            marker,
            "tiles() is in a function that Triton does not inline (it is `noinline`, or returns "
            "early inside a loop or an `if`); move the loop into the kernel",
        )


def _check_warp_specialization(ops: list[Operation], target: Target) -> None:
    """Inside the loop, Triton's pass for Hopper either fails or silently does nothing."""
    for op in ops:
        if target.sm == _HOPPER and ttir.WARP_SPECIALIZE in op.attributes:
            raise ttir.refusal(
                op,
                f"Triton cannot specialize the warps of a persistent kernel for {target.name}; "
                "remove warp_specialize=True, or @persistent",
            )


def _check_assembly(ops: list[Operation]) -> None:
    for op in ops:
        if op.name != ttir.INLINE_ASM:
            continue
        text = _COMMENT.sub(" ", op.attributes["asm_string"].value)
        if found := GRID_REGISTER.search(text):
            raise ttir.refusal(
                op,
                f"the assembly reads '{found[0]}', which would see the worker and not the tile; "
                "pass it tl.program_id or tl.num_programs as an argument",
            )
        if EXIT.search(text):
            raise ttir.refusal(op, "the assembly ends the worker, which loses tiles; use `return`")


def _check_external_calls(ops: list[Operation]) -> None:
    for op in ops:
        if op.name == ttir.EXTERN and is_grid_function(name := op.attributes["symbol"].value):
            raise ttir.refusal(
                op,
                f"'{name}' would see the worker and not the tile; "
                "use tl.program_id or tl.num_programs",
            )
