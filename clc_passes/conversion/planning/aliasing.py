"""Checks that no tile changes the memory that costs are loaded from.

A block measures other tiles while those run. If a cost could change meanwhile, two blocks could
come to different plans, and a tile would be lost or run twice.
"""

import itertools
from typing import NamedTuple

from ...analysis.effects import Effect
from ...analysis.memory import sides_of_copy
from ...ir.bindings import Operation
from ...ir.builder import Expr
from .costs import CostModel


class CostSources(NamedTuple):
    read: set[object]
    """The objects that the costs are loaded from."""
    written: set[object]
    """The objects in global memory that the kernel may write."""
    doubtful_write: Operation | None
    """A write that may change a cost, even if the launch's tensors do not overlap."""


def cost_sources(costs: CostModel) -> CostSources:
    code, memory = costs.kernel.code, costs.kernel.dependence.memory
    read = set[object]().union(*map(memory.touched_by, costs.loads))
    written, doubtful = set[object](), []
    for op in filter(memory.writes_global, code.having(Effect.WRITES)):
        sides = sides_of_copy(op)
        own = memory.objects(sides[1]) if sides else memory.touched_by(op)
        written |= own
        # An address that is not traced to a parameter, such as a loaded one, may point anywhere.
        are_traced = all(it in costs.arguments or memory.is_local(it) for it in read | own)
        if read and not (are_traced and read.isdisjoint(own)):
            doubtful.append(op)
    return CostSources(read, written, next(iter(doubtful), None))


def stay_fixed(costs: CostModel) -> Expr:
    """Emit whether the costs stay the same throughout this launch.

    They may not if the kernel writes an object that they are loaded from, or if one tensor was
    passed for both uses. The result is also false if one tensor was passed for two parameters that
    the split's proof took to be different.
    """
    language, (read, written, _) = costs.language, cost_sources(costs)
    holds = language.builder.const(int(read.isdisjoint(written)), "i1")

    def addresses(objects: set[object]) -> list[Expr]:
        found = (language.address_of(own) for it, own in costs.arguments.items() if it in objects)
        return [it for it in found if it is not None]

    own = list(costs.arguments)
    must_differ = [(read, written)] if read else []
    must_differ += [({own[one]}, {own[other]}) for one, other in costs.kernel.apart_parameters]
    for sources, targets in must_differ:
        for source, target in itertools.product(addresses(sources), addresses(targets)):
            holds &= source.ne(target)
    return holds
