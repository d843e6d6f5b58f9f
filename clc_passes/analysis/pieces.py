"""Finds a tile's split and join, and refuses what would be wrong once a tile is really cut."""

from dataclasses import dataclass
from typing import NamedTuple

from ..dialect.loop import LOOP, YIELD
from ..dialect.plan_ops import JOIN_PIECES, SPLIT_RANGE
from ..errors import OpError
from ..ir.bindings import Operation, Value, unwrapped
from ..ir.traversal import (
    ancestors,
    constant,
    defining_op,
    descendants,
    ops_of,
    own_name,
    terminator,
)
from .dependence import Dependence, Walk
from .effects import Effect
from .flow import is_carried
from .placement import enclosing
from .slices import ends_tile, is_early_return
from .uniformity import Uniformity

_BOUNDS = 3
_ADVANCES = ("arith.addi", "arith.subi", "tt.addptr", "tt.advance", "llvm.getelementptr")
_SUMS = ("arith.addf", "arith.addi", "arith.subf", "arith.subi")
_CASTS = ("arith.ext", "arith.trunc", "tt.splat", "tt.broadcast", "vector.broadcast")
_STORED_OPERAND = dict.fromkeys(("memref.store", "vector.store", "llvm.store"), 0) | {
    "vector.transfer_write": 0, "vector.maskedstore": -1, "tt.store": 1, "tt.descriptor_store": 1,
}  # fmt: skip
_ADDING_WRITES = ("clc.packed_atomic_add", "clc.bulk_reduce", "tt.descriptor_reduce")


class Advance(NamedTuple):
    """A value that a loop over the piece moves on by the same amount in each round."""

    loop: Operation
    position: int
    op: Operation


@dataclass(frozen=True)
class Pieces:
    """Of one role."""

    split: Operation | None
    join: Operation | None
    advances: tuple[Advance, ...] = ()


def find_pieces(
    dependence: Dependence, threads: Uniformity, loops: list[Operation]
) -> list[Pieces]:
    found = [(_only(it, SPLIT_RANGE.name), _only(it, JOIN_PIECES.name)) for it in loops]
    joins = [join for _, join in found if join is not None]
    if joins and not any(split for split, _ in found):
        raise OpError(joins[0], "has no 'clc.split_range' whose pieces it could join; add one")
    if len(joins) > 1:
        raise OpError(joins[1], "is the kernel's second; join all of the values in one role")
    if not any(split for split, _ in found):
        return [Pieces(None, None)] * len(loops)
    return [
        _Role(dependence, loop, split, join).checked(threads)
        for loop, (split, join) in zip(loops, found, strict=True)
    ]


def _only(loop: Operation, name: str) -> Operation | None:
    first, second, *_ = *(op for op in descendants(loop) if op.name == name), None, None
    if second is not None:
        raise OpError(second, "is the second in a tile; a tile has one range, so merge them")
    return first


def after(join: Operation) -> list[Operation]:
    """The ops that follow a join in its block, less the terminator."""
    ops = ops_of(join.block)
    return ops[ops.index(join) + 1 : -1]


