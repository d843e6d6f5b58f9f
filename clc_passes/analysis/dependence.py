"""Walks back from a value, or from whether a block runs, to all that it depends on."""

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
    """How far to look. A walk remembers where it has been, and yields each op once."""

    with_control: bool = True
    """Whether a value depends on the conditions that choose it."""
    with_private: bool = True
    with_shared: bool = False
    """Whether a read depends on the writes to such memory."""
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
        """The ops that have a part in `values`, or in whether `blocks` run."""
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
                if (choice := self.flow.phi(value)) is None:
                    ops.append(defining_op(value))
                    continue
                values += choice.inputs
                if walk.with_control:
                    values += choice.conditions
                    blocks += choice.blocks

    def trace(self, walk: Walk, values: Iterable[Value] = (), blocks: Iterable[Block] = ()) -> Walk:
        """`walk`, once it has been to all of the sources."""
        list(self.sources(walk, values, blocks))
        return walk

    def guards(
        self, block: Block, less: Callable[[Value], bool] = lambda _: False
    ) -> set[Hashable]:
        """Blocks with the same guards run together. Conditions for which `less` holds are none."""
        found: set[Hashable] = set()
        pending, seen = [block], set[Block]()
        while pending:
            if _is_new(block := pending.pop(), seen):
                for op, arm, conditions, within in self.flow.controls(block):
                    if not (conditions and all(map(less, conditions))):
                        is_test = op.name.endswith(("scf.if", ".cond_br"))
                        found.add((self.meaning(conditions[0]) if is_test else op, arm))
                    pending.append(within)
        return found

    def meaning(self, value: Value, depth: int = _COMPARED_DEPTH) -> Hashable:
        """Equal for values that are surely equal within a thread."""
        op = defining_op(value)
        if op is None or not depth or len(op.regions) or len(op.results) > 1:
            return value
        is_id = self.code.effects[op] == Effect.BY_THREAD and not len(op.operands)
        is_opaque = op.name != (name := own_name(op))
        if not is_id and (self.code.effects[op] or "alloc" in name or "call" in name):
            return value
        if is_opaque and not OP_TABLE.has(op, Trait.PLAIN):
            return value
        names = PROPERTIES if is_opaque else attribute_names(op)
        stated = tuple((it, str(attribute(op, it))) for it in names)
        operands = tuple(self.meaning(it, depth - 1) for it in unwrapped(op.operands))
        return op.name, str(value.type), stated, operands


def _is_new(item: Hashable, seen: set) -> bool:
    is_new = item not in seen
    seen.add(item)
    return is_new
