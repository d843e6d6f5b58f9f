"""What an op does together with its regions and callees, and which objects that touches."""

import functools
from collections.abc import Container, Iterable

from ..dialect.kernel import parameters
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import attribute, captured, defining_op, descendants
from .dependence import Dependence
from .effects import OP_TABLE, Effect, Trait
from .effects.accesses import sides_of_copy
from .effects.ops import only_picks_cache

_OF_VALUES = Effect.BY_THREAD | Effect.BY_WORKER | Effect.IN_CLUSTER | Effect.WARP_SYNC
_OF_VALUES |= Effect.GUARDED
UNSEEN = Effect.EXTERNAL | Effect.UNKNOWN


class Footprints:
    """It goes stale when the kernel is changed."""

    def __init__(self, dependence: Dependence) -> None:
        self.dependence, self.code, self.memory = dependence, dependence.code, dependence.memory
        self._parameters = {it: at for at, it in enumerate(parameters(self.code.kernel))}
        self.assumed_apart: set[tuple[int, int]] = set()
        """The pairs of parameters that `may_overlap` has taken to be apart."""
        self.parts = functools.cache(self._parts)
        self.effects = functools.cache(self._effects)

    def _parts(self, op: Operation) -> list[Operation]:
        """The op, those inside it, and those of the functions that they call."""
        if len(op.regions):
            return self.code.with_called([op, *descendants(op)])
        return self.code.with_called([op]) if OP_TABLE.has(op, Trait.CALLS) else [op]

    def own_effects(self, op: Operation) -> Effect:
        """Less the waits and buffers that an op arranges by itself, to compute its result."""
        effects = self.code.effects[op]
        if op.name == "gpu.all_reduce":
            return Effect.WARP_SYNC
        if effects and OP_TABLE.has(op, Trait.OF_PROGRAM):
            effects &= (
                ~(Effect.GROUP_SYNC | Effect.OBSERVES)
                if only_picks_cache(op)
                else ~Effect.GROUP_SYNC
            )
        return effects

    def _effects(self, op: Operation) -> Effect:
        return functools.reduce(Effect.__or__, map(self.own_effects, self.parts(op)))

    def only_computes(self, op: Operation) -> bool:
        """Whether its results are all that it gives. An assertion or a print has none."""
        has_results = len(op.results) or len(op.regions)
        return bool(has_results) and not (
            self.effects(op) & ~_OF_VALUES or OP_TABLE.has(op, Trait.OWN_SLOT)
        )

    def accesses(self, op: Operation, effects: Effect) -> list[Operation]:
        """Those of its parts that have any of `effects`."""
        if not self.effects(op) & effects:
            return []
        return [it for it in self.parts(op) if self.own_effects(it) & effects]

    def objects(self, access: Operation, effect: Effect) -> frozenset[object]:
        """What one op reads, or what it writes."""
        if sides := sides_of_copy(access):
            return self.memory.objects(sides[effect == Effect.WRITES])
        if effect == Effect.WRITES and OP_TABLE.operator(access) == "multiply_into":
            return self.memory.objects(unwrapped(access.operands)[1])
        return self.memory.touched_by(access)

    def touched(self, op: Operation, effect: Effect) -> frozenset[object]:
        """What an op and its parts read, or what they write."""
        found = (self.objects(it, effect) for it in self.accesses(op, effect))
        return frozenset[object]().union(*found)

    def global_writes(self, op: Operation) -> list[Operation]:
        return list(filter(self.memory.writes_global, self.accesses(op, Effect.WRITES)))

    def may_overlap(self, some: Iterable[object], others: Iterable[object]) -> bool:
        """Two of the kernel's parameters are taken to point to different memory."""

        def is_unknown(target: object) -> bool:
            return not self.memory.is_local(target) and target not in self._parameters

        some, others = set(some), set(others)
        one, two = (
            [it for it in group if not self.memory.is_local(it)] for group in (some, others)
        )
        if some & others or (one and two and any(map(is_unknown, one + two))):
            return True
        numbers = self._parameters
        self.assumed_apart.update((numbers[a], numbers[b]) for a in one for b in two)
        return False

    def conflict(self, one: Operation, other: Operation) -> bool:
        """Whether their order may matter."""
        (reads, writes), (other_reads, other_writes) = (
            (self.touched(it, Effect.READS), self.touched(it, Effect.WRITES)) for it in (one, other)
        )
        return self.may_overlap(writes, other_reads | other_writes) or self.may_overlap(
            reads, other_writes
        )

    def among_inputs(self, value: Value, wanted: Container[Value]) -> list[Value]:
        """Those of `wanted` that a value is computed from, with no way through memory."""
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
        """The types by which the kernel offsets untyped pointers, and that it stores there."""
        found = {
            str(attribute(op, "elem_type"))
            for op in self.code.own
            if op.name == "llvm.getelementptr"
        }
        stores = (op for op in self.code.own if op.name == "llvm.store")
        return found | {str(unwrapped(op.operands)[0].type) for op in stores}
