"""Replaces the marker calls that `tile_count()` and `worker_id()` leave in Triton's IR."""

from ...analysis.code import KernelCode
from ...analysis.dependence import Dependence, Walk
from ...analysis.effects import Effect
from ...contract.options import LoopOptions
from ...dialect.loop import TILE_COUNT
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import descendants, ops_of, replace_op
from . import ttir

_WORKER_ID = ttir.opaque("clc.worker_id")


def raise_markers(module: Operation, options: LoopOptions) -> bool:
    """Replace the markers by ops, and return whether there were any."""
    found = False
    for op in descendants(module):
        if ttir.calls(op, ttir.TILE_COUNT_SYMBOL):
            Builder.before(op).op(TILE_COUNT.name, unwrapped(op.operands))
            op.erase()
        elif ttir.calls(op, ttir.WORKER_ID_SYMBOL):
            if options.max_workers is None:
                raise ttir.refusal(
                    op,
                    "worker_id() needs a bound, to size what it indexes; "
                    "give max_workers to @persistent or to the launch",
                )
            replace_op(op, [Builder.before(op).expr(_WORKER_ID, [], "i32").value])
        else:
            continue
        found = True
    return found


def leading_count(code: KernelCode) -> list[Operation]:
    """Return `tile_count` and the ops that it depends on, which must stay before the new loop."""
    entry, ops = code.kernel.regions[0].blocks[0], set[Operation]()
    for count in (op for op in code.effects if op.name == TILE_COUNT.name):
        earlier = code.own[: code.own.index(count)] if count.block == entry else None
        if earlier is None or code.having(Effect.WRITES, earlier):
            raise ttir.refusal(
                count, "tile_count() comes after a branch or a write; move it to the kernel's top"
            )
        ops |= {count, *Dependence(code).sources(Walk(), unwrapped(count.operands))}
        if any(op.name == ttir.PROGRAM_ID or op.block != entry for op in ops - _inner(ops)):
            raise ttir.refusal(
                count,
                "the count depends on tl.program_id, a branch or a loop; "
                "work it out from the arguments and from loads, alike in every program",
            )
    return [op for op in ops_of(entry) if op in ops]


def _inner(ops: set[Operation]) -> set[Operation]:
    return {inner for op in ops for inner in descendants(op)}


def lower_worker_ids(module: Operation) -> None:
    """Once the loop is lowered, each program is a worker, so its id is the worker's."""
    for op in descendants(module):
        if op.name == _WORKER_ID:
            index = Builder.before(op).expr(ttir.PROGRAM_ID, [], "i32", axis="0 : i32")
            replace_op(op, [index.value])
