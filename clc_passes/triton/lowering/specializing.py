"""Gets the loop over tiles inside the partitions that Triton makes for `warp_specialize=True`.

Only then does one tile's epilogue overlap the next one's loads. Triton can partition two kinds of
loop: a counted one, such as that over a run of even tiles, and the loop of its own `clc=True`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...analysis.code import KernelCode
from ...analysis.cost_hints import depends_on_tile
from ...analysis.dependence import Walk
from ...analysis.effects import Effect
from ...analysis.persistent_kernel import PersistentKernel
from ...analysis.verdict import Obstacle
from ...frontend import Draft
from ...hardware.targets import Target
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import descendants, ops_of, own_name, replace_op, users
from ..version import triton_features
from . import flattening, ttir

STRIDE = "static"
_TILE_ARGUMENTS = 3


class Overlap(NamedTuple):
    """How to emit the loop so that Triton can partition it."""

    options: Mapping[str, object]
    """The loop's options that must change."""
    run_attributes: Mapping[str, str] | None
    """The attributes for the loop over a run of tiles. None if Triton's `clc=True` makes it."""
    finish: Callable[[], None]
    """Call it once the loop is lowered. Its changes would mislead the analyses before that."""


def specialized_loops(code: KernelCode) -> list[Operation]:
    return [op for op in code.effects if ttir.WARP_SPECIALIZE in op.attributes]


def needs_stride(code: KernelCode, target: Target) -> bool:
    """On Hopper, Triton partitions the whole kernel, and fails at any loop but a counted one."""
    return target.sm == 90 and bool(specialized_loops(code))


def plan_overlap(draft: Draft, blocks: int) -> Overlap | None:
    """None if consecutive tiles cannot overlap."""
    kernel, target = draft.kernel, draft.form.target
    if needs_stride(kernel.code, target):
        return _overlap_whole_kernel(kernel) if kernel.options.strategy == STRIDE else None
    inner = _main_loop(kernel) if target.has_tensor_memory and blocks == 1 else None
    if inner is None or kernel.verdict.wait or next(flattening.hazards(kernel), None):
        return None
    strategy, options, _ = draft.choice()
    is_asked = ttir.WARP_SPECIALIZE in inner.attributes
    if strategy.name == "clc" and (is_asked or options.even_tiles) and _suits_triton_clc(kernel):
        return Overlap({"even_tiles": False}, None, lambda: _mark(inner))
    if is_asked and (strategy.name == STRIDE or (strategy.name == "atomic" and options.even_tiles)):
        return _overlap_within_runs(kernel, inner)
    return None


def _overlap_whole_kernel(kernel: PersistentKernel) -> Overlap:
    for op, cause in flattening.hazards(kernel):
        cause = f"keeps Triton from specializing warps across tiles: it cannot overlap {cause}"
        raise Obstacle(op, cause, "change it, or remove warp_specialize=True").error()
    return Overlap({"even_tiles": True}, {}, lambda: _branches_to_selects(kernel.op))


def _overlap_within_runs(kernel: PersistentKernel, inner: Operation) -> Overlap | None:
    marks = {ttir.WARP_SPECIALIZE: "unit"}
    if not triton_features().specializes_unfused_loops:
        if depends_on_tile(kernel.dependence.trace(Walk(), unwrapped(inner.operands)[:3])):
            return None
        marks[ttir.FLATTEN] = "unit"
    # Claim after the run, since Triton could move a claim inside it to other warps.
    return Overlap({"even_tiles": True, "claim": "late"}, marks, lambda: _unmark(inner))


def _mark(loop: Operation) -> None:
    loop.attributes[ttir.WARP_SPECIALIZE] = Builder.before(loop).attribute("unit")


def _unmark(loop: Operation) -> None:
    del loop.attributes[ttir.WARP_SPECIALIZE]


def _branches_to_selects(kernel: Operation) -> None:
    """Replace our branches, which only avoid a division, by selects.

    On Hopper, Triton does not specialize a kernel that has an `else`.
    """
    for branch in (op for op in descendants(kernel) if op.name == "scf.if" and len(op.results)):
        if all(op.name.startswith(("arith.", "scf.yield")) for op in descendants(branch)):
            builder, arms = Builder.before(branch), []
            for region in branch.regions:
                *ops, end = ops_of(region.blocks[0])
                builder.move_here(ops)
                arms.append(builder.wrap(end.operands))
            (condition,) = builder.wrap(branch.operands)
            replace_op(branch, [it.value for it in map(condition.select, *arms)])


def _main_loop(kernel: PersistentKernel) -> Operation | None:
    """The tile's only loop, if it is unconditional and multiplies matrices from descriptors."""
    loops = [op for op in kernel.tile if op.name in (ttir.FOR, ttir.WHILE)]
    if [(op.name, op.parent) for op in loops] != [(ttir.FOR, kernel.issuer.loop)]:
        return None
    names = set(map(own_name, descendants(loops[0])))
    multiplies = names & {"tt.dot", "tt.dot_scaled"} and "tt.descriptor_load" in names
    return loops[0] if multiplies and "tt.load" not in names else None


def _suits_triton_clc(kernel: PersistentKernel) -> bool:
    """Triton's CLC loop repeats the whole kernel and claims early, so it can carry no values."""
    carried = unwrapped(kernel.issuer.loop.regions[0].blocks[0].arguments)[_TILE_ARGUMENTS:]
    is_only_counted = len(carried) <= 1 and all(len(users(it)) == 1 for it in carried)
    return (
        triton_features().has_clc_option
        and is_only_counted
        and kernel.tile_count is None
        and kernel.options.claim != "late"
        and not kernel.code.having(~(Effect.READS | Effect.GROUP_SYNC), kernel.outside)
    )