class _Role:
    def __init__(
        self,
        dependence: Dependence,
        loop: Operation,
        split: Operation | None,
        join: Operation | None,
    ) -> None:
        self._dependence, self._code = dependence, dependence.code
        self._loop, self._split, self._join = loop, split, join
        self._joined = unwrapped(join.results) if join else []
        self._once = [it for op in (after(join) if join else ()) for it in (op, *descendants(op))]

    def checked(self, threads: Uniformity) -> Pieces:
        if self._join:
            self._check_join(self._join)
        if self._split:
            self._check_split(self._split, threads)
        self._check_writes()
        return Pieces(self._split, self._join, tuple(self._advances()))

    def _within(self, op: Operation) -> list[Operation]:
        return enclosing(op, self._loop)

    def _is_of_piece(self, *values: Value, blocks: tuple[object, ...] = ()) -> bool:
        """Whether it may differ between a tile's pieces."""
        walk = Walk(stops_at=lambda it: it in self._joined or is_carried(it))
        return self._split in set(self._dependence.sources(walk, values, blocks))

    def _check_split(self, split: Operation, threads: Uniformity) -> None:
        if any(map(threads.differ_on, unwrapped(split.operands))):
            raise OpError(
                split,
                "has bounds that differ between threads; split the block's range, and add the "
                "thread's offset to the piece's start",
            )
        if self._dependence.flow.repeats(split.block):
            raise OpError(split, "is in a loop, but a tile has one range; split the outer loop's")
        if split in self._once:
            raise OpError(split, "comes after the join of its pieces; move it before that")
        step = constant(unwrapped(split.operands)[2])
        if step is not None and step < 1:
            raise OpError(split, f"has step {step}; give it a positive one, and count upwards")

    def _check_join(self, join: Operation) -> None:
        outer = self._within(join)[1:]
        ends = [terminator(it.block) for it in (join, *outer)]
        if (
            not all(map(ends_tile, outer))
            or any(len(it.successors) for it in ends)
            or self._is_of_piece(blocks=(join.block,))
        ):
            raise OpError(
                join,
                "is under a branch or a loop, but every piece must get to it once; "
                "move it to the end of the tile's top level, and branch after it",
            )
        for op in descendants(join):
            if self._code.effects[op] & ~Effect.GROUP_SYNC or op.name == SPLIT_RANGE.name:
                raise OpError(
                    op,
                    "is in a join's `combine`, which runs any number of times; "
                    "compute only from its arguments there",
                )
        for op in [*self._once, *descendants(join)]:
            from_before = [it for it in unwrapped(op.operands) if _is_before(it, join)]
            if from_before and self._is_of_piece(*from_before):
                raise OpError(
                    op,
                    "uses a result of one piece alone, after the join; "
                    "pass that value through the join too",
                )
        if not descendants(join):
            for value in unwrapped(join.operands):
                self._check_is_bare_sum(value)

    def _check_is_bare_sum(self, value: Value) -> None:
        """Refuse a term that each piece would add again."""
        op = defining_op(value)
        if op is None or not self._is_of_piece(value):
            return
        name, operands = own_name(op), unwrapped(op.operands)
        if name == "scf.for":
            terms = [operands[_BOUNDS + unwrapped(op.results).index(value)]]
        else:
            terms = operands if name in _SUMS or name.startswith(_CASTS) else []
        for term in terms:
            if not (self._is_of_piece(term) or _is_zero(term)):
                raise OpError(
                    op,
                    "starts a sum from something that is not zero, which each piece would add "
                    "again; start from zero, and add that after the join",
                )
            self._check_is_bare_sum(term)

    def _check_writes(self) -> None:
        once, memory = set(self._once), self._dependence.memory
        for op in descendants(self._loop):
            reached = self._code.having(Effect.WRITES, self._code.with_called([op]))
            if op in once or not any(map(memory.may_be_global, reached)) or self._leaves_tile(op):
                continue
            name, operands = own_name(op), unwrapped(op.operands)
            adds = Effect.OBSERVES in self._code.effects[op] or name in _ADDING_WRITES
            if name in _STORED_OPERAND:
                del operands[_STORED_OPERAND[name]]
            if not self._is_of_piece(*operands, blocks=(op.block,) * adds):
                raise OpError(
                    op,
                    "writes the same place for each piece of a tile; move it after a "
                    "'clc.join_pieces', or make its address follow the piece's range",
                )

    def _leaves_tile(self, op: Operation) -> bool:
        """Whether it is on a way out of the tile that passes the split by. That tile is not cut."""
        if self._split is None:
            return False
        around_split = {it.block for it in self._within(self._split)}
        for place in self._within(op):
            if place.block in around_split:
                return False
            parent, end = place.parent, terminator(place.block)
            is_exit = end.name == YIELD.name if parent.name == LOOP.name else ends_tile(parent)
            if is_exit and not self._follows_split(place):
                return True
        return False

    def _follows_split(self, op: Operation) -> bool:
        """Whether a way to `op` may lead through the split. Triton's exits are side by side."""
        assert self._split is not None
        if is_early_return(op.parent):
            own, is_inside = (
                self._code.own,
                self._split.block in {it.block for it in self._within(op)[1:]},
            )
            return is_inside and own.index(op) > own.index(self._split)
        return bool(len(terminator(self._within(self._split)[-1].block).successors))

    def _advances(self) -> list[Advance]:
        """Each piece starts a loop from its initial values, so only a partial result may change."""
        if self._split is None:
            return []
        walk = Walk()
        sinks = [self._join] if self._join else self._adding_writes()
        list(self._dependence.sources(walk, [it for op in sinks for it in unwrapped(op.operands)]))
        found = []
        for loop in (it for it in descendants(self._loop) if it not in self._once):
            name, operands = own_name(loop), unwrapped(loop.operands)
            if name == "scf.for" and self._is_of_piece(*operands[:2]) and not self._is_inner(loop):
                self._check_step(loop)
                for position, result in enumerate(unwrapped(loop.results)):
                    found += self._advance(loop, position, is_partial=result in walk.values)
            is_while = name == "scf.while" and not self._is_inner(loop)
            if is_while and self._is_of_piece(*operands, blocks=_blocks_of(loop)):
                raise OpError(loop, "runs over a piece, but only a counted loop can; use a `for`")
        return found

    def _starts_at_piece(self, loop: Operation) -> bool:
        assert self._split is not None
        start, first = unwrapped(loop.operands)[0], unwrapped(self._split.results)[0]
        op = defining_op(start)
        terms = unwrapped(op.operands) if op and own_name(op) == "arith.addi" else [start]
        return [it for it in terms if self._is_of_piece(it)] == [first]

    def _check_step(self, loop: Operation) -> None:
        assert self._split is not None
        own, of_split = (constant(unwrapped(it.operands)[2]) for it in (loop, self._split))
        if own and of_split and of_split % own and self._starts_at_piece(loop):
            raise OpError(
                loop,
                f"steps by {own}, but its range is cut at multiples of {of_split}; "
                "give the split the loop's step",
            )

    def _is_inner(self, loop: Operation) -> bool:
        """Whether it runs whole in each round of a loop over the piece."""
        outer = (it for it in ancestors(loop) if own_name(it) == "scf.for")
        return any(self._is_of_piece(*unwrapped(it.operands)[:2]) for it in outer)

    def _adding_writes(self) -> list[Operation]:
        writes = self._code.having(Effect.WRITES, descendants(self._loop))
        return [it for it in writes if own_name(it) not in _STORED_OPERAND]

    def _advance(self, loop: Operation, position: int, is_partial: bool) -> list[Advance]:
        body = loop.regions[0].blocks[0]
        argument = unwrapped(body.arguments)[1 + position]
        initial = unwrapped(loop.operands)[_BOUNDS + position]
        following = unwrapped(terminator(body).operands)[position]
        if following == argument or is_carried(initial) or self._is_of_piece(initial):
            return []
        op = defining_op(following)
        other_users = [use for use in argument.uses if use.owner.operation != op]
        if op is not None and own_name(op) in _ADVANCES and _moves_evenly(op, argument, loop):
            if not other_users:
                return []  # It only counts.
            if not is_partial and self._starts_at_piece(loop):
                return [Advance(loop, position, op)]
        elif is_partial or not any(True for _ in argument.uses):
            return []
        raise OpError(
            op or loop,
            "changes a value from round to round, and a piece that starts midway cannot know it; "
            "work it out from the loop's index, or pass it through the join",
        )


