"""Data flow of an `scf.for`'s carried values: what each reaches, and which are induction
variables."""

from typing import NamedTuple

from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.traversal import (
    ancestors,
    defining_op,
    descendants,
    ops_of,
    own_name,
    owner_of,
    terminator,
    users,
)
from ..effects import OP_TABLE, Effect
from ..footprints import Footprints
from .terms import is_float

BOUNDS = 3
"""The number of an `scf.for`'s operands that precede its initial values."""
_NOTHING = frozenset[int]()
_STEPS = ("add", "sub", "offset", "advance")


class Increment(NamedTuple):
    """An op that advances operand number `moved` by an amount that is the same in each
    iteration."""

    op: Operation
    moved: int


class Carried:
    """Analyses one `scf.for`. A carried value is identified by its position among them."""

    def __init__(self, loop: Operation, footprints: Footprints) -> None:
        self.loop, self.footprints = loop, footprints
        self.body = loop.regions[0].blocks[0]
        self.index, *self.arguments = unwrapped(self.body.arguments)
        self.bounds, self.starts = (
            unwrapped(loop.operands)[:BOUNDS],
            unwrapped(loop.operands)[BOUNDS:],
        )
        self.updates, self.results = (
            unwrapped(terminator(self.body).operands),
            unwrapped(loop.results),
        )
        self.uses: dict[int, list[Operation]] = {at: [] for at in range(len(self.arguments))}
        """For each carried value, the ops with side effects that it reaches within one
        iteration."""
        self._sources = {it: frozenset([at]) for at, it in enumerate(self.arguments)}
        self._fixed: dict[Value, bool] = {}
        self._follow(self.body, _NOTHING)

    def sources(self, value: Value) -> frozenset[int]:
        """The carried values that contribute to `value` within one iteration."""
        return self._sources.get(value, _NOTHING)

    def needed_by(self, positions: set[int]) -> set[int]:
        """`positions`, and all carried values that their updates depend on, over any number of
        iterations."""
        found = set(positions)
        while more := {it for at in found for it in self.sources(self.updates[at])} - found:
            found |= more
        return found

    @property
    def live(self) -> set[int]:
        """The carried values that affect a used result or a side effect."""
        return self.needed_by(
            {at for at, it in enumerate(self.results) if users(it) or self.uses[at]}
        )

    def _of(self, values: list[Value]) -> frozenset[int]:
        return _NOTHING.union(*map(self.sources, values))

    def _follow(self, block: Block, control: frozenset[int]) -> None:
        for op in ops_of(block)[:-1]:
            name, results = own_name(op), unwrapped(op.results)
            if name == "scf.if":
                condition = self._of(unwrapped(op.operands))
                arms = [it for region in op.regions for it in region.blocks]
                for arm in arms:
                    self._follow(arm, control | condition)
                given = [unwrapped(terminator(it).operands) for it in arms]
                for result, *choices in zip(results, *given, strict=True):
                    self._sources[result] = condition | self._of(choices)
            elif name == "scf.for":
                self._follow_inner_loop(op, control)
            else:
                inside = descendants(op) if len(op.regions) else []
                found = self._of([it for user in (op, *inside) for it in unwrapped(user.operands)])
                if found:
                    self._sources |= dict.fromkeys(results, found)
                if OP_TABLE.operator(op) == "accumulate":  # Operand 2 only feeds the result.
                    found = self._of(
                        [it for at, it in enumerate(unwrapped(op.operands)) if at != 2]
                    )
                if (found | control) and not self.footprints.only_computes(op):
                    for position in found | control:
                        self.uses[position].append(op)

    def _follow_inner_loop(self, loop: Operation, control: frozenset[int]) -> None:
        body, operands = loop.regions[0].blocks[0], unwrapped(loop.operands)
        index, *arguments = unwrapped(body.arguments)
        bounds = self._sources[index] = self._of(operands[:BOUNDS])
        found, before = [bounds | self.sources(it) for it in operands[BOUNDS:]], None
        while found != before:
            self._sources |= zip(arguments, found, strict=True)
            self._follow(body, control | bounds)
            updates = map(self.sources, unwrapped(terminator(body).operands))
            before, found = found, [a | b for a, b in zip(found, updates, strict=True)]
        self._sources |= zip(unwrapped(loop.results), found, strict=True)

    def is_inside(self, value: Value) -> bool:
        owner = owner_of(value)
        is_argument = defining_op(value) is None and owner == self.loop
        return is_argument or self.loop in ancestors(owner)

    def is_fixed(self, value: Value) -> bool:
        """Whether the value is loop-invariant."""
        if value not in self._fixed:
            op = defining_op(value)
            self._fixed[value] = not self.is_inside(value) or (
                op is not None
                and not len(op.regions)
                and self.footprints.only_computes(op)
                and not self.footprints.effects(op) & Effect.BY_WORKER
                and all(map(self.is_fixed, unwrapped(op.operands)))
            )
        return self._fixed[value]

    def steps(self, position: int) -> list[Increment] | None:
        """The increments of an integer or a pointer that advances by a fixed amount.

        None for others.
        """
        value, found = self.updates[position], list[Increment]()
        while value != self.arguments[position]:
            op = defining_op(value)
            operator = OP_TABLE.operator(op) if op is not None else None
            if op is None or operator not in _STEPS or holds_floats(value):
                return None
            operands = unwrapped(op.operands)
            moved = [at for at, it in enumerate(operands) if not self.is_fixed(it)]
            if len(moved) != 1 or (moved[0] and operator != "add") or not is_plain_step(op):
                return None
            found.insert(0, Increment(op, moved[0]))
            value = operands[moved[0]]
        return found


def is_plain_step(op: Operation) -> bool:
    """False for a `getelementptr` that has several indices, or keeps one in an attribute."""
    name = "rawConstantIndices"
    return name not in op.attributes or len(op.attributes[name]) == len(op.operands) - 1 == 1


def element_type(value: Value) -> str:
    return str(value.type.element_type if is_shaped(value) else value.type)


def is_shaped(value: Value) -> bool:
    return str(value.type).startswith(("tensor<", "vector<"))


def shape_of(value: Value) -> tuple[int, ...]:
    return tuple(value.type.shape) if is_shaped(value) else ()


def holds_floats(value: Value) -> bool:
    return is_float(element_type(value))
