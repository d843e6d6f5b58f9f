"""Copies, moves and remakes ops. They are kept in lists, as an op's hash follows its operands."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

from ...ir.bindings import Block, Operation, Type, Value, unwrapped
from ...ir.builder import Builder
from ...ir.traversal import (
    ancestors,
    attributes_of,
    captured,
    defining_op,
    descendants,
    ops_of,
    own_name,
    owner_of,
    terminator,
)

BOUNDS = 3
Copies: TypeAlias = dict[Value, Value]


class Language(Protocol):
    """What a split must know of the kernel's language."""

    def can_copy(self, op: Operation) -> bool:
        """Whether a plan may run the op for another tile."""

    def discard(self, ops: Sequence[Operation]) -> None:
        """Remove ops that only use each other's results."""


def after(op: Operation) -> Builder:
    ops = ops_of(op.block)
    builder = Builder.before(ops[ops.index(op) + 1])
    builder.location = op.location
    return builder


def move_after(anchor: Operation, ops: Sequence[Operation]) -> None:
    for op in reversed(ops):
        op.move_after(anchor)


def named_like(op: Operation, name: str) -> str:
    """Spell `name` as an opaque op's name if `op` is opaque."""
    return op.name.removesuffix(own_name(op)) + name


def replace_uses(ops: Iterable[Operation], copies: Copies) -> None:
    for op in ops:
        for user in (op, *(descendants(op) if len(op.regions) else ())):
            for at, operand in enumerate(unwrapped(user.operands)):
                if operand in copies:
                    user.operands[at] = copies[operand]


def copy_ops(builder: Builder, ops: Iterable[Operation], copies: Copies) -> None:
    """Copy the ops, and record the copies of their results in `copies`."""
    for op in ops:
        replace_uses([copy := builder.copy(op, [])], copies)
        copies.update(zip(unwrapped(op.results), unwrapped(copy.results), strict=True))


def makers(values: Iterable[Value], among: Sequence[Operation]) -> list[Operation]:
    """The ops in `among` that compute `values`, in order."""
    needed, found = set(values), []
    for op in reversed(among):
        if not needed.isdisjoint(unwrapped(op.results)):
            found.append(op)
            needed.update(captured(op))
    return found[::-1]


def remade(op: Operation, operands: Sequence[Value], types: Sequence[Type]) -> Operation:
    """An op like `op`, which takes over its blocks. The caller replaces and discards `op`."""
    new = Builder.before(op).op(
        op.name, operands, types, regions=len(op.regions), extra=attributes_of(op)
    )
    for old, region in zip(op.regions, new.regions, strict=True):
        for block in list(old.blocks):
            block.append_to(region)
    return new


def set_yielded(block: Block, values: Sequence[Value]) -> None:
    end = terminator(block)
    Builder.before(end).op(end.name, values)
    end.erase()


def arms_of(branch: Operation) -> list[Block]:
    """Both blocks of an `scf.if`. An empty one is made where there is none."""
    builder = Builder.before(branch)
    for at in (it for it, region in enumerate(branch.regions) if not len(region.blocks)):
        with builder.at(builder.block(branch, region=at)):
            builder.op(named_like(branch, "scf.yield"))
    return [region.blocks[0] for region in branch.regions]


class Part:
    """The smallest slice of an `scf.if` or an `scf.for` that computes some of its results."""

    def __init__(self, op: Operation, results: Iterable[Value]) -> None:
        self._op, self._needed = op, set[Value]()
        self.inputs: list[Value] = []
        """The values from outside that it uses."""
        pending = list(results)
        while pending:
            if (value := pending.pop()) not in self._needed:
                self._needed.add(value)
                owner = owner_of(value)
                if owner == op or op in ancestors(owner):
                    pending += self._inputs_of(value, owner)
                else:
                    self.inputs.append(value)

    def _inputs_of(self, value: Value, owner: Operation) -> list[Value]:
        name, operands = own_name(owner), unwrapped(owner.operands)
        if name not in ("scf.if", "scf.for"):
            return captured(owner)
        ends = [unwrapped(terminator(it.blocks[0]).operands) for it in owner.regions]
        results = unwrapped(owner.results)
        if name == "scf.if":
            return [operands[0], *(it[results.index(value)] for it in ends)]
        index, *arguments = unwrapped(owner.regions[0].blocks[0].arguments)
        if value == index:
            return operands[:BOUNDS]
        at = (arguments if defining_op(value) is None else results).index(value)
        return [*operands[:BOUNDS], operands[BOUNDS + at], ends[0][at], arguments[at], results[at]]

    @property
    def results(self) -> list[Value]:
        return [it for it in unwrapped(self._op.results) if it in self._needed]

    @property
    def ops(self) -> list[Operation]:
        """The inner ops that the slice keeps, without the branches and counted loops themselves."""
        inside = (it for it in descendants(self._op) if own_name(it) not in ("scf.if", "scf.for"))
        return [it for it in inside if not self._needed.isdisjoint(unwrapped(it.results))]

    def copy(self, builder: Builder, change: Callable[[Operation], None] | None = None) -> Copies:
        """Emit the slice, and return the copy of each result. `change` is called with the copy."""
        copies: Copies = {}
        new = self._copy(builder, self._op, copies)
        if change is not None:
            change(new)
        return copies

    def _copy(self, builder: Builder, op: Operation, copies: Copies) -> Operation:
        results, operands = unwrapped(op.results), unwrapped(op.operands)
        kept = [at for at, it in enumerate(results) if it in self._needed]
        if own_name(op) == "scf.for":
            operands = operands[:BOUNDS] + [operands[BOUNDS + at] for at in kept]
        operands, types = [copies.get(it, it) for it in operands], [results[at].type for at in kept]
        new = builder.op(op.name, operands, types, regions=len(op.regions))
        for number, region in enumerate(op.regions):
            *ops, end = ops_of(region.blocks[0])
            arguments = unwrapped(region.blocks[0].arguments)
            arguments = arguments and [arguments[0], *(arguments[1 + at] for at in kept)]
            with builder.at(block := builder.block(new, [it.type for it in arguments], number)):
                copies.update(zip(arguments, unwrapped(block.arguments), strict=True))
                for inner in (
                    it for it in ops if not self._needed.isdisjoint(unwrapped(it.results))
                ):
                    if own_name(inner) in ("scf.if", "scf.for"):
                        self._copy(builder, inner, copies)
                    else:
                        copy_ops(builder, [inner], copies)
                given = [unwrapped(end.operands)[at] for at in kept]
                builder.op(end.name, [copies.get(it, it) for it in given])
        copies.update(zip((results[at] for at in kept), unwrapped(new.results), strict=True))
        return new
