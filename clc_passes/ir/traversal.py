"""Walks and edits ops, in any MLIR package."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .bindings import Attribute, Block, Operation, Value, bindings_of, unwrapped

OPAQUE_PREFIX = "ttir."
"""Marks an op from another compiler's MLIR, so that ours neither verifies nor changes it."""


def own_name(op: Operation) -> str:
    """The op's name without `OPAQUE_PREFIX`."""
    return op.name.removeprefix(OPAQUE_PREFIX)


def children(op: Operation) -> Iterator[Operation]:
    """The ops directly inside `op`, in order."""
    for region in op.regions:
        for block in region.blocks:
            for child in block.operations:
                yield child.operation


def descendants(op: Operation) -> list[Operation]:
    """The ops at any depth inside `op`, parents first. A list, so the caller may rewrite them."""
    found: list[Operation] = []
    ir = bindings_of(op).ir
    advance = ir.WalkResult.ADVANCE

    def visit(inner: Operation) -> Any:
        found.append(inner)
        return advance

    op.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def ancestors(op: Operation) -> Iterator[Operation]:
    """The ops around `op`, innermost first."""
    while (op := op.operation.parent) is not None:
        yield op


def defining_op(value: Value) -> Operation | None:
    """The op whose result `value` is, or None for a block argument."""
    return getattr(value.owner, "operation", None)


def owner_of(value: Value) -> Operation:
    """The op that has `value` as a result, or as an argument of one of its blocks."""
    return defining_op(value) or value.owner.owner.operation


def captured(op: Operation) -> list[Value]:
    """An op's operands, and the values from outside that its regions use."""
    if not len(op.regions):
        return unwrapped(op.operands)
    used = [it for user in (op, *descendants(op)) for it in unwrapped(user.operands)]
    return [it for it in dict.fromkeys(used) if op not in _places(it)]


def _places(value: Value) -> list[Operation]:
    owner = owner_of(value)
    return [owner, *ancestors(owner)]


def makers_first(value: Value, is_known: Callable[[Value], bool]) -> Iterator[Value]:
    """Yield `value` and all that it is computed from, operands first, skipping known values.

    The caller must make each value known before it takes the next. This does not recurse, since an
    unrolled loop leaves a very long chain of ops.
    """
    stack, entered = [value], set[Value]()
    while stack:
        top = stack[-1]
        if is_known(top):
            stack.pop()
        elif top in entered:
            yield stack.pop()
        else:
            entered.add(top)
            op = defining_op(top)
            stack += [it for it in unwrapped(op.operands if op else ()) if it not in entered][::-1]


def attribute(op: Operation, name: str) -> Attribute | None:
    attributes = op.attributes
    return attributes[name] if name in attributes else None  # noqa: SIM401 (not in every package)


def attribute_names(op: Operation) -> list[str]:
    attributes = op.attributes
    return [attributes[index].name for index in range(len(attributes))]


def attributes_of(op: Operation) -> dict[str, Attribute]:
    return {name: op.attributes[name] for name in attribute_names(op)}


def operand_groups(op: Operation) -> list[list[Value]]:
    """The operands of an op that has `operandSegmentSizes`, one list for each segment."""
    operands = iter(unwrapped(op.operands))
    return [[next(operands) for _ in range(n)] for n in op.attributes["operandSegmentSizes"]]


def replace_op(op: Operation, values: Iterable[Value]) -> None:
    """Give the users of `op`'s results `values` instead, and erase it."""
    for old, new in zip(unwrapped(op.results), values, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def terminator(block: Block) -> Operation:
    return block.operations[len(block.operations) - 1].operation


def users(value: Value) -> list[Operation]:
    return [use.owner.operation for use in value.uses]


def constant(value: Value) -> int | None:
    op = defining_op(value)
    if op is None or not op.name.endswith(".constant"):
        return None
    return getattr(op.attributes["value"], "value", None)


def ops_of(block: Block) -> list[Operation]:
    return [op.operation for op in block.operations]
