"""Derives or proves a Triton kernel's split, and words a refusal at the user's own line."""

import re
import warnings
from typing import Any

from ...analysis.cuts.refusal import CannotCutError
from ...analysis.effects import Effect, effects_of
from ...analysis.verdict import Verdict
from ...contract.options import LoopOptions
from ...dialect.plan_ops import JOIN_PIECES, SPLIT_RANGE
from ...hardware.targets import Target
from ...ir.bindings import Operation
from ...ir.builder import Builder
from ...ir.locations import places_of
from ...ir.traversal import descendants
from ...transforms.derive_split import derive_split
from . import ttir
from .judging import join_in_cluster
from .plan_language import TritonLanguage

_OWN_SOURCES = ("/triton/language/", "/triton/experimental/")
_warned: dict[Any, Any] = {}
"""Python's record of them, by which each config of one kernel does not warn again."""


class StaysWholeError(Exception):
    """Under `split=True`. The kernel is then lowered afresh, as if it had not been asked."""


def wants_derived(options: LoopOptions, ops: list[Operation]) -> bool:
    return bool(options.split) and not any(op.name == SPLIT_RANGE.name for op in ops)


def check_may_derive(ops: list[Operation], verdict: Verdict) -> None:
    """Of a kernel that has yet to get its loop."""
    for op in ops:
        if ttir.WARP_SPECIALIZE in op.attributes or op.name == ttir.opaque("ttg.warp_specialize"):
            raise _whole(CannotCutError(op, "this specializes warps; call `split_range` yourself"))
    if (cause := verdict.against_auto) and Effect.SIGNALS not in effects_of(cause.op):
        raise _whole(CannotCutError(cause.op, f"{cause.subject} {cause.cause}"))


def split(kernel: Operation, target: Target, blocks: int, is_derived: bool) -> None:
    language = TritonLanguage(Builder.before(kernel))
    try:
        if refusal := derive_split(kernel, target.warp_size, language):
            raise refusal
        for join in (op for op in descendants(kernel) if op.name == JOIN_PIECES.name):
            if cause := join_in_cluster(kernel, join, blocks):
                raise CannotCutError(join, cause)
    except CannotCutError as refusal:
        if is_derived:
            raise _whole(refusal) from None
        raise


def _whole(refusal: CannotCutError) -> StaysWholeError:
    places = places_of(refusal.location)
    own = (it for it in places if not any(part in it[0] for part in _OWN_SOURCES))
    file, line = next(own, places[0] if places else ("<unknown>", 0))
    return StaysWholeError(f"{file}:{line}: {refusal}")


def warn_of_whole_tiles(reason: str) -> None:
    found = re.fullmatch(r"(.*?):(\d+): (.*)", reason, re.S)
    file, line, cause = found.groups() if found else ("<options>", 0, reason)
    message = f"split=True leaves the tiles whole: {cause}"
    warnings.warn_explicit(message, RuntimeWarning, file, int(line), registry=_warned)
