"""What a wrapped kernel's code says about the forms that suit it."""

import math
import re
import warnings
from typing import NamedTuple

from ...analysis.code import KernelCode
from ...analysis.cost_hints import find_cost_hints
from ...analysis.dependence import Dependence, Walk
from ...analysis.effects import Effect
from ...compiler.diagnostics import source_position
from ...contract.strategies import AUTO
from ...dialect.kernel import parameters
from ...frontend import Draft
from ...hardware.targets import Target
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import defining_op, own_name
from . import ttir

_LAUNCH_BOUND_BYTES = 1536
"""Memory moves more than this in the time that a block takes to start."""
_TIED_TO_BLOCK = ("ttg.warp_specialize", "ttg.async", "ttng.async", "ttng.init", "ttng.tmem")
_NUMBERS = re.compile(r"(?:tensor<([\dx]*)x)?[a-z]*(\d+)")


class Traits(NamedTuple):
    are_uneven: bool
    has_loops: bool
    tile_bytes: int
    """What a tile loads and stores, if it goes once through each loop and no mask hides any."""
    can_order: bool
    """Whether its launches may put the longest tiles first."""
    loads_costs: bool
    """Whether the tiles' costs come from memory, so that one launch says little of the next."""

    @property
    def is_launch_bound(self) -> bool:
        return self.tile_bytes <= _LAUNCH_BOUND_BYTES and not self.has_loops


def traits_of(draft: Draft) -> Traits:
    kernel = draft.kernel
    blocks = dict.fromkeys(op.block for op in kernel.tile)
    follow_tile, read, written = draft.cost_sources()
    return Traits(
        find_cost_hints(kernel.dependence, kernel.tile).are_uneven,
        any(map(kernel.dependence.flow.repeats, blocks)),
        sum(map(_bytes_moved, kernel.code.having(Effect.READS | Effect.WRITES, kernel.tile))),
        kernel.options.order == AUTO
        and kernel.tile_count is None
        and follow_tile
        and read.isdisjoint(written),
        bool(read),
    )


def watched_pairs(draft: Draft) -> tuple[tuple[int, int], ...]:
    """The tensors that a launch must find apart, for its plan to be safe: one that costs are loaded
    from, and one of the same type that is written. With the pairs that a split's proof needs."""
    _, read, written = draft.cost_sources()
    types = ("!tt.ptr", "!tt.tensordesc", "!ttng.tensordesc")
    own = parameters(draft.op)
    tensors = list(enumerate(it for it in own if str(it.type).startswith(types)))
    assumed = [(own[one], own[other]) for one, other in draft.kernel.apart_parameters]
    return tuple(
        (at, other_at)
        for at, source in tensors
        for other_at, target in tensors
        if (source in read and target in written and source.type == target.type)
        or (source, target) in assumed
    )


def _bytes_moved(op: Operation) -> int:
    types = (str(it.type) for it in (*unwrapped(op.operands), *unwrapped(op.results)))
    shapes = (_NUMBERS.match(it) for it in types if "!tt." not in it)
    bits = (math.prod(map(int, (it[1] or "1").split("x"))) * int(it[2]) for it in shapes if it)
    return max(bits, default=0) // 8


def fits_template(code: KernelCode, target: Target) -> bool:
    """Whether its finished PTX can be repeated as it is. If not, Triton has to see the loop."""
    names = {own_name(op) for op in code.own}
    uses_tensor_memory = target.has_tensor_memory and any(it.startswith("tt.dot") for it in names)
    return not (
        target.vendor != "nvidia"
        or code.called
        or uses_tensor_memory
        or any("descriptor" in it or it.startswith(_TIED_TO_BLOCK) for it in names)
        or any(ttir.WARP_SPECIALIZE in op.attributes for op in code.own)
        or code.having(Effect.AWAITS_GRID)
    )


def warn_of_stride_loop(code: KernelCode) -> None:
    dependence = Dependence(code)
    axes = {op.attributes["axis"].value for op in code.own if op.name == ttir.PROGRAM_ID}

    def follows(value: Value, name: str) -> bool:
        return any(op.name == name for op in dependence.sources(Walk(), [value]))

    for loop in (op for op in code.own if op.name == ttir.FOR):
        start, _, step, *_ = unwrapped(loop.operands)
        first = defining_op(start)
        starts_at_id = axes == {0} and first is not None and first.name == ttir.PROGRAM_ID
        if (starts_at_id and ttir.constant(step) not in (1, -1)) or (
            follows(start, ttir.PROGRAM_ID) and follows(step, ttir.NUM_PROGRAMS)
        ):
            message = (
                "this loop already shares the work among the programs by a fixed stride, so "
                "@persistent has nothing to balance; replace it by `for _ in range(tiles()):`, "
                "take the index from tl.program_id(0), and launch one program for each index"
            )
            warnings.warn_explicit(message, RuntimeWarning, *source_position(loop.location)[:2])
            return
