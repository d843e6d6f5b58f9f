"""Writes that each piece would repeat, and results that would pass the join by in memory."""

import re
from collections.abc import Hashable

from ...dialect.loop import LOOP
from ...errors import OpError
from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.llvm_enums import AtomicOp
from ...ir.traversal import defining_op, own_name
from ..control_flow import blocks_before
from ..effects import Effect
from ..memory import is_pointer, sides_of_copy
from ..slices import ends_tile
from .tile import CutTile, stored, uncast

_ADDING_WRITES = ("clc.packed_atomic_add", "clc.bulk_reduce", "tt.descriptor_reduce")
_ASSIGN, _TRITON_EXCHANGE = 3, 10
_MASK = re.compile(r"i1|\w+<.*xi1\b.*")
_EXCHANGES = {
    "memref.atomic_rmw": ("kind", _ASSIGN, 0),
    "llvm.atomicrmw": ("bin_op", AtomicOp.XCHG, 1),
    "tt.atomic_rmw": ("atomic_rmw_op", _TRITON_EXCHANGE, 1),
}
"""The attribute that has the kind of an atomic, the kind that is a store, and its operand."""


def global_writes(tile: CutTile) -> list[Operation]:
    """Of those ops that run for each piece."""

    def writes(op: Operation) -> bool:
        reached = tile.code.with_called([op])
        effects = tile.code.effects
        return any(Effect.WRITES in effects[it] and tile.memory.writes_global(it) for it in reached)

    return list(filter(writes, tile.each))


def accumulates(tile: CutTile, op: Operation) -> bool:
    """Whether a write combines its value with what is there."""
    if sides_of_copy(op):
        return "reduce" in str(unwrapped(op.operands)[0].type)
    is_atomic = Effect.OBSERVES in tile.code.effects[op] and _exchanged(op) is None
    return is_atomic or own_name(op) in _ADDING_WRITES


def check_writes(tile: CutTile) -> None:
    for op in global_writes(tile):
        if accumulates(tile, op):
            differs = tile.acts_on_piece(op)
        else:
            address, masks = address_and_masks(op)
            differs = (
                tile.is_of_piece(*address)
                or any(_picks_a_piece(tile, it) for it in masks)
                or _is_in_one_piece(tile, op)
            )
        if not (differs or _leaves_tile(tile, op)):
            raise OpError(
                op,
                "writes the same place for each piece of a tile; move it after a "
                "'clc.join_pieces', or make its address follow the piece's range",
            )
    _check_reads_after_join(tile)


def _exchanged(op: Operation) -> Value | None:
    name, kind, position = _EXCHANGES.get(own_name(op), ("", 0, 0))
    is_store = name and op.attributes[name].value == kind
    return unwrapped(op.operands)[position] if is_store else None


def _place(access: Operation, side: int) -> list[Value]:
    if sides := sides_of_copy(access):
        return [sides[side]]
    operands, value = unwrapped(access.operands), stored(access) or _exchanged(access)
    if value is not None:
        operands.remove(value)
    return operands


def address_and_masks(access: Operation, side: int = 1) -> tuple[list[Value], list[Value]]:
    """For a copy, `side` is 0 for its source and 1 for its destination."""
    place = _place(access, side)
    masks = [it for it in place if _MASK.fullmatch(str(it.type))]
    return [it for it in place if it not in masks], masks


def _picks_a_piece(tile: CutTile, mask: Value) -> bool:
    """Whether it asks that something of the piece equals a value. A mere bound holds in many."""
    op = defining_op(uncast(mask))
    if op is not None and own_name(op) == "arith.andi":
        return any(_picks_a_piece(tile, it) for it in unwrapped(op.operands))
    return _is_equality(op) and tile.is_of_piece(mask)


def _is_equality(op: Operation | None) -> bool:
    return bool(op and own_name(op) == "arith.cmpi" and op.attributes["predicate"].value == 0)


def _is_in_one_piece(tile: CutTile, op: Operation) -> bool:
    """Whether it is under `if start == lo` or `if stop == hi`."""
    if tile.split is None:
        return False
    ends = zip(unwrapped(tile.split.results), unwrapped(tile.split.operands), strict=False)
    pairs = [{own, tile.dependence.meaning(uncast(whole))} for own, whole in ends]
    for inner in tile.within(op)[:-1]:
        branch = inner.parent
        if own_name(branch) == "scf.if" and inner.block == branch.regions[0].blocks[0]:
            test = defining_op(unwrapped(branch.operands)[0])
            if test and _is_equality(test):
                compared = {tile.dependence.meaning(uncast(it)) for it in unwrapped(test.operands)}
                if compared in pairs:
                    return True
    return False


def _leaves_tile(tile: CutTile, op: Operation) -> bool:
    """Whether it is on a way out of the tile that passes the split by. That tile is not cut."""
    split = tile.split
    if split is None or tile.differs_in_cluster(tile.conditions_of(split.block)):
        return False
    around_split = {it.block for it in tile.within(split)}
    for place in tile.within(op):
        if place.block in around_split:
            return False
        if place.parent.name == LOOP.name:
            return _are_apart(place.block, tile.within(split)[-1].block)
        if ends_tile(place.parent) and not _follows_split(tile, split, place):
            return True
    return False


def _are_apart(one: Block, other: Block) -> bool:
    return one not in blocks_before([other]) and other not in blocks_before([one])


def _follows_split(tile: CutTile, split: Operation, op: Operation) -> bool:
    """Whether a way to `op` may lead through the split. Triton's exits are side by side."""
    own, is_inside = tile.code.own, split.block in {it.block for it in tile.within(op)[1:]}
    return is_inside and own.index(op) > own.index(split)


def _check_reads_after_join(tile: CutTile) -> None:
    """The code after the join finds the last piece's own memory, unless it writes that first."""
    stale: set[Hashable] = set()
    for op in tile.each if tile.once else ():
        if (written := _written(tile, op) - stale) and tile.acts_on_piece(op):
            stale |= written
    for op in tile.once if stale else ():
        if Effect.READS in tile.code.effects[op] and stale & _buffers(tile, op, side=0):
            raise OpError(
                op,
                "reads what one piece alone has written, after the join; load that before the "
                "join, and pass it through",
            )
        stale -= _written(tile, op)


def _written(tile: CutTile, op: Operation) -> set[Hashable]:
    is_written = Effect.WRITES in tile.code.effects[op] and "barrier" not in op.name
    if not is_written or tile.memory.writes_global(op):
        return set()
    return _buffers(tile, op, side=1)


def _buffers(tile: CutTile, op: Operation, side: int) -> set[Hashable]:
    """What its pointers are made from. This tells shared buffers apart, as `Memory` does not."""
    place, found = _place(op, side), set[Hashable]()
    for pointer in place if sides_of_copy(op) else filter(is_pointer, place):
        while (maker := defining_op(pointer)) is not None and not len(maker.regions):
            if (source := next(filter(is_pointer, unwrapped(maker.operands)), None)) is None:
                break
            pointer = source
        found.add(tile.dependence.meaning(pointer))
    return found
