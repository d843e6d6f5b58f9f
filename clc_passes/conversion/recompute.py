"""Keeps a tile's index arithmetic in the tile.

An ordinary kernel works out each offset and mask just before it needs it. In a loop they are the
same for every tile, so compilers hoist them all, and each then holds a register for good.
"""

from ..analysis.cost_hints import reads_tile
from ..analysis.effects import Effect, effects_of
from ..analysis.thread_values import THREAD_IDS
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.builder import Builder, Expr
from ..ir.traversal import defining_op, descendants

_HARMLESS_COUNT = 4
_CHEAP = frozenset(
    f"arith.{name}"
    for name in """addi andi cmpi extsi extui index_cast index_castui maxsi maxui minsi minui muli
    ori select shli shrsi shrui subi trunci xori""".split()  # noqa: SIM905
)
_WORDS = ("index", "i32", "i64")
_TOP_BIT = 31
_DEEPEST = 8


def keep_in_tile(loop: Operation, kernel: Operation) -> None:
    """If a loop's body would hold many such values, make them depend on the tile."""
    if len(_held_values(loop)) <= _HARMLESS_COUNT:
        return
    entry = loop.regions[0].blocks[0]
    builder, body = Builder.at_start(entry, loop.location), descendants(loop)
    # No tile has this bit, which neither LLVM nor ptxas can know.
    zero = builder.wrap(entry.arguments)[0].to("i32") >> _TOP_BIT
    parameters = set(unwrapped(kernel.regions[0].blocks[0].arguments))
    copies: dict[Value, Value] = {}

    def recomputed(value: Value) -> Value:
        op = defining_op(value)
        if value in copies:
            return copies[value]
        if value in parameters and str(value.type) in _WORDS:
            # The zero is shifted to the top bit, so that the value's alignment stays known.
            copies[value] = _tied(Expr(builder, value), zero << _TOP_BIT)
        elif op is not None and op.name.startswith(THREAD_IDS):
            copy = builder.copy(op, [])
            copies[value] = _tied(builder.wrap(copy.results)[0], zero)
        elif op is not None and op not in inside and _is_cheap(value):
            operands = [recomputed(it) for it in unwrapped(op.operands)]
            (copies[value],) = unwrapped(builder.copy(op, operands).results)
        return copies.get(value, value)

    inside = set(body)
    changes = [
        (op, index, recomputed(operand))
        for op in body
        for index, operand in enumerate(unwrapped(op.operands))
    ]
    for op, index, operand in changes:
        op.operands[index] = operand


def _tied(value: Expr, zero: Expr) -> Value:
    return (value ^ zero.to(value.type)).value


def _held_values(loop: Operation) -> set[Value]:
    """The values that the body uses and that are the same for every tile."""
    body = descendants(loop)
    blocks = [it for op in (loop, *body) for region in op.regions for it in region.blocks]
    varying = {argument for block in blocks for argument in unwrapped(block.arguments)}
    computed, held = set[Value](), set[Value]()
    for op in body:
        operands = unwrapped(op.operands)
        is_free = op.name.startswith(THREAD_IDS) or effects_of(op) == Effect.NONE
        is_step = is_free and len(op.results) and not (len(op.regions) or reads_tile(op))
        if is_step and varying.isdisjoint(operands):
            computed.update(unwrapped(op.results) if operands else ())
        else:
            held.update(it for it in operands if it not in varying)
            varying.update(unwrapped(op.results))
    return {it for it in held if it in computed or _is_cheap(it)}


def _is_cheap(value: Value, depth: int = _DEEPEST) -> bool:
    """Whether it is a little integer arithmetic on the parameters and the thread's index."""
    op = defining_op(value)
    if op is None or op.name not in _CHEAP or not depth:
        return False
    return all(_is_root(it) or _is_cheap(it, depth - 1) for it in unwrapped(op.operands))


def _is_root(value: Value) -> bool:
    op = defining_op(value)
    return op is None or op.name == "arith.constant" or op.name.startswith(THREAD_IDS)
