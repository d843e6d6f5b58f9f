"""The effects of an op together with its regions and callees, and the memory that they touch."""

import functools
from collections.abc import Container, Iterable

from ..dialect.kernel import parameters
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import attribute, captured, defining_op, descendants
from .dependence import Dependence
from .effects import OP_TABLE, Effect, Trait
from .effects.accesses import sides_of_copy
from .effects.ops import only_picks_cache

_AFFECT_ONLY_RESULTS = Effect.BY_THREAD | Effect.BY_WORKER | Effect.IN_CLUSTER | Effect.WARP_SYNC
_AFFECT_ONLY_RESULTS |= Effect.GUARDED
UNSEEN = Effect.EXTERNAL | Effect.UNKNOWN


class Footprints:
    """Caches its answers, so build a new one after any change to the kernel."""

    def __init__(self, dependence: Dependence) -> None:
        self.dependence, self.code, self.memory = dependence, dependence.code, dependence.memory
        self._parameters = {it: at for at, it in enumerate(parameters(self.code.kernel))}
        self.assumed_apart: set[tuple[int, int]] = set()
        """The pairs of parameters that `may_overlap` has assumed not to alias. Launches check
        them."""
        self.parts = functools.cache(self._parts)
        self.effects = functools.cache(self._effects)

    def _parts(self, op: Operation) -> list[Operation]:
        """The op, those inside it, and those of the functions that they call."""
        if len(op.regions):
            return self.code.with_called([op, *descendants(op)])
        return self.code.with_called([op]) if OP_TABLE.has(op, Trait.CALLS) else [op]

    def own_effects(self, op: Operation) -> Effect:
        """The effects of the op alone, without those that only serve to compute its result.

        A Triton reduction, for example, synchronises its warps through a buffer of its own.
        """
        effects = self.code.effects[op]
        if op.name == "gpu.all_reduce":
            return Effect.WARP_SYNC
        if effects and OP_TABLE.has(op, Trait.OF_PROGRAM):
            effects &= ~Effect.GROUP_SYNC
            if only_picks_cache(op):
                effects &= ~Effect.OBSERVES
        return effects

    def _effects(self, op: Operation) -> Effect:
        return functools.reduce(Effect.__or__, map(self.own_effects, self.parts(op)))

    def only_computes(self, op: Operation) -> bool:
        """Whether the op does nothing but give results.

        An assertion or a print does not qualify.
        """
        has_results = len(op.results) or len(op.regions)
        return bool(has_results) and not (
            self.effects(op) & ~_AFFECT_ONLY_RESULTS or OP_TABLE.has(op, Trait.OWN_SLOT)
        )

    def accesses(self, op: Operation, effects: Effect) -> list[Operation]:
        """The op's parts that have any of `effects`."""
        if not self.effects(op) & effects:
            return []
        return [it for it in self.parts(op) if self.own_effects(it) & effects]

    def objects(self, access: Operation, effect: Effect) -> frozenset[object]:
        """The memory objects that one op reads or writes, as `effect` selects."""
        if sides := sides_of_copy(access):
            return self.memory.objects(sides[1] if effect == Effect.WRITES else sides[0])
        if effect == Effect.WRITES and OP_TABLE.operator(access) == "multiply_into":
            return self.memory.objects(unwrapped(access.operands)[1])
        return self.memory.touched_by(access)

    def touched(self, op: Operation, effect: Effect) -> frozenset[object]:
        """The memory objects that an op and its parts read or write, as `effect` selects."""
        found = (self.objects(it, effect) for it in self.accesses(op, effect))
        return frozenset[object]().union(*found)

    def global_writes(self, op: Operation) -> list[Operation]:
        return list(filter(self.memory.writes_global, self.accesses(op, Effect.WRITES)))

    def may_overlap(self, some: Iterable[object], others: Iterable[object]) -> bool:
        """Whether two sets of objects may alias. Different parameters are assumed not to."""

        def is_unknown(target: object) -> bool:
            return not self.memory.is_local(target) and target not in self._parameters

        some, others = set(some), set(others)
        if some & others:
            return True
        left = [it for it in some if not self.memory.is_local(it)]
        right = [it for it in others if not self.memory.is_local(it)]
        if left and right and any(map(is_unknown, left + right)):
            return True
        positions = self._parameters
        self.assumed_apart.update((positions[a], positions[b]) for a in left for b in right)
        return False

    def conflict(self, one: Operation, other: Operation) -> bool:
        """Whether one of two ops may write memory that the other reads or writes."""
        (reads, writes), (other_reads, other_writes) = (
            (self.touched(it, Effect.READS), self.touched(it, Effect.WRITES)) for it in (one, other)
        )
        return self.may_overlap(writes, other_reads | other_writes) or self.may_overlap(
            reads, other_writes
        )

    def among_inputs(self, value: Value, wanted: Container[Value]) -> list[Value]:
        """The values of `wanted` that `value` is computed from. Memory is not followed."""
        found, pending, seen = [], [value], {value}
        while pending:
            if (value := pending.pop()) in wanted:
                found.append(value)
            elif (op := defining_op(value)) is not None:
                pending += (fresh := [it for it in captured(op) if it not in seen])
                seen.update(fresh)
        return found

    @functools.cached_property
    def pointer_units(self) -> set[str]:
        """The element types of the kernel's `llvm.getelementptr` and `llvm.store` ops."""
        found = {
            str(attribute(op, "elem_type"))
            for op in self.code.own
            if op.name == "llvm.getelementptr"
        }
        stores = (op for op in self.code.own if op.name == "llvm.store")
        return found | {str(unwrapped(op.operands)[0].type) for op in stores}