def _blocks_of(op: Operation) -> tuple[object, ...]:
    return tuple(block for region in op.regions for block in region.blocks)


def _moves_evenly(op: Operation, argument: Value, loop: Operation) -> bool:
    operands = unwrapped(op.operands)
    is_first = operands[0] == argument or own_name(op) == "arith.addi"
    amounts = [it for it in operands if it != argument]
    return (
        is_first and len(amounts) == len(operands) - 1 and all(is_fixed(it, loop) for it in amounts)
    )


def is_fixed(value: Value, loop: Operation) -> bool:
    """Whether it is the same in each round: from outside the loop, or arithmetic on such values."""
    op = defining_op(value)
    owner = op or value.owner.owner.operation
    if owner != loop and loop not in ancestors(owner):
        return True
    is_step = op is not None and own_name(op).startswith(("arith.", *_CASTS, "tt.expand_dims"))
    return is_step and all(is_fixed(it, loop) for it in unwrapped(owner.operands))


def _is_before(value: Value, join: Operation) -> bool:
    owner = defining_op(value) or value.owner.owner.operation
    places = [owner, *ancestors(owner)][:-1]  # The outermost has no block.
    top = next((it for it in places if it.block == join.block), None)
    return top is None or (top != join and top.is_before_in_block(join))


def _is_zero(value: Value) -> bool:
    if (op := defining_op(value)) is None:
        return False
    if own_name(op).startswith(_CASTS):
        return _is_zero(unwrapped(op.operands)[0])
    if not own_name(op).endswith(".constant"):
        return False
    number = op.attributes["value"]
    if getattr(number, "is_splat", False):
        number = number.get_splat_value()
    return getattr(number, "value", None) == 0
