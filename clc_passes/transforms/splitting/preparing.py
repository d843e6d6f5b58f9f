"""Rewrites that keep a kernel's meaning, and give its loops the form that the proofs ask for."""

from ...analysis.control_flow import blocks_after
from ...analysis.cuts.loop_choice import working_loops
from ...analysis.cuts.tile import TileAnalysis
from ...analysis.effects import OP_TABLE, Effect
from ...dialect.loop import YIELD
from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import (
    ancestors,
    captured,
    defining_op,
    descendants,
    ops_of,
    own_name,
    owner_of,
    terminator,
)
from .editing import BOUNDS, Language, Part, copy_ops, named_like

_SIGNED_LESS, _SIGNED_GREATER = 2, 4
_JUMPS = ("cf.br", "cf.cond_br", "llvm.br", "llvm.cond_br")


def count_a_while(tile: TileAnalysis, language: Language) -> bool:
    """Turn `while i < n: ...; i += step` into a counted loop. Returns whether it found one."""
    for loop in (op for op in descendants(tile.loop) if own_name(op) == "scf.while"):
        head, body = (it.blocks[0] for it in loop.regions)
        *ops, end = ops_of(head)
        arguments, (test, *passed) = unwrapped(head.arguments), unwrapped(end.operands)
        if (
            len(ops) != 1
            or OP_TABLE.operator(ops[0]) != "cmpi"
            or unwrapped(ops[0].results) != [test]
        ):
            continue
        order = {_SIGNED_LESS: 1, _SIGNED_GREATER: -1}.get(ops[0].attributes["predicate"].value)
        counter, limit = unwrapped(ops[0].operands)[:: order or 1]
        if (
            not order
            or counter not in passed
            or limit in arguments
            or not set(passed) <= set(arguments)
        ):
            continue
        update = defining_op(unwrapped(terminator(body).operands)[arguments.index(counter)])
        own = unwrapped(body.arguments)[passed.index(counter)]
        if (
            update is None
            or OP_TABLE.operator(update) != "add"
            or own not in unwrapped(update.operands)
        ):
            continue
        step = unwrapped(update.operands)[unwrapped(update.operands)[0] == own]
        is_outside = loop not in (owner_of(step), *ancestors(owner_of(step)))
        if is_outside and (tile.lifter.term(step).number or 0) > 0:
            _to_counted(
                loop, [unwrapped(loop.operands)[arguments.index(counter)], limit, step], language
            )
            return True
    return False


def _to_counted(loop: Operation, bounds: list[Value], language: Language) -> None:
    """The counter stays one of the carried values."""
    head, body = (it.blocks[0] for it in loop.regions)
    places = [
        unwrapped(head.arguments).index(it) for it in unwrapped(terminator(head).operands)[1:]
    ]
    builder, starts = Builder.before(loop), unwrapped(loop.operands)
    types = [it.type for it in starts]
    new = builder.op(named_like(loop, "scf.for"), [*bounds, *starts], types, regions=1)
    with builder.at(block := builder.block(new, [bounds[0].type, *types])):
        builder.move_here(ops_of(body))
    for place, argument, result in zip(
        places, unwrapped(body.arguments), unwrapped(loop.results), strict=True
    ):
        own = unwrapped(block.arguments)[1 + place]
        builder.ir.BlockArgument(own).set_location(argument.location)
        argument.replace_all_uses_with(own)
        result.replace_all_uses_with(unwrapped(new.results)[place])
    language.discard([loop])


def merge_a_late_block(tile: TileAnalysis, language: Language) -> bool:
    """Turn a jump that follows a loop, and leads to the tile's end, into straight code or an
    `scf.if`. So a late `return` becomes a guard. Returns whether it found one."""
    region = tile.loop.regions[0]
    blocks = [tile.within(it)[-1].block for it in working_loops(tile)]
    for block in (it for own in blocks for it in (own, *blocks_after(own))):
        jump = terminator(block)
        targets, operands = list(jump.successors), unwrapped(jump.operands)
        is_final = all(terminator(it).name == YIELD.name and it not in blocks for it in targets)
        if jump.name not in _JUMPS or not is_final:
            continue
        builder, types = Builder.before(jump), [it.type for it in tile.loop.results]
        if len(targets) == 1:
            results = _copy_block(builder, targets[0], operands)
        else:
            branch = builder.op("scf.if", [operands.pop(0)], types, regions=2)
            for arm, target in enumerate(targets):
                with builder.at(builder.block(branch, region=arm)):
                    builder.op("scf.yield", _copy_block(builder, target, operands))
                del operands[: len(target.arguments)]
            results = unwrapped(branch.results)
        builder.op(YIELD.name, results)
        jump.erase()
        reached = [it for each in region.blocks for it in terminator(each).successors]
        waste = Builder.before(tile.loop).op("scf.execute_region", regions=1)
        for target in {it for it in targets if it not in reached}:
            target.append_to(waste.regions[0])
        language.discard([waste])
        return True
    return False


def _copy_block(builder: Builder, block: Block, arguments: list[Value]) -> list[Value]:
    """Copy a block's ops, and return the values that it yields."""
    *ops, end = ops_of(block)
    copies = dict(zip(unwrapped(block.arguments), arguments, strict=False))
    copy_ops(builder, ops, copies)
    return [copies.get(it, it) for it in unwrapped(end.operands)]


def isolate_a_bound(tile: TileAnalysis, language: Language) -> bool:
    """Where a bound or a guard comes out of a branch or a loop that also does other work, give it
    a copy with only its own ops, which a plan can run. Returns whether it found one."""
    loops = working_loops(tile)
    pending = [it for loop in loops for it in unwrapped(loop.operands)[:BOUNDS]]
    pending += [it for loop in loops for it in tile.conditions_of(loop.block)]
    seen = set(pending)
    while pending:
        value = pending.pop()
        if (op := defining_op(value)) is None or tile.slices.allow(value):
            continue
        inputs = captured(op)
        if own_name(op) in ("scf.if", "scf.for"):
            part, footprints = Part(op, [value]), tile.footprints
            inputs = part.inputs
            is_less = len(part.results) < len(op.results) or footprints.effects(op) & Effect.WRITES
            is_free = all(
                language.can_copy(it)
                and not footprints.effects(it) & Effect.WRITES
                and not footprints.conflict(it, op)
                for it in part.ops
            )
            if is_less and is_free:
                value.replace_all_uses_with(part.copy(Builder.before(op))[value])
                return True
        pending += (fresh := [it for it in inputs if it not in seen])
        seen.update(fresh)
    return False
