"""Whether a Triton kernel may have a loop. It reads the kernel as Triton made it."""

import itertools
from collections.abc import Iterator

from ...analysis.code import Code
from ...analysis.effects import Effect
from ...analysis.verdict import Obstacle, Verdict, judge
from ...hardware.targets import Target
from . import ttir
from .raising import is_marker


def has_own_loop(code: Code) -> bool:
    return any(map(is_marker, code.effects))


def judge_kernel(code: Code, target: Target) -> Verdict:
    """Of a kernel that has no loop over `tiles()`."""
    obstacle = next(itertools.chain(_beyond_triton(code, target), _falsely_pure(code)), None)
    return Verdict(obstacle) if obstacle else judge(code, target.warp_size)


def check_written_loop(code: Code, target: Target) -> None:
    for obstacle in _beyond_triton(code, target):
        raise obstacle.error()


def _beyond_triton(code: Code, target: Target) -> Iterator[Obstacle]:
    """Before Blackwell, Triton's warp specialization fails or does nothing inside a loop."""
    for op in code.effects if target.sm // 10 in (8, 9) else ():
        if ttir.WARP_SPECIALIZE in op.attributes:
            cause = f"specializes warps, which Triton cannot do in a loop for {target.name}"
            yield Obstacle(op, cause, "remove warp_specialize=True")


def _falsely_pure(code: Code) -> Iterator[Obstacle]:
    for op in code.having(Effect.WRITES):
        if ttir.is_true(op, "pure"):
            cause = "writes memory but is marked pure, so Triton may move it out of a loop"
            yield Obstacle(op, cause, "pass is_pure=False")
