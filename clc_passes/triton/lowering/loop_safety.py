"""Decides whether a loop over tiles is safe in a Triton kernel, from its IR before any loop."""

import itertools
from collections.abc import Iterator

from ...analysis.code import KernelCode
from ...analysis.effects import Effect
from ...analysis.verdict import Obstacle, Verdict, judge
from ...hardware.targets import Target
from ...ir.bindings import Operation, unwrapped
from ...ir.traversal import defining_op
from ..version import triton_features
from . import ttir
from .raising import is_marker
from .specializing import STRIDE, needs_stride, specialized_loops


def has_own_loop(code: KernelCode) -> bool:
    return any(map(is_marker, code.effects))


def judge_kernel(code: KernelCode, target: Target, strategy: str, blocks: int) -> Verdict:
    """Judge a kernel that has no loop over `tiles()`, and would be wrapped in one."""
    searches = [_specialization_obstacles(code, target, strategy), _writes_marked_pure(code)]
    if blocks > 1:
        searches += _cluster_obstacles(code), _mbarriers_in_cluster(code)
    obstacle = next(itertools.chain(*searches), None)
    return Verdict(obstacle) if obstacle else judge(code, target.warp_size)


def judge_written_loop(code: KernelCode, target: Target, strategy: str, blocks: int) -> Verdict:
    for obstacle in _specialization_obstacles(code, target, strategy):
        raise obstacle.error()
    return Verdict(next(_cluster_obstacles(code), None) if blocks > 1 else None)


def join_in_cluster(kernel: Operation, join: Operation, blocks: int) -> str | None:
    """Why Triton cannot compile a join, if it cannot."""
    if blocks > 1 and _miscompiles_clusters(kernel) and _has_tensors(join):
        cause = "the join has a tensor, which Triton before 3.9 miscompiles with num_ctas"
        return f"{cause}; upgrade Triton, or use num_ctas=1"
    return None


def _miscompiles_clusters(kernel: Operation) -> bool:
    """Whether this Triton can mix up the tensors that a loop carries, in a kernel with clusters."""
    return not (triton_features().carries_tensors_in_clusters or ttir.is_gluon(kernel))


def _has_tensors(op: Operation) -> bool:
    return any(str(it.type).startswith("tensor") for it in unwrapped(op.operands))


def _specialization_obstacles(
    code: KernelCode, target: Target, strategy: str
) -> Iterator[Obstacle]:
    """Before Blackwell, Triton's warp specialization fails or does nothing inside most loops."""
    fix = "remove warp_specialize=True"
    for op in specialized_loops(code):
        if target.sm // 10 == 8:
            cause = f"specializes warps, which Triton cannot do in a loop for {target.name}"
            yield Obstacle(op, cause, fix)
        elif needs_stride(code, target) and strategy != STRIDE:
            cause = f"specializes warps, which on {target.name} Triton can do only under a stride"
            yield Obstacle(op, cause, f"use strategy '{STRIDE}', write it in Gluon, or {fix}")


def _cluster_obstacles(code: KernelCode) -> Iterator[Obstacle]:
    miscompiles = _miscompiles_clusters(code.kernel)
    for op in code.effects:
        if ttir.WARP_SPECIALIZE in op.attributes:
            cause = "specializes warps, which Triton then keeps from a cluster's first barrier"
            yield Obstacle(op, cause, "remove warp_specialize=True or num_ctas")
        elif miscompiles and _passes_on_tensors(op):
            cause = "passes on a tensor, which Triton before 3.9 cannot do here with num_ctas"
            yield Obstacle(op, cause, "upgrade Triton")


def _passes_on_tensors(op: Operation) -> bool:
    """Whether `op` carries tensors, and is the loop over `tiles()` or the branch of a `return`."""
    operands = unwrapped(op.operands)
    makers = filter(None, map(defining_op, operands))
    is_ours = len(op.successors) or (op.name == ttir.FOR and any(map(is_marker, makers)))
    return bool(is_ours) and _has_tensors(op)


def _mbarriers_in_cluster(code: KernelCode) -> Iterator[Obstacle]:
    for op in code.having(Effect.INITS):
        cause = "makes an mbarrier that the program's other blocks may reach in another tile"
        yield Obstacle(op, cause, "make it once, before a loop over tiles()")


def _writes_marked_pure(code: KernelCode) -> Iterator[Obstacle]:
    for op in code.having(Effect.WRITES):
        if ttir.is_true(op, "pure"):
            cause = "writes memory but is marked pure, so Triton may move it out of a loop"
            yield Obstacle(op, cause, "pass is_pure=False")
