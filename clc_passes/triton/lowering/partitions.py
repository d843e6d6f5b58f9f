"""Handles Gluon's `warp_specialize`.

That op has a default partition and *worker partitions*, which is Gluon's term and unrelated to a
persistent kernel's workers. A worker partition can use only the op's operands.
"""

import itertools
import math
from collections.abc import Callable

from ...analysis.code import KernelCode
from ...analysis.effects import Effect
from ...analysis.roles import Role
from ...dialect.loop import LOOP, options_of
from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.builder import Builder
from ...ir.symbols import Callees
from ...ir.traversal import ancestors, attribute, children, defining_op, descendants, replace_op
from ..version import triton_features
from . import ttir

SPECIALIZE = ttir.opaque("ttg.warp_specialize")
_WORKERS = ttir.opaque("ttg.warp_specialize.partitions")
_WARPS = "partitionNumWarps"
_PROPERTIES = (_WARPS, "requestedRegisters")
_GROUP_WARPS = 4
_COPIED_INTO_PARTITIONS = ("arith.constant", ttir.opaque("arith.constant"), *ttir.GRID_READS)


def specializations(kernel: Operation) -> list[Operation]:
    return [op for op in descendants(kernel) if op.name == SPECIALIZE]


def partition_of(op: Operation) -> Block | None:
    """The first block of the partition that holds `op`."""
    for inner, outer in itertools.pairwise((op, *ancestors(op))):
        if outer.name in (SPECIALIZE, _WORKERS):
            return inner.block.region.blocks[0]
    return None


def specialization_of(partition: Block) -> Operation:
    owner = partition.owner.operation
    return owner.parent if owner.name == _WORKERS else owner


def holder_of_roles(kernel: Operation) -> Operation | None:
    """The `warp_specialize` whose partitions have the kernel's loops."""
    partition = next((partition_of(op) for op in descendants(kernel) if op.name == LOOP.name), None)
    return None if partition is None else specialization_of(partition)


def worker_warps(op: Operation) -> int | None:
    """How many warps run `op`, or None if it is not in a worker partition."""
    partition = partition_of(op)
    if partition is None or partition.owner.operation.name != _WORKERS:
        return None
    specialize = specialization_of(partition)
    return specialize.attributes[_WARPS][_worker_blocks(specialize).index(partition)]


def find_roles(
    kernel: Operation, loops: list[Operation], callees: Callees, default_warps: int
) -> tuple[Role, ...] | None:
    """Return a role for each loop, or None if the loops are not in partitions.

    Triton places the warps later, so the ranges here are nominal. The issuer's comes first.
    """
    if partition_of(loops[0]) is None:
        return None
    named = [loop for loop in loops if options_of(loop).issuer]
    if len(named) > 1:
        raise ttir.refusal(named[1], "only one partition may claim tiles; remove one issuer=True")
    issuer = (named or _first_in_pipeline(KernelCode(kernel, callees), loops))[0]
    roles, start = [], 0
    for loop in (issuer, *(it for it in loops if it != issuer)):
        end = start + (worker_warps(loop) or default_warps)
        roles.append(Role(loop, range(start, end), is_issuer=loop == issuer, needs_guard=False))
        start = end
    return tuple(roles)


def _first_in_pipeline(code: KernelCode, loops: list[Operation]) -> list[Operation]:
    """Sort the loops so that one that loads for the others is first.

    That loop should be the issuer, since no role can get far ahead of the issuer.
    """

    def rank(loop: Operation) -> tuple[bool, ...]:
        ops = code.with_called(descendants(loop))
        reads = code.having(Effect.READS, ops)
        return (
            not code.having(Effect.BULK_IN | Effect.COPIES_IN, ops),
            all(Effect.SHARED in code.effects[op] for op in reads),
        )

    return sorted(loops, key=rank)


def inline_captures(kernel: Operation) -> None:
    """Let worker partitions use the kernel's values directly, so that analyses can follow them."""
    for specialize in specializations(kernel):
        holder = _operand_holder(specialize)
        for block in _worker_blocks(specialize):
            for value in unwrapped(holder.operands):
                unwrapped(block.arguments)[0].replace_all_uses_with(value)
                block.erase_argument(0)
        _set_operands(holder, [])


def restore_captures(kernel: Operation) -> None:
    """Undo `inline_captures`: pass each outside value that a partition now uses as an operand."""
    for specialize in specializations(kernel):
        blocks, captured = _worker_blocks(specialize), dict[Value, list[Value]]()
        for place, block in enumerate(blocks):
            copies: dict[Value, Value] = {}
            for op, index, value in _outside_uses(block):
                source = defining_op(value)
                if source is not None and source.name in _COPIED_INTO_PARTITIONS:
                    if value not in copies:
                        start = Builder.before(op).ir.InsertionPoint.at_block_begin(block)
                        copies[value] = unwrapped(source.clone(start).results)[0]
                    op.operands[index] = copies[value]
                    continue
                if value not in captured:
                    added = (it.add_argument(value.type, kernel.location) for it in blocks)
                    captured[value] = unwrapped(added)
                op.operands[index] = captured[value][place]
        _set_operands(_operand_holder(specialize), list(captured))


def in_all_warps(kernel: Operation, builder: Builder, emit: Callable[[], None]) -> None:
    """Make all of the block's warps run the code that `emit` builds.

    Outside a `warp_specialize`, the worker partitions' warps and their padding are parked. So this
    wraps the code in a new one.
    """
    counts = [sum(op.attributes[_WARPS]) for op in specializations(kernel)]
    groups = math.ceil(max(counts, default=0) / _GROUP_WARPS)
    if groups == 0:
        emit()
        return
    warps = f"array<i32: {', '.join([str(_GROUP_WARPS)] * groups)}>"
    specialize = builder.op(SPECIALIZE, regions=2, extra={_WARPS: warps})
    with builder.at(builder.block(specialize, region=1)):
        workers = builder.op(_WORKERS, regions=groups)
    with builder.at(builder.block(specialize)):
        emit()
        builder.op(ttir.opaque("ttg.warp_yield"))
    for block in [builder.block(workers, region=it) for it in range(groups)]:
        with builder.at(block):
            emit()
            builder.op(ttir.opaque("ttg.warp_return"))


def _workers(specialize: Operation) -> Operation:
    return next(op for op in children(specialize) if op.name == _WORKERS)


def _worker_blocks(specialize: Operation) -> list[Block]:
    return [region.blocks[0] for region in _workers(specialize).regions]


def _operand_holder(specialize: Operation) -> Operation:
    return _workers(specialize) if triton_features().partitions_op_has_operands else specialize


def _outside_uses(partition: Block) -> list[tuple[Operation, int, Value]]:
    blocks = list(partition.region.blocks)
    tops = [op.operation for block in blocks for op in block.operations]
    ops = [op for top in tops for op in (top, *descendants(top))]
    defined = ttir.defined_by(ops) | {it for block in blocks for it in unwrapped(block.arguments)}
    uses = ((op, *it) for op in ops for it in enumerate(unwrapped(op.operands)))
    return [(op, index, value) for op, index, value in uses if value not in defined]


def _set_operands(op: Operation, operands: list[Value]) -> None:
    """Replace the op by one with these operands. The bindings cannot change their number."""
    kept = {name: it for name in _PROPERTIES if (it := attribute(op, name)) is not None}
    builder = Builder.before(op)
    remade = builder.op(op.name, operands, op.results.types, regions=len(op.regions), extra=kept)
    for old, new in zip(op.regions, remade.regions, strict=True):
        for block in list(old.blocks):
            block.append_to(new)
    replace_op(op, unwrapped(remade.results))
