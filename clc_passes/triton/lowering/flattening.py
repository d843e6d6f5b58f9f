"""Allows `flatten` only where Triton can fuse and pipeline the loop without changing results.

Triton's pipeliner moves a tile's loads, and all that they depend on, ahead of earlier code, with no
check for aliases. So a tile may only load, compute, and then write.
"""

import itertools
import warnings
from collections.abc import Iterator

from ...analysis.dependence import Walk
from ...analysis.effects import OP_TABLE, Effect, Trait, effects_of
from ...analysis.effects.accesses import write_operator
from ...analysis.effects.ops import only_picks_cache
from ...analysis.flow import is_carried
from ...analysis.grid_ids import grid_id
from ...analysis.persistent_kernel import PersistentKernel
from ...compiler.diagnostics import source_position
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import ancestors, descendants, own_name, terminator
from . import ttir

_MAY_TOUCH_MEMORY = Effect.READS | Effect.WRITES | Effect.EXTERNAL | Effect.UNKNOWN
_DEPENDS_ON_WORKER = Effect.OBSERVES | Effect.BY_WORKER | Effect.EXTERNAL | Effect.UNKNOWN


def is_safe(kernel: PersistentKernel) -> bool:
    """Whether a kernel may keep `even_tiles`. Warns if not."""
    # Triton could move the claim of the next tile to other warps than the issuer's.
    specialized = (op for op in kernel.tile if ttir.WARP_SPECIALIZE in op.attributes)
    for op, cause in itertools.chain(
        ((op, "this warp_specialize=True") for op in specialized), hazards(kernel)
    ):
        file, line, _ = source_position(op.location)
        message = (
            f"flatten=True is ignored, since Triton cannot safely overlap tiles that have {cause}; "
            "change that line, or leave flatten out"
        )
        warnings.warn_explicit(message, RuntimeWarning, file, line)
        return False
    return True


def hazards(kernel: PersistentKernel) -> Iterator[tuple[Operation, str]]:
    """Yield each op that forbids running a tile's loads during the previous tile, and why."""
    body = [op for op in descendants(kernel.issuer.loop) if ttir.is_opaque(op)]
    return itertools.chain(
        _plans(kernel),
        _obstacles(body),
        _loads_of_own_stores(kernel, body),
        _invariant_loops(kernel, body),
    )


def _plans(kernel: PersistentKernel) -> Iterator[tuple[Operation, str]]:
    if kernel.wants_plan:
        yield kernel.pieces[0].split or kernel.issuer.loop, "a split, or the order `longest-first`"


def _loads_of_own_stores(
    kernel: PersistentKernel, body: list[Operation]
) -> Iterator[tuple[Operation, str]]:
    """Yield the loads that may legally read what the worker's previous tile wrote.

    Any two pointers may be equal. But if a load depends only on its tile, another worker could have
    run it during that write, so a race-free kernel cannot read the same place. This argument fails
    if the load depends on the worker, or if the author has fixed the number of workers.
    """
    dependence, effects = kernel.dependence, kernel.code.effects
    writes = [op for op in body if _is_write(op)]
    if not writes:
        return
    written = frozenset[object]().union(*map(dependence.memory.touched_by, writes))
    walk, workers = Walk(), kernel.options.max_workers
    for load in (op for op in body if _is_load(op)):
        sources = dependence.sources(walk, unwrapped(load.operands), [load.block])
        if (
            any(effects[op] & _DEPENDS_ON_WORKER for op in sources)
            or any(map(is_carried, walk.values))
            or workers == 1
            or (workers and written & dependence.memory.touched_by(load))
        ):
            yield load, "this load, which may read what the worker's previous tile stored"


def _invariant_loops(
    kernel: PersistentKernel, body: list[Operation]
) -> Iterator[tuple[Operation, str]]:
    """Yield the loops that are the same in every tile. Triton before 3.9 crashes on fusing them."""
    for loop in (op for op in body if op.name == ttir.FOR):
        if not kernel.code.having(Effect.READS | Effect.WRITES, descendants(loop)):
            walk = Walk()
            ids = map(grid_id, kernel.dependence.sources(walk, unwrapped(loop.results)))
            if not (any(it and it.names_tile for it in ids) or any(map(is_carried, walk.values))):
                yield loop, "this loop, which is the same for every tile"


def _obstacles(body: list[Operation]) -> Iterator[tuple[Operation, str]]:
    loads = [op for op in body if _is_load(op)]
    loops = {it for op in loads for it in ancestors(op) if it.name in (ttir.FOR, ttir.WHILE)}
    before_last_load = set(body[: body.index(loads[-1])] if loads else ())
    for op in body:
        if _is_write(op):
            if op in before_last_load or not loops.isdisjoint(ancestors(op)):
                yield op, "this write before a load"
        elif ttir.is_true(op, "isVolatile"):
            yield op, "this volatile load"
        elif not _is_load(op) and not _only_computes(op):
            yield op, f"this '{own_name(op)}'"


def _is_load(op: Operation) -> bool:
    effects = effects_of(op) & ~Effect.OBSERVES if only_picks_cache(op) else effects_of(op)
    return effects == Effect.GROUP_SYNC | Effect.READS


def _is_write(op: Operation) -> bool:
    """A compare-and-swap does not count as a plain write, since it may take a lock."""
    return Effect.GROUP_SYNC | Effect.WRITES in effects_of(op) and write_operator(op) != "swap"


def _only_computes(op: Operation) -> bool:
    if "pure" in op.attributes:
        return ttir.is_true(op, "pure") and not effects_of(op) & _MAY_TOUCH_MEMORY
    is_structure = len(op.regions) or op == terminator(op.block) or op.name == ttir.ASSUME
    has_effects = effects_of(op) & ~Effect.GROUP_SYNC or OP_TABLE.has(op, Trait.CALLS)
    return bool(is_structure or len(op.results)) and not has_effects


def keep_bounds_in_order(loops: list[Operation]) -> None:
    """Clamp each loop's end to its start. Triton before 3.9 runs a fused backward range once."""
    for inner in loops:
        start, end, *_ = unwrapped(inner.operands)
        inner.operands[1] = Builder.before(inner).expr("arith.maxsi", [start, end], end.type).value
