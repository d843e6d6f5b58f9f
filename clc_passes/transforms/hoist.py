"""Moves the set-up that is the same for every tile out of a loop's body."""

from collections.abc import Hashable

from ..analysis.barriers import is_block_barrier
from ..analysis.code import KernelCode
from ..analysis.grid_ids import grid_id
from ..analysis.shared_memory import LOADS, SharedMemoryUse
from ..analysis.thread_values import is_pure, is_worker_id
from ..dialect.addresses import is_shared
from ..dialect.loop import options_of
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.symbols import referenced_symbol
from ..ir.traversal import attribute, defining_op, descendants

_STORES = ("memref.store", "vector.store", "vector.maskedstore", "llvm.store")
_STRUCTURE = ("scf.for", "scf.if", "scf.yield")
_ANY_BUFFER = "any"


def hoist_set_up(loop: Operation, code: KernelCode) -> None:
    """Hoist pure ops, and the loads and shared-memory stores that open the body.

    A plain load that every block makes cannot see another block's store without a race, so its
    value is the same for every tile.
    """
    body = descendants(loop)
    use = SharedMemoryUse(code)
    set_up = _invariant_ops(loop, use, with_shared_memory=True)
    moved = {inner for op in set_up for inner in (op, *descendants(op))}
    prepared = _buffers([op for op in moved if op.name in LOADS + _STORES], use)
    rest = [op for op in body if op not in moved] + code.called
    writers = use.writers(rest)
    overwritten = _buffers(writers, use)
    if any(not _buffers([writer], use) for writer in writers):
        overwritten.add(_ANY_BUFFER)
    if (
        prepared
        and overwritten
        and (_ANY_BUFFER in prepared | overwritten or prepared & overwritten)
    ):
        set_up = _invariant_ops(loop, use, with_shared_memory=False)
    for op in set_up:
        op.move_before(loop)


def _invariant_ops(
    loop: Operation, use: SharedMemoryUse, with_shared_memory: bool
) -> list[Operation]:
    entry = loop.regions[0].blocks[0]
    varying = set(unwrapped(entry.arguments))
    invariant: list[Operation] = []
    effects_may_move = barriers_may_move = True
    may_be_cut = options_of(loop).split
    for op in (view.operation for view in entry.operations):
        nested = [op, *descendants(op)]
        effects = [it for it in nested if not _has_no_effect(it)]
        is_global_load = [_is_plain(it, LOADS) and not _touches(it, use) for it in effects]
        is_set_up = with_shared_memory and all(map(_is_set_up_effect, effects))
        is_set_up &= barriers_may_move or not any(map(is_block_barrier, effects))
        can_move = not effects or (effects_may_move and (all(is_global_load) or is_set_up))
        can_move &= not (may_be_cut and any(it.name == "scf.for" and it.results for it in nested))
        if can_move and not any(varying.intersection(unwrapped(it.operands)) for it in nested):
            invariant.append(op)
        else:
            varying.update(unwrapped(op.results))
            accesses_nothing = all(map(_is_tile_id, effects))
            effects_may_move &= accesses_nothing or all(is_global_load)
            # A barrier keeps a load that stays in the body from the stores that follow it.
            barriers_may_move &= accesses_nothing
    return invariant


def _has_no_effect(op: Operation) -> bool:
    return is_pure(op) or is_worker_id(op) or op.name in _STRUCTURE


def _is_tile_id(op: Operation) -> bool:
    return grid_id(op) is not None


def _is_plain(op: Operation, names: tuple[str, ...]) -> bool:
    ordering = attribute(op, "ordering")
    is_atomic = ordering is not None and ordering.value != 0
    return op.name in names and "volatile_" not in op.attributes and not is_atomic


def _touches(op: Operation, use: SharedMemoryUse) -> bool:
    return any(map(use.may_point_to, unwrapped(op.operands)))


def _is_set_up_effect(op: Operation) -> bool:
    if _is_plain(op, _STORES):
        operands = unwrapped(op.operands)
        return any(map(is_shared, operands[1:]))
    return _is_plain(op, LOADS) or (is_block_barrier(op) and len(op.results) == 0)


def _buffers(ops: list[Operation], use: SharedMemoryUse) -> set[Hashable]:
    return {_buffer(it) for op in ops for it in unwrapped(op.operands) if use.may_point_to(it)}


def _buffer(address: Value) -> Hashable:
    """A name for the allocation that a shared address lies in."""
    while (op := defining_op(address)) is not None:
        if op.name == "memref.get_global" and 0 not in address.type.shape:
            return "global", referenced_symbol(op)
        if op.name == "gpu.dynamic_shared_memory":
            return "dynamic"
        if not (op.name.startswith("memref.") and is_pure(op) and len(op.operands) > 0):
            return _ANY_BUFFER
        address = unwrapped(op.operands)[0]
    is_attribution = address.owner.owner.operation.name == "gpu.func" and is_shared(address)
    return address if is_attribution and not list(address.owner.predecessors) else _ANY_BUFFER
