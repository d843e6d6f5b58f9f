"""The pass that makes a kernel time its tiles."""

import math
from dataclasses import dataclass

from ..analysis.body_rules import is_request
from ..analysis.verification import verify
from ..dialect import helper_ops
from ..dialect.kernel import LAUNCH, add_parameters, cluster_size, kernels_in
from ..dialect.loop import LOOP, YIELD, has_empty_body
from ..dialect.plan_ops import JOIN_PIECES, PIECE_ID, SPLIT_RANGE
from ..errors import CompileError, OpError
from ..hardware.limits import Dim3
from ..ir.bindings import Operation
from ..ir.builder import Builder, Expr, Exprs
from ..ir.llvm_enums import AtomicOp, Ordering
from ..ir.pass_base import Pass
from ..ir.symbols import symbol_name
from ..ir.traversal import descendants, terminator
from .derive_split import DeriveSplit

RECORD_FIELDS = ("sm", "start", "end")
UNWRITTEN = -1
"""This is above every time as an unsigned number, and below every time as a signed one. So the
first warp's atomic minimum and maximum replace it."""

_FIELD_BYTES = 8
_ENDS = (YIELD.name, "gpu.return", "llvm.return", "func.return")


@dataclass(frozen=True)
class Instrument(Pass):
    """Record each tile's SM, start and end, for a timeline.

    Each kernel gets a last parameter: a pointer to three i64 for each block of the logical grid,
    x fastest, all -1 at the launch. A tile lasts from its first warp's start to its last warp's
    end, by `clc.realtime`. In a kernel without a loop, each block is a tile.

    A kernel with a split needs 16,384 more records after those, for the pieces of cut tiles. The
    upper half of a piece's first field is the index of its tile.
    """

    name = "clc-instrument"

    def apply(self, root: Operation) -> None:
        if not root.context.allow_unregistered_dialects:
            raise CompileError(
                "clc ops are unregistered; set `allow_unregistered_dialects` on the context first"
            )
        verify(root)
        DeriveSplit().apply(root)
        kernels = [it for it in kernels_in(root) if helper_ops.INSTRUMENTED not in it.attributes]
        _check_can_instrument(root, kernels)
        for kernel in kernels:
            builder = Builder.before(kernel)
            (records,) = builder.wrap(add_parameters(kernel, ["!llvm.ptr<1>"]))
            kernel.attributes[helper_ops.INSTRUMENTED] = builder.attribute("unit")
            loops = [op for op in descendants(kernel) if op.name == LOOP.name]
            has_pieces = any(op.name == SPLIT_RANGE.name for op in descendants(kernel))
            cluster = cluster_size(kernel) if has_pieces else None
            for body in [it for it in loops if not has_empty_body(it)] or loops or [kernel]:
                _time(body, records, cluster)


def _check_can_instrument(root: Operation, kernels: list[Operation]) -> None:
    for kernel in kernels:
        if LAUNCH in kernel.attributes or any(map(is_request, descendants(kernel))):
            raise OpError(
                kernel,
                "schedules its own tiles, so they cannot be told apart",
                "instrument a kernel with a 'clc.persistent_loop', before that is lowered",
            )
    names = set(map(symbol_name, kernels))
    for op in descendants(root):
        if op.name == "gpu.launch_func" and op.attributes["kernel"].value[-1] in names:
            raise OpError(
                op,
                "has no buffer to pass for the tiles' times",
                "instrument the 'gpu.module' without its host code",
            )


def _time(body: Operation, records: Expr, cluster: Dim3 | None) -> None:
    """Only the start is read before the tile's work, so that it holds just two registers.

    `cluster` is None unless the kernel has pieces, of which all but the last end at the join.
    """
    blocks = list(body.regions[0].blocks)
    start = Builder.at_start(blocks[0], body.location).expr(helper_ops.REALTIME.name, [], "i64")
    joins = [op for op in descendants(body) if op.name == JOIN_PIECES.name]
    for end in joins + [it for it in map(terminator, blocks) if it.name in _ENDS]:
        builder = Builder.before(end)
        with builder.when(builder.expr("gpu.lane_id", [], "index").eq(0)):
            _record(Expr(builder, records.value), Expr(builder, start.value), cluster)


def _record(records: Expr, start: Expr, cluster: Dim3 | None) -> None:
    builder = records.builder
    end = builder.expr(helper_ops.REALTIME.name, [], "i64")
    sm = builder.expr(helper_ops.SM_ID.name, [], "i32").to("i64")
    x, y, z = _per_axis(builder, "gpu.block_id", "xyz")
    width, height = _per_axis(builder, "gpu.grid_dim", "xy")
    tile = (x + width * (y + height * z)).to("i64")
    if cluster:
        piece = builder.expr(PIECE_ID.name, [], "i32")
        (depth,) = _per_axis(builder, "gpu.grid_dim", "z")
        rank = (z % cluster[2] * cluster[1] + y % cluster[1]) * cluster[0] + x % cluster[0]
        own = (width * height * depth + piece.to("index") * math.prod(cluster) + rank).to("i64")
        is_whole = piece.eq(-1)
        sm, tile = is_whole.select(sm, sm | tile << 32), is_whole.select(tile, own)
    record = builder.offset(records, tile * (len(RECORD_FIELDS) * _FIELD_BYTES))
    updates = ((sm, AtomicOp.MAX), (start, AtomicOp.UMIN), (end, AtomicOp.MAX))
    relaxed = str(Ordering.MONOTONIC)
    for index, (value, kind) in enumerate(updates):
        field = builder.offset(record, index * _FIELD_BYTES)
        builder.op("llvm.atomicrmw", [field, value], ["i64"], bin_op=str(kind), ordering=relaxed)


def _per_axis(builder: Builder, name: str, axes: str) -> Exprs:
    return [builder.expr(name, [], "index", dimension=f"#gpu<dim {axis}>") for axis in axes]
