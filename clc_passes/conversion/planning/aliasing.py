"""Blocks measure each other's tiles while those run, so no tile may change what a cost loads."""

import itertools

from ...analysis.effects import Effect
from ...analysis.memory import sides_of_copy
from ...ir.builder import Expr
from .costs import Costs


def read_and_written(costs: Costs) -> tuple[set[object], set[object]]:
    """The objects that the costs are loaded from, and those that the kernel may write."""
    code, memory = costs.kernel.code, costs.kernel.dependence.memory
    written = set[object]()
    for op in filter(memory.writes_global, code.having(Effect.WRITES)):
        sides = sides_of_copy(op)
        written |= memory.objects(sides[1]) if sides else memory.touched_by(op)
    return set[object]().union(*map(memory.touched_by, costs.loads)), written


def stay_fixed(costs: Costs) -> Expr:
    """False if the kernel writes such an object, or was passed one tensor for both uses. So too if
    it was passed one tensor for two that the proof of its split took to be apart."""
    language, (read, written) = costs.language, read_and_written(costs)
    holds = language.builder.const(int(read.isdisjoint(written)), "i1")

    def addresses(objects: set[object]) -> list[Expr]:
        found = (language.address_of(own) for it, own in costs.arguments.items() if it in objects)
        return [it for it in found if it is not None]

    own = list(costs.arguments)
    assumed = [({own[one]}, {own[other]}) for one, other in costs.kernel.apart_parameters]
    for sources, targets in [(read, written)] * bool(read) + assumed:
        for source, target in itertools.product(addresses(sources), addresses(targets)):
            holds &= source.ne(target)
    return holds
