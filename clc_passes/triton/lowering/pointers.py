"""Follows a kernel's pointers, to find those that it only reads through."""

from collections.abc import Iterator
from typing import Any

from ...analysis.effects import OP_TABLE, Effect, Trait, effects_of
from ...compiler.isolation import isolated
from . import ttir

_PRINT = ttir.opaque("tt.print")
_YIELD, _CONDITION, _IF = (ttir.opaque(f"scf.{it}") for it in ("yield", "condition", "if"))
_LOOP_BOUNDS = 3


@isolated
def written_pointers(text: str) -> list[bool]:
    """For each pointer or descriptor that the kernel takes, whether it may be written through."""
    module = ttir.parse(text)
    kernel = next(op for op in module.body if op.operation.name == ttir.FUNC)
    parameters = kernel.regions[0].blocks[0].arguments
    return [_may_be_written(it) for it in parameters if ttir.is_pointer_or_descriptor(it)]


def _may_be_written(pointer: Any) -> bool:
    pending, seen = [pointer], {pointer}
    while pending:
        for use in pending.pop().uses:
            for value in _flows_to(use.owner.operation, use.operand_number):
                if value is None:
                    return True
                if value not in seen:
                    seen.add(value)
                    pending.append(value)
    return False


def _flows_to(op: Any, place: int) -> Iterator[Any]:
    """Yield the values derived from an operand, and None for a write or an unknown use."""
    effects = effects_of(op) & ~Effect.GROUP_SYNC
    if op.name == ttir.FOR:
        yield from _carried(op, place - _LOOP_BOUNDS)
    elif op.name == ttir.WHILE:
        yield from _carried(op, place)
    elif op.name == _YIELD:
        yield from _carried(op.parent, place)
    elif op.name == _CONDITION:
        yield op.parent.results[place - 1]
        yield op.parent.regions[1].blocks[0].arguments[place - 1]
    elif not effects and _gives_addresses(op):
        yield from op.results
    elif effects & ~Effect.OBSERVES != Effect.READS and op.name != _PRINT:
        yield None


def _gives_addresses(op: Any) -> bool:
    is_step = len(op.results) and not len(op.regions) and not OP_TABLE.has(op, Trait.CALLS)
    return bool(is_step) and all("!tt." in str(it.type) for it in op.results)


def _carried(op: Any, place: int) -> Iterator[Any]:
    """Yield the values that receive a loop's initial value, or one that a region yields."""
    if op.name == ttir.FOR:
        yield op.regions[0].blocks[0].arguments[place + 1]
    if op.name == ttir.WHILE:
        yield op.regions[0].blocks[0].arguments[place]
    else:
        yield op.results[place] if op.name in (ttir.FOR, _IF) else None
