"""Follows values forwards, to tell those that only steer a pipeline from those that affect data."""

import enum
import re
from collections.abc import Callable, Iterable

from ...dialect.addresses import is_shared
from ...dialect.loop import YIELD
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import own_name
from ..effects import OP_TABLE, Effect, Space
from ..effects.accesses import sides_of_copy, space_of, stored
from ..memory import is_pointer
from ..reductions.carried import BOUNDS, element_type
from ..reductions.terms import BOOLEAN
from .tile import TileAnalysis


class Sink(enum.Enum):
    """What a value ends up affecting."""

    PIPELINE = enum.auto()
    """A barrier, a stage of shared memory, or whether a copy into one starts."""
    SOURCE = enum.auto()
    """The address from which such a copy reads."""
    DATA = enum.auto()
    """A value, or an access that bypasses the pipeline."""


def is_of_hardware(value: Value) -> bool:
    """Whether the value is the address of a stage or a barrier, or an instruction's descriptor."""
    type_ = str(value.type)
    is_local = is_shared(value) or space_of(value) in (Space.SHARED, Space.OTHER)
    return is_local or any(re.match(it, type_) for it in OP_TABLE.worker_types)


def sinks_of(
    tile: TileAnalysis,
    roots: Iterable[Value],
    ends: Callable[[Operation, int], bool] = lambda *_: False,
) -> list[tuple[Sink, Operation]]:
    """The ops that `roots` end up affecting.

    The walk stops where `ends(op, operand_index)` holds.
    """
    found: list[tuple[Sink, Operation]] = []
    pending = list(roots)
    seen = set(pending)
    while pending:
        value = pending.pop()
        for use in value.uses:
            op, position = use.owner.operation, use.operand_number
            if op not in tile.code.effects or ends(op, position):  # A DSL may leave stray users.
                continue
            following, controlled = _passed_on(tile, op, position)
            if following is None:
                found.append((_sink(tile, op, value), op))
            found += [(_sink(tile, it, None), it) for it in controlled]
            for fresh in (it for it in following or () if it not in seen):
                seen.add(fresh)
                if is_of_hardware(fresh):
                    found.append((Sink.PIPELINE, op))
                else:
                    pending.append(fresh)
    return found


def _passed_on(
    tile: TileAnalysis, op: Operation, position: int
) -> tuple[list[Value] | None, list[Operation]]:
    """The values that an operand flows into, or None at a sink, and the ops that it controls."""
    name, footprints = own_name(op), tile.footprints
    if op.name == YIELD.name:
        return None, []
    if name in ("scf.yield", "scf.condition") or name.endswith(".return"):
        op, name = op.parent, own_name(op.parent)
        if name == "scf.if":
            return [unwrapped(op.results)[position]], []
        position = position + BOUNDS if name == "scf.for" else position
    if name == "scf.for" and position >= BOUNDS:
        at = position - BOUNDS
        return [unwrapped(op.regions[0].blocks[0].arguments)[1 + at], unwrapped(op.results)[at]], []
    if name.startswith("scf."):
        blocks = (it for region in op.regions for it in region.blocks)
        arguments = [it for block in blocks for it in unwrapped(block.arguments)]
        inside = (
            it for it in footprints.parts(op)[1:] if footprints.own_effects(it) & ~Effect.BY_THREAD
        )
        return [*unwrapped(op.results), *arguments], list(inside)
    if footprints.only_computes(op) and not name.startswith("clc."):
        return unwrapped(op.results), []
    return None, []


def _sink(tile: TileAnalysis, op: Operation, operand: Value | None) -> Sink:
    effects, memory = tile.footprints.own_effects(op), tile.memory
    if op.name.startswith("clc.") and not effects:
        return Sink.PIPELINE if op.name == YIELD.name else Sink.DATA
    is_copy = sides_of_copy(op) or effects & (Effect.BULK_IN | Effect.COPIES_IN)
    has_global = any(is_pointer(it) and not is_of_hardware(it) for it in unwrapped(op.operands))
    if is_copy and has_global and memory.may_be_shared(op):
        if tile.footprints.global_writes(op):
            return Sink.DATA
        return Sink.PIPELINE if operand is None or element_type(operand) == BOOLEAN else Sink.SOURCE
    is_plain = effects & (Effect.READS | Effect.WRITES) and Effect.SHARED not in effects
    if is_plain and (
        memory.reads_global(op) or stored(op) is not None or not memory.may_be_shared(op)
    ):
        return Sink.DATA
    return Sink.DATA if operand in {stored(op)} - {None} else Sink.PIPELINE
