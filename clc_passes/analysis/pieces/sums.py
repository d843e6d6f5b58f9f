"""Refuses a sum with a term that each piece would add again."""

import re
from collections.abc import Iterator

from ...errors import OpError
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.llvm_enums import AtomicOp
from ...ir.traversal import children, defining_op, own_name
from ..effects import Effect
from ..memory import sides_of_copy
from .tile import BOUNDS, CASTS, CutTile, owner_of, stored, uncast

_ADDS = ("arith.addf", "arith.addi", "llvm.fadd", "llvm.add", "index.add")
_SUMS = (*_ADDS, "arith.subf", "arith.subi", "llvm.fsub", "llvm.sub", "index.sub")
_SCALINGS = ("arith.mulf", "arith.muli", "arith.divf", "llvm.fmul", "llvm.fdiv", "arith.negf")
_FUSED = ("math.fma", "llvm.intr.fma", "vector.fma")
_CHOICES = ("arith.select", "llvm.select")
_REARRANGING = (
    *("gpu.all_reduce", "gpu.subgroup_reduce", "gpu.shuffle", "nvvm.shfl", "vector.reduction"),
    *("vector.multi_reduction", "vector.shape_cast", "vector.transpose", "vector.extract"),
    *("tt.reduce", "tt.trans", "tt.reshape", "tt.expand_dims", "ttg.convert_layout"),
)
_EXTREMES = ("arith.max", "arith.min", "llvm.intr.max", "llvm.intr.min", "nvvm.fmax", "nvvm.fmin")
_DEEPEST = 8
_ATOMIC_ADDS = {
    "memref.atomic_rmw": ("kind", r"[01] :.*", 0),
    "llvm.atomicrmw": ("bin_op", rf"({AtomicOp.ADD}|{AtomicOp.FADD}) :.*", 1),
    "tt.atomic_rmw": ("atomic_rmw_op", r"[45] :.*", 1),
    "nvvm.atomicrmw": ("op", r".*\bf?add\b.*", 1),
}
"""The attribute with an atomic's kind, a pattern for those that add, and the operand added."""


def check_sums(tile: CutTile) -> None:
    if tile.split is None:
        return
    for user, value in _added(tile):
        _check_term(tile, user, value, set())


def _added(tile: CutTile) -> Iterator[tuple[Operation, Value]]:
    """The values that are added up over the pieces."""
    if join := tile.join:
        values = unwrapped(join.operands)
        yield from ((join, it) for at, it in enumerate(values) if _adds(join, at))
    for op in tile.each:
        name, kinds, position = _ATOMIC_ADDS.get(own_name(op), ("", "", 0))
        if name and re.fullmatch(kinds, str(op.attributes[name])) and tile.memory.writes_global(op):
            others = unwrapped(op.operands)
            value = others.pop(position)
            if tile.is_of_piece(value) and not tile.is_of_piece(*others, blocks=[op.block]):
                yield op, value


def _adds(join: Operation, position: int) -> bool:
    if not (ops := list(children(join))):
        return True
    arguments = unwrapped(join.regions[0].blocks[0].arguments)[position :: len(join.operands)]
    op = defining_op(unwrapped(ops[-1].operands)[position])
    return bool(op and own_name(op) in _ADDS and set(unwrapped(op.operands)) == set(arguments))


def _check_term(tile: CutTile, user: Operation, value: Value, seen: set[Value]) -> None:
    if value in seen or _is_zero(value):
        return
    seen.add(value)
    if not tile.is_of_piece(value, with_shared=True):
        raise _repeated(user)
    if (op := defining_op(value)) is None:
        return
    for owner, term in _terms(tile, op, value):
        _check_term(tile, owner, term, seen)


def _terms(tile: CutTile, op: Operation, value: Value) -> list[tuple[Operation, Value]]:
    name, operands = own_name(op), unwrapped(op.operands)
    if name == "scf.for":
        _check_is_no_extreme(value)
        terms = [operands[BOUNDS + unwrapped(op.results).index(value)]]
    elif name == "scf.if" and not tile.is_of_piece(*operands):
        choice = tile.dependence.flow.choice(value)
        terms = choice.inputs if choice else []
    elif name in _CHOICES and not tile.is_of_piece(operands[0]):
        terms = operands[1:]
    elif name in _FUSED:
        terms = [*filter(_holds_sum, operands[:2]), operands[2]]
    elif name.startswith(_SCALINGS + _REARRANGING):
        terms = list(filter(_holds_sum, operands))[:1]
    elif tile.code.effects[op] == Effect.READS:
        return _first_contents(tile, op)
    else:
        terms = operands if name in _SUMS or name.startswith(CASTS) else []
    return [(op, it) for it in terms]


def _holds_sum(value: Value, depth: int = _DEEPEST) -> bool:
    """Whether it is a loop's sum, but for steps that a sum of pieces may take before or after."""
    op = defining_op(value := uncast(value))
    if op is None or not depth:
        return False
    if own_name(op) == "scf.for":
        following = _following(op, value)
        step = defining_op(following)
        name = own_name(step) if step else ""
        return name.startswith((*_SUMS, *_FUSED, *_EXTREMES, "tt.dot")) or _holds_sum(
            following, depth - 1
        )
    is_linear = own_name(op).startswith(_SUMS + _SCALINGS + _FUSED + _CHOICES + _REARRANGING)
    return is_linear and any(_holds_sum(it, depth - 1) for it in unwrapped(op.operands))


def _following(loop: Operation, result: Value) -> Value:
    *_, end = children(loop)
    return unwrapped(end.operands)[unwrapped(loop.results).index(result)]


def _check_is_no_extreme(result: Value) -> None:
    loop = owner_of(result)
    argument = unwrapped(loop.regions[0].blocks[0].arguments)[
        1 + unwrapped(loop.results).index(result)
    ]
    step = defining_op(_following(loop, result))
    if step and own_name(step).startswith(_EXTREMES) and argument in unwrapped(step.operands):
        raise OpError(
            step,
            "keeps a maximum or a minimum, but the pieces' values are added; "
            "join them with a `combine` that does as this does",
        )


def _first_contents(tile: CutTile, read: Operation) -> list[tuple[Operation, Value]]:
    """For a sum that is kept in the thread's own memory: what each piece first puts there."""
    own, found = set(tile.each), []
    for write in tile.memory.writers_seen_by(read, with_shared=False):
        value, sides = stored(write), sides_of_copy(write)
        if write in own and not tile.is_in_range(write) and _takes_whole_buffer(read):
            if value is not None and not tile.is_of_piece(value):
                found.append((write, value))
            elif sides and tile.memory.reads_global(write) and not tile.acts_on_piece(write):
                raise _repeated(write)
    return found


def _takes_whole_buffer(read: Operation) -> bool:
    """If so, the buffer holds nothing but the sum."""
    buffer = unwrapped(read.operands)[0]
    maker = defining_op(buffer)
    is_whole = len(read.operands) == 1 or getattr(buffer.type, "shape", None) == [1]
    return is_whole and maker is not None and "alloc" in maker.name


def _repeated(op: Operation) -> OpError:
    return OpError(
        op,
        "starts a sum from something that is not zero, which each piece would add again; "
        "start from zero, and add that after the join",
    )


def _is_zero(value: Value) -> bool:
    op = defining_op(uncast(value))
    if op is None or not own_name(op).endswith((".constant", ".mlir.zero")):
        return False
    if op.name == "llvm.mlir.zero":
        return True
    number = op.attributes["value"]
    if getattr(number, "is_splat", False):
        number = number.get_splat_value()
    return getattr(number, "value", None) == 0
