"""The traits of a kernel's tiles, from which autotuning decides which forms to try."""

import math
import re
from typing import NamedTuple

from ...analysis.cost_hints import find_cost_hints
from ...analysis.effects import Effect
from ...contract.strategies import AUTO
from ...frontend import Draft
from ...ir.bindings import Operation, unwrapped

_LAUNCH_BOUND_BYTES = 1536
"""Memory moves more than this in the time that a block takes to start."""
_NUMBERS = re.compile(r"(?:tensor<([\dx]*)x)?[a-z]*(\d+)")


class Traits(NamedTuple):
    are_uneven: bool
    has_loops: bool
    tile_bytes: int
    """The bytes that a tile loads and stores, counting each loop once and ignoring masks."""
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
    read, _, doubtful_write = draft.cost_sources()
    accesses = kernel.code.having(Effect.READS | Effect.WRITES, kernel.tile)
    order_is_open = kernel.options.order == AUTO and kernel.tile_count is None
    return Traits(
        are_uneven=find_cost_hints(kernel.dependence, kernel.tile).are_uneven,
        has_loops=any(map(kernel.dependence.flow.repeats, blocks)),
        tile_bytes=sum(map(_bytes_moved, accesses)),
        can_order=order_is_open and draft.costs_follow_tile() and doubtful_write is None,
        loads_costs=bool(read),
    )


def _bytes_moved(op: Operation) -> int:
    types = (str(it.type) for it in (*unwrapped(op.operands), *unwrapped(op.results)))
    shapes = (_NUMBERS.match(it) for it in types if "!tt." not in it)
    bits = (math.prod(map(int, (it[1] or "1").split("x"))) * int(it[2]) for it in shapes if it)
    return max(bits, default=0) // 8
