"""Turns a kernel of `cf` branches and stack slots into one of `scf` ops and values.

A compiler that works from bytecode emits such a kernel, and a split needs a counted loop.
Upstream's `mem2reg` and `lift-cf-to-scf` would do, but a vendored MLIR seldom has them.
"""

import re

from ..analysis.effects import Effect, effects_of
from ..analysis.nesting import Node, Tree, blocks_in, nest
from ..ir.bindings import Block, Operation, Value, unwrapped
from ..ir.builder import Builder, Expr, Exprs
from ..ir.traversal import (
    constant,
    defining_op,
    descendants,
    operand_groups,
    ops_of,
    terminator,
    users,
)

_ONE_NUMBER = re.compile(r"memref<(1x)*([if]\d+|bf16|index)>")
_NOT_EQUAL = 1
_MAY_REPEAT = Effect.READS | Effect.BY_THREAD


def structure(kernel: Operation) -> None:
    """A kernel whose branches do not nest is left as it is."""
    blocks = list(kernel.regions[0].blocks)
    if len(blocks) == 1 or (tree := nest(kernel)) is None:
        return
    slots = _slots(kernel)
    if not all(_may_repeat(op, slots) for it in _headers(tree) for op in ops_of(it)):
        return
    ends = [it.name for it in map(terminator, blocks) if not len(it.successors)]
    passed = [str(it.type) for block in blocks[1:] for it in unwrapped(block.arguments)]
    if not ends or not all(_ONE_NUMBER.fullmatch(f"memref<{it}>") for it in passed):
        return
    builder = Builder.before(kernel)
    old = builder.op("scf.execute_region", regions=1)
    with builder.at(first := builder.block(old)):
        builder.move_here(ops_of(blocks[0]))
    for block in blocks[1:]:
        block.append_to(old.regions[0])
    with builder.at(blocks[0]):
        _Emitter(builder, slots).sequence([tree[0]._replace(block=first), *tree[1:]], {})
        builder.op(ends[0])
    old.erase()
    _canonicalize(kernel)
    for loop in [op for op in descendants(kernel) if op.name == "scf.while"]:
        _count_down(loop)
    _canonicalize(kernel)


def _canonicalize(kernel: Operation) -> None:
    managers = Builder.before(kernel).bindings.submodule("passmanager")
    managers.PassManager.parse("any(canonicalize,cse)", kernel.context).run(kernel)


def _slots(kernel: Operation) -> list[Value]:
    """The stack slots that hold one number, and that only the kernel's top level accesses."""
    found = [unwrapped(op.results)[0] for op in descendants(kernel) if op.name == "memref.alloca"]
    return [
        slot
        for slot in found
        if _ONE_NUMBER.fullmatch(str(slot.type))
        and all(it.name in ("memref.load", "memref.store") for it in users(slot))
        and all(it.parent == kernel for it in users(slot))
    ]


def _slot_of(op: Operation, slots: list[Value]) -> Value | None:
    values = unwrapped(op.results if op.name == "memref.alloca" else op.operands)
    return next((it for it in values if it in slots), None)


def _headers(tree: Tree) -> list[Block]:
    inner = [it for node in tree for arm in node.arms for it in _headers(arm)]
    return [it.block for it in tree if it.repeats_on is not None] + inner


def _may_repeat(op: Operation, slots: list[Value]) -> bool:
    """Whether a loop header's op may be copied: into the test, the body and the exit."""
    effects = (effects_of(it) for it in (op, *descendants(op)))
    return _slot_of(op, slots) is not None or all(it in _MAY_REPEAT for it in effects)


