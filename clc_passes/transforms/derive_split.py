"""The pass that proves a tile's split, and derives one for a kernel that has none."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..analysis.cuts import order
from ..analysis.cuts.loop_choice import choose_loops
from ..analysis.cuts.reduction import Reduction
from ..analysis.cuts.refusal import CannotCutError, warn_of_whole_tiles
from ..analysis.cuts.tile import TileAnalysis
from ..analysis.verification import kernels_with_callees, warp_size_of
from ..contract.options import GRID_ORDER
from ..dialect.kernel import LAUNCH, WHOLE_REASON
from ..dialect.loop import LOOP, options_of
from ..dialect.plan_ops import PROVED, SPLIT_RANGE
from ..dialect.verifier import verify_ops
from ..ir.bindings import Operation
from ..ir.builder import Builder
from ..ir.locations import place_of
from ..ir.pass_base import Pass
from ..ir.traversal import ancestors, descendants
from .splitting import cutting, written
from .splitting.attempts import Attempt
from .splitting.editing import Language


class _Upstream:
    def can_copy(self, op: Operation) -> bool:
        return True

    def discard(self, ops: Sequence[Operation]) -> None:
        for op in reversed(ops):
            op.erase()


@dataclass(frozen=True)
class DeriveSplit(Pass):
    """Cut the reduction loop of each tile that has `split = true`, and prove each written split.

    It emits `clc.split_range` and `clc.join_pieces`. A tile whose cut is not proved right stays
    whole, with a warning, and `clc.whole_reason` says why. A written split that is not proved right
    is an error. With `split = false`, a written split is removed. The loop's lowering runs
    this pass first.
    """

    name = "clc-derive-split"

    def apply(self, root: Operation) -> None:
        verify_ops(root)
        for kernel, _ in list(kernels_with_callees(root)):
            if LAUNCH in kernel.attributes or WHOLE_REASON in kernel.attributes:
                continue
            if refusal := derive_split(kernel, warp_size_of(kernel), _Upstream()):
                kernel.attributes[WHOLE_REASON] = Builder.before(kernel).string(reason_of(refusal))
                warn_of_whole_tiles(refusal.message, place_of(refusal.location))


def reason_of(refusal: CannotCutError) -> str:
    place = place_of(refusal.location)
    return f"{'{}:{}: '.format(*place) if place else ''}{refusal.message}"


def derive_split(kernel: Operation, warp_size: int, language: Language) -> CannotCutError | None:
    """Returns the reason if a kernel with `split = true` stays whole. It is then unchanged."""
    ops = descendants(kernel)
    loops = [op for op in ops if op.name == LOOP.name]
    splits = [op for op in ops if op.name == SPLIT_RANGE.name]
    options = list(map(options_of, loops))
    attempt = Attempt(kernel, warp_size, language)
    # The lowering refuses a split that is in no loop.
    are_in_loops = all(any(loop in ancestors(it) for loop in loops) for it in splits)
    if splits and any(it.split is False for it in options):
        written.remove_pieces(kernel, language)
    elif are_in_loops and any(PROVED not in it.attributes for it in splits):
        written.prove_written(attempt)
    if splits or not any(it.split for it in options):
        return None
    try:
        if len(loops) > 1:
            raise CannotCutError(
                loops[1], "the kernel has warp roles", "call `split_range` in each"
            )
        if options[0].order == GRID_ORDER:
            raise CannotCutError(
                loops[0], "a cut needs the longest tiles first", "leave `order` out"
            )
        with attempt.on_a_copy() as copy:
            _cut_longest_row(copy.prepared_tile(), language)
    except CannotCutError as refusal:
        return refusal
    return None


def _cut_longest_row(tile: TileAnalysis, language: Language) -> None:
    order.check_effects_are_known(tile)
    row = choose_loops(tile)
    while True:
        try:
            proof = cutting.prove(tile, Reduction(tile, row))
            break
        except CannotCutError:
            if len(row) == 1:
                raise
            row.pop()
    cutting.cut(tile, proof, language)
