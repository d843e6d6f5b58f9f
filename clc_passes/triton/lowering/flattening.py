"""Keeps `flatten` to the loops that Triton can fuse and pipeline with their meaning intact.

Its pipeliner runs a tile's loads, and all that they depend on, ahead of earlier code, with no check
for aliases. So a tile may only load, compute, and then write.
"""

import warnings
from collections.abc import Iterator

from ...compiler.diagnostics import source_position
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import ancestors, descendants
from . import ttir


def _tt(*names: str) -> set[str]:
    return {ttir.opaque(f"tt.{name}") for name in names}


_LOADS = _tt("load", "descriptor_load", "descriptor_gather")
_WRITES = _tt("store", "atomic_rmw", "descriptor_store", "descriptor_scatter", "descriptor_reduce")
_COMPUTES = _tt(
    "addptr", "advance", "approx_divf", "bitcast", "broadcast", "cat", "clampf", "dot",
    "dot_scaled", "expand_dims", "fp_to_fp", "gather", "histogram", "int_to_ptr", "join",
    "make_range", "make_tensor_descriptor", "make_tensor_ptr", "map_elementwise",
    "map_elementwise.return", "mulhiui", "precise_divf", "precise_sqrt", "ptr_to_int", "reduce",
    "reduce.return", "reshape", "scan", "scan.return", "splat", "split", "trans", "unsplat",
) | {ttir.POISON, ttir.ASSUME}  # fmt: skip
_COMPUTING_DIALECTS = tuple(map(ttir.opaque, ("arith.", "math.", "scf.")))


def prepare(loop: Operation) -> None:
    """Ready a loop that has `even_tiles` for Triton, or else take that off, with a warning."""
    body = [op for op in descendants(loop) if ttir.is_opaque(op)]
    for op, cause in _obstacles(body):
        file, line, _ = source_position(op.location)
        message = (
            f"flatten=True is ignored, since Triton cannot safely overlap tiles that have {cause}; "
            "change that line, or leave flatten out"
        )
        warnings.warn_explicit(message, RuntimeWarning, file, line)
        del loop.attributes["even_tiles"]
        return
    for op in body:
        if op.name == ttir.FOR:
            _keep_bounds_in_order(op)


def _obstacles(body: list[Operation]) -> Iterator[tuple[Operation, str]]:
    loads = [op for op in body if op.name in _LOADS]
    loops = {it for op in loads for it in ancestors(op) if it.name in (ttir.FOR, ttir.WHILE)}
    before_last_load = set(body[: body.index(loads[-1])] if loads else ())
    for op in body:
        if op.name in _WRITES:
            if op in before_last_load or not loops.isdisjoint(ancestors(op)):
                yield op, "this write before a load"
        elif ttir.WARP_SPECIALIZE in op.attributes:  # It could give the claim to other warps.
            yield op, "this warp_specialize=True"
        elif _is_true(op, "isVolatile"):
            yield op, "this volatile load"
        elif op.name not in _LOADS and not _only_computes(op):
            yield op, f"this '{ttir.own_name(op)}'"


def _only_computes(op: Operation) -> bool:
    return op.name in _COMPUTES or op.name.startswith(_COMPUTING_DIALECTS) or _is_true(op, "pure")


def _is_true(op: Operation, name: str) -> bool:
    return name in op.attributes and op.attributes[name].value


def _keep_bounds_in_order(inner: Operation) -> None:
    """Before 3.9, Triton's fusion runs a loop once if its end lies below its start."""
    start, end, *_ = unwrapped(inner.operands)
    inner.operands[1] = Builder.before(inner).expr("arith.maxsi", [start, end], end.type).value