class _Emitter:
    """`known` gives each old value's copy, and each slot's present content."""

    def __init__(self, builder: Builder, slots: list[Value]) -> None:
        self._builder, self._slots = builder, slots

    def sequence(self, tree: Tree, known: dict[Value, Value]) -> None:
        for node in tree:
            if node.repeats_on is not None:
                self._loop(node, node.repeats_on, known)
                continue
            self._block(node.block, known)
            if node.arms:
                self._branch(node, known)
            elif len(terminator(node.block).successors):
                _follow(node.block, 0, known)

    def _block(self, block: Block, known: dict[Value, Value], test: Value | None = None) -> None:
        """Emit a block. `test` is the known value of its branch's condition."""
        builder, (*ops, end) = self._builder, ops_of(block)
        for op in ops:
            builder.location = op.location
            results: list[Value] = []
            if (slot := _slot_of(op, self._slots)) is None:
                copy = builder.copy(op, [])
                for user in (copy, *descendants(copy)):
                    for index, operand in enumerate(unwrapped(user.operands)):
                        user.operands[index] = known.get(operand, operand)
                results = unwrapped(copy.results)
            elif op.name == "memref.store":
                stored = unwrapped(op.operands)[0]
                known[slot] = known.get(stored, stored)
            elif op.name == "memref.load":
                results = [self._read(slot, known).value]
            for old, new in zip(unwrapped(op.results), results, strict=False):
                is_test = test is not None and old == unwrapped(end.operands)[0]
                known[old] = test if is_test else new

    def _branch(self, node: Node, known: dict[Value, Value]) -> None:
        changed = self._changed_by(node)

        def arm(index: int) -> Exprs:
            own = dict(known)
            _follow(node.block, index, own)
            self.sequence(node.arms[index], own)
            return [self._read(it, own) for it in changed]

        types = list(map(self._type_of, changed))
        results = self._builder.either(
            self._test(node, known), lambda: arm(0), lambda: arm(1), types
        )
        known.update(zip(changed, (it.value for it in results), strict=True))

    def _loop(self, node: Node, repeats_on: int, known: dict[Value, Value]) -> None:
        builder, changed = self._builder, self._changed_by(node)

        def through_header(values: Exprs, arm: int | None) -> dict[Value, Value]:
            own = known | dict(zip(changed, (it.value for it in values), strict=True))
            self._block(
                node.block, own, None if arm is None else builder.const(1 - arm, "i1").value
            )
            if arm is not None:
                _follow(node.block, arm, own)
            return own

        def goes_on(values: Exprs) -> Expr:
            test = self._test(node, through_header(values, None))
            return test.eq(0) if repeats_on else test

        def step(values: Exprs) -> Exprs:
            self.sequence(node.arms[0], own := through_header(values, repeats_on))
            return [self._read(it, own) for it in changed]

        results = builder.repeat_while([self._read(it, known) for it in changed], goes_on, step)
        known.update(through_header(results, 1 - repeats_on))

    def _test(self, node: Node, known: dict[Value, Value]) -> Expr:
        condition = unwrapped(terminator(node.block).operands)[0]
        return Expr(self._builder, known.get(condition, condition))

    def _changed_by(self, node: Node) -> list[Value]:
        """The slots that a node stores to, and the arguments of the blocks that it leads to."""
        blocks = list(blocks_in([node]))
        stores = [op for it in blocks for op in ops_of(it) if op.name == "memref.store"]
        slots = [it for op in stores if (it := _slot_of(op, self._slots)) is not None]
        targets = [target for it in blocks for target in terminator(it).successors]
        return list(dict.fromkeys(slots + [it for to in targets for it in unwrapped(to.arguments)]))

    def _type_of(self, variable: Value) -> str:
        return str(variable.type.element_type if variable in self._slots else variable.type)

    def _read(self, variable: Value, known: dict[Value, Value]) -> Expr:
        """Read a variable. One that has not been set yet gets a dummy value, which is never
        used."""
        if variable in known:
            return Expr(self._builder, known[variable])
        zero = "0.0" if "f" in (type_ := self._type_of(variable)) else "0"
        return self._builder.expr("arith.constant", [], type_, value=f"{zero} : {type_}")


def _follow(block: Block, arm: int, known: dict[Value, Value]) -> None:
    branch = terminator(block)
    passed = (
        unwrapped(branch.operands) if branch.name == "cf.br" else operand_groups(branch)[1 + arm]
    )
    arguments = unwrapped(branch.successors[arm].arguments)
    known.update(
        [(it, known.get(value, value)) for it, value in zip(arguments, passed, strict=True)]
    )


def _count_down(loop: Operation) -> None:
    """Restate `while left != 0: ...; left -= 1` as `while done < left`, which a split can count."""
    head, body = (it.blocks[0] for it in loop.regions)
    *tests, end = ops_of(head)
    if [it.name for it in tests] != ["arith.cmpi"] or users(tests[0].result) != [end]:
        return
    (left, limit), arguments = unwrapped(tests[0].operands), unwrapped(head.arguments)
    passed = unwrapped(end.operands)[1:]
    is_zero_test = tests[0].attributes["predicate"].value == _NOT_EQUAL and constant(limit) == 0
    # With fewer bits, a count that is negative when signed could really run out.
    if not (is_zero_test and left in arguments and left in passed and str(left.type) == "i64"):
        return
    position, own = arguments.index(left), unwrapped(body.arguments)[passed.index(left)]
    update = defining_op(unwrapped(terminator(body).operands)[position])
    steps = {"arith.subi": 1, "arith.addi": -1}
    if update is None or update.name not in steps or users(own) != [update]:
        return
    first, second = unwrapped(update.operands)
    is_private = len(users(update.result)) == 1 and not users(loop.results[passed.index(left)])
    if first != own or constant(second) != steps[update.name] or not is_private:
        return
    builder = Builder.before(loop)
    count = builder.wrap(loop.operands)[position]
    loop.operands[position] = builder.const(0, "i64").value
    one = builder.const(1, "i64")
    with builder.at(update):
        update.result.replace_all_uses_with((Expr(builder, own) + one).value)
    with builder.at(end):
        end.operands[0] = Expr(builder, left).is_below_signed(count).value
    tests[0].erase()
