"""Finds the values that a loop keeps in private memory, such as CuTe DSL's register tensors."""

from dataclasses import dataclass

from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import defining_op
from ..dependence import Walk
from ..effects import OP_TABLE, Effect
from ..effects.accesses import address_and_masks, sides_of_copy, stored
from ..reductions import terms
from ..reductions.lifting import Lifter
from ..reductions.monoids import operator_of
from ..reductions.terms import Term
from .refusal import CannotCutError
from .tile import TileAnalysis


@dataclass
class KeptBuffer:
    """A private buffer that passes a value from one iteration to the next."""

    writes: list[Operation]
    """The writes to it in the loop."""
    operator: str | None
    """The operator by which each iteration folds data into it, if that is proved."""
    start: Term | None
    """The constant that the tile fills it with before the loop, if there is exactly one."""


class Buffers:
    """The private buffers that a loop writes. `before` are the tile's ops ahead of the loop."""

    def __init__(self, tile: TileAnalysis, loop: Operation, before: list[Operation]) -> None:
        self._tile, self._footprints, self._before = tile, tile.footprints, before
        self._accesses = self._footprints.accesses(loop, Effect.READS | Effect.WRITES)
        self.kept: dict[object, KeptBuffer] = {}
        """The buffers that pass a value from one iteration to the next."""
        self.written = {it for op in self._accesses for it in self.objects(op, Effect.WRITES)}
        for target in self.written:
            writes = [op for op in self._accesses if target in self.objects(op, Effect.WRITES)]
            reads = [op for op in self._accesses if target in self.objects(op, Effect.READS)]
            is_fresh = all(any(self._comes_first(it, read) for it in writes) for read in reads)
            if not (is_fresh or all(map(self._is_staging, writes))):
                self.kept[target] = KeptBuffer(
                    writes, self._operator(target, writes, reads), self._start(target, writes)
                )
        self._check_shared()

    def objects(self, op: Operation, effect: Effect) -> set[object]:
        """The private buffers that one op reads or writes, as `effect` selects."""
        if effect not in self._footprints.own_effects(op):
            return set()
        return set(filter(self._tile.memory.is_own, self._footprints.objects(op, effect)))

    def _place(self, access: Operation) -> list[object]:
        return list(map(self._tile.dependence.value_key, address_and_masks(access)[0]))

    def _comes_first(self, write: Operation, read: Operation) -> bool:
        """Whether, in each iteration, `write` first sets everything that `read` then reads."""
        address, masks = address_and_masks(write)
        target = sides_of_copy(write)[1:] or address
        is_whole = len(target) == 1 and self._tile.memory.is_own(target[0])
        is_always = not masks and write.block in (it.block for it in self._tile.within(read))
        is_earlier = self._accesses.index(write) < self._accesses.index(read)
        return is_always and is_earlier and (is_whole or self._place(write) == self._place(read))

    def _is_staging(self, write: Operation) -> bool:
        """Whether the write copies from memory that is not private, as a pipeline does."""
        return bool(sides_of_copy(write)) and not self.objects(write, Effect.READS)

    def _operator(
        self, target: object, writes: list[Operation], reads: list[Operation]
    ) -> str | None:
        found = [self._fold(target, it, writes, reads) for it in writes]
        operators, used = {it for it, _ in found}, [it for _, it in found]
        return operators.pop() if len(operators) == 1 and all(it in used for it in reads) else None

    def _fold(
        self, target: object, write: Operation, writes: list[Operation], reads: list[Operation]
    ) -> tuple[str | None, Operation]:
        """The operator by which a write folds data into its address, and the read of that
        address."""
        if OP_TABLE.operator(write) == "multiply_into":
            _, result, left, right, start, *_ = unwrapped(write.operands)
            factors = self._tile.memory.objects(left) | self._tile.memory.objects(right)
            return "add" if result == start and target not in factors else None, write
        if (value := stored(write)) is None:
            return None, write
        sources = self._tile.dependence.trace(Walk(with_private=False), [value], [write.block]).ops
        inputs = [it for it in reads if it in sources]
        if len(inputs) != 1 or self._place(read := inputs[0]) != self._place(write):
            return None, write
        between = self._accesses[self._accesses.index(read) : self._accesses.index(write)]
        if any(it in writes and self._place(it) == self._place(write) for it in between):
            return None, write
        update = Lifter(self._tile.vocabulary, None, {unwrapped(read.results)[0]: 0}).term(value)
        own = terms.states(update)
        return operator_of(own[0], [update]) if len(own) == 1 and own[0].type else None, read

    def _start(self, target: object, writes: list[Operation]) -> Term | None:
        fills = [it for op in self._before for it in self._footprints.accesses(op, Effect.WRITES)]
        values = [stored(it) for it in fills if target in self.objects(it, Effect.WRITES)]
        if not values and OP_TABLE.operator(writes[0]) == "multiply_into":
            return terms.constant(0, "f32")  # The first product overwrites the buffer.
        starts = {None if it is None else self._tile.lifter.term(it) for it in values}
        start = starts.pop() if len(starts) == 1 else None
        return start if start is not None and start.number is not None else None

    def leaks(self, others: list[Value]) -> bool:
        """Whether a kept buffer feeds another one, or any of `others`."""
        return bool(self.feeding(others, [])) or any(
            self.feeding(unwrapped(op.operands), [op]) - {target}
            for target, buffer in self.kept.items()
            for op in buffer.writes
        )

    def feeding(self, values: list[Value], ops: list[Operation]) -> set[object]:
        """The kept buffers that some values are computed from, or that some ops read."""
        walk = self._tile.dependence.trace(Walk(), values, [it.block for it in ops])
        reads = self._tile.code.having(Effect.READS, [*walk.ops, *ops])
        return {it for op in reads for it in self.objects(op, Effect.READS)} & self.kept.keys()

    def _check_shared(self) -> None:
        memory = self._tile.memory
        for op in self._accesses:
            if (value := stored(op)) is not None and memory.may_be_shared(op):
                sources = self._tile.dependence.sources(Walk(), [value])
                reads = (it for it in sources if it in self._accesses and memory.may_be_shared(it))
                is_same = any(_root(it) & _root(op) for it in reads)
                if is_same or Effect.READS in self._footprints.own_effects(op):
                    raise CannotCutError(
                        op,
                        "this keeps a value in shared memory between iterations",
                        "keep it in registers",
                    )


def _root(access: Operation) -> set[object]:
    """The allocation that an access's address is derived from. It tells shared buffers apart."""
    pointer = address_and_masks(access)[0][0]
    while (op := defining_op(pointer)) is not None and len(op.operands) and not len(op.regions):
        if "alloc" in op.name:
            break
        pointer = unwrapped(op.operands)[0]
    return {
        str(op) if op is not None and not len(op.operands) and "alloc" not in op.name else pointer
    }
