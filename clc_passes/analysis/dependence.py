"""Backward slicing: finds all that a value, or whether a block runs, depends on."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from ..ir.bindings import Block, Operation, Value, unwrapped
from ..ir.traversal import attribute, attribute_names, defining_op, own_name
from .code import KernelCode
from .effects import OP_TABLE, Effect, Trait
from .effects.table import PROPERTIES
from .flow import Flow, operands_of
from .memory import AliasAnalysis

_COMPARED_DEPTH = 8


@dataclass
class Walk:
    """The options and the visited sets of a backward walk. Reusing one skips what it has seen."""

    with_control: bool = True
    """Whether a value depends on the conditions that choose it."""
    with_private: bool = True
    """Whether a read depends on the writes to the thread's own memory."""
    with_shared: bool = False
    """Whether a read also depends on the writes to shared memory."""
    stops_at: Callable[[Value], bool] = lambda _: False
    values: set[Value] = field(default_factory=set)
    blocks: set[Block] = field(default_factory=set)
    ops: set[Operation] = field(default_factory=set)


class Dependence:
    def __init__(self, code: KernelCode) -> None:
        self.code = code
        self.flow = Flow(code)

    @functools.cached_property
    def memory(self) -> AliasAnalysis:
        return AliasAnalysis(self.flow)

    def sources(
        self, walk: Walk, values: Iterable[Value] = (), blocks: Iterable[Block] = ()
    ) -> Iterator[Operation]:
        """Yield the ops that contribute to `values`, or that decide whether `blocks` run."""
        values, blocks = list(values), list(blocks)
        ops: list[Operation] = []
        while values or blocks or ops:
            if ops:
                if _is_new(op := ops.pop(), walk.ops):
                    yield op
                    values += operands_of(op)
                    effects = self.code.effects[op]
                    if walk.with_control and effects & (Effect.READS | Effect.WRITES):
                        blocks.append(op.block)
                    if walk.with_private and Effect.READS in effects:
                        ops += self.memory.writers_seen_by(op, walk.with_shared)
            elif blocks:
                if _is_new(block := blocks.pop(), walk.blocks):
                    for control in self.flow.controls(block):
                        values += control.conditions
                        blocks.append(control.within)
            elif _is_new(value := values.pop(), walk.values) and not walk.stops_at(value):
                if (phi := self.flow.phi(value)) is None:
                    ops.append(defining_op(value))
                    continue
                values += phi.inputs
                if walk.with_control:
                    values += phi.conditions
                    blocks += phi.blocks

    def trace(self, walk: Walk, values: Iterable[Value] = (), blocks: Iterable[Block] = ()) -> Walk:
        """Run `walk` to its end, and return it."""
        list(self.sources(walk, values, blocks))
        return walk

    def guards(
        self, block: Block, ignore: Callable[[Value], bool] = lambda _: False
    ) -> set[Hashable]:
        """The conditions under which `block` runs. Blocks with equal guards run together.

        Conditions for which `ignore` holds are left out.
        """
        found: set[Hashable] = set()
        pending, seen = [block], set[Block]()
        while pending:
            if _is_new(block := pending.pop(), seen):
                for op, arm, conditions, within in self.flow.controls(block):
                    if not (conditions and all(map(ignore, conditions))):
                        is_test = op.name.endswith(("scf.if", ".cond_br"))
                        found.add((self.value_key(conditions[0]) if is_test else op, arm))
                    pending.append(within)
        return found

    def value_key(self, value: Value, depth: int = _COMPARED_DEPTH) -> Hashable:
        """A hashable key. Two values with equal keys are equal within a thread."""
        op = defining_op(value)
        if op is None or not depth or len(op.regions) or len(op.results) > 1:
            return value
        is_id = self.code.effects[op] == Effect.BY_THREAD and not len(op.operands)
        is_opaque = op.name != (name := own_name(op))
        if not is_id and (self.code.effects[op] or "alloc" in name or "call" in name):
            return value
        if is_opaque and not OP_TABLE.has(op, Trait.STATELESS):
            return value
        names = PROPERTIES if is_opaque else attribute_names(op)
        stated = tuple((it, str(attribute(op, it))) for it in names)
        operands = tuple(self.value_key(it, depth - 1) for it in unwrapped(op.operands))
        return op.name, str(value.type), stated, operands


def _is_new(item: Hashable, seen: set) -> bool:
    is_new = item not in seen
    seen.add(item)
    return is_new
