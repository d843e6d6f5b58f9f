"""Finds Triton's own reasons why tiles cannot be cut, and reports them at the user's line."""

import re
from typing import Any

from ...analysis.cuts import refusal as refusals
from ...analysis.cuts.refusal import CannotCutError
from ...analysis.effects import Effect, effects_of
from ...analysis.verdict import Verdict
from ...contract.options import LoopOptions
from ...dialect.plan_ops import JOIN_PIECES, SPLIT_RANGE
from ...errors import OpError
from ...frontend import Draft
from ...ir.bindings import Operation
from ...ir.locations import outside, place_of
from ...ir.traversal import descendants
from . import ttir
from .loop_safety import join_in_cluster

_warned: dict[Any, Any] = {}
"""The registry for Python's `warnings`, so that a kernel's other configs do not warn again."""


class StaysWholeError(Exception):
    """`split=True` cannot be honoured. The kernel is then lowered again with `split=False`."""


def wants_derived(options: LoopOptions, ops: list[Operation]) -> bool:
    return bool(options.split) and not any(op.name == SPLIT_RANGE.name for op in ops)


def check_may_derive(ops: list[Operation], verdict: Verdict) -> None:
    """Raise `StaysWholeError` if a kernel, which has no loop yet, cannot get a derived split."""
    for op in ops:
        if ttir.WARP_SPECIALIZE in op.attributes or op.name == ttir.opaque("ttg.warp_specialize"):
            raise stays_whole_error(
                CannotCutError(op, "this specializes warps", "call `split_range` yourself")
            )
    if (cause := verdict.against_auto) and Effect.SIGNALS not in effects_of(cause.op):
        raise stays_whole_error(CannotCutError(cause.op, f"{cause.subject} {cause.cause}"))


def check_joins(kernel: Operation, blocks: int, is_derived: bool) -> None:
    for join in (op for op in descendants(kernel) if op.name == JOIN_PIECES.name):
        if cause := join_in_cluster(kernel, join, blocks):
            refusal = CannotCutError(join, cause)
            raise stays_whole_error(refusal) if is_derived else refusal


def check_lengths_are_fixed(draft: Draft) -> None:
    """Raise `StaysWholeError` if a kernel with a derived split may change its own lengths."""
    if write := draft.cost_sources().doubtful_write:
        cause = "this may write the memory that the loop's range is loaded from"
        fix = "pass the output and the lengths as two arguments of their own"
        raise stays_whole_error(CannotCutError(write, cause, fix))


def stays_whole_error(refusal: OpError) -> StaysWholeError:
    file, line = place_of(outside(refusal.location, ttir.LIBRARY_FOLDERS)) or ("<unknown>", 0)
    return StaysWholeError(f"{file}:{line}: {refusal.message}")


def warn_of_whole_tiles(reason: str) -> None:
    found = re.fullmatch(r"(.*?):(\d+): (.*)", reason, re.S)
    place = (found[1], int(found[2])) if found else None
    refusals.warn_of_whole_tiles(found[3] if found else reason, place, _warned)
