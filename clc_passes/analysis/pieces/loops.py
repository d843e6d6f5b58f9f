"""Each piece starts a loop from its initial values, so only a partial result may change in it."""

from typing import Any, NamedTuple

from ...dialect.loop import JOIN_NAME, YIELD
from ...errors import OpError
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import ancestors, defining_op, descendants, own_name, terminator, users
from ..dependence import Walk
from ..effects import Effect
from ..effects.ops import CALLS
from ..flow import is_carried
from .tile import BOUNDS, CASTS, CutTile, owner_of, stored, uncast
from .writes import global_writes

_ADDITIONS = ("arith.addi", "index.add", "llvm.add")
_ADVANCES = (*_ADDITIONS, "arith.subi", "tt.addptr", "tt.advance", "llvm.getelementptr")
_OTHER_LOOPS = ("scf.while", "affine.for")


class Advance(NamedTuple):
    """A value that a loop over the piece moves on by the same amount in each round."""

    loop: Operation
    position: int
    op: Operation


def find_advances(tile: CutTile) -> list[Advance]:
    if tile.split is None:
        return []
    _check_all_are_counted(tile)
    loops = _Loops(tile, tile.split)
    return [it for loop in tile.ranges for it in loops.advances(loop)]


def _check_all_are_counted(tile: CutTile) -> None:
    for op in tile.code.with_called(tile.each):
        if own_name(op) in _OTHER_LOOPS:
            blocks = [block for region in op.regions for block in region.blocks]
            is_over_piece = tile.is_of_piece(blocks=blocks)
        else:
            is_test = len(op.successors) > 1 and tile.dependence.flow.repeats(op.block)
            is_over_piece = is_test and tile.is_of_piece(unwrapped(op.operands)[0])
        if is_over_piece and not tile.is_in_range(op):
            raise OpError(op, "loops over a piece, but only a counted loop can; use a `for`")


class _Loops:
    def __init__(self, tile: CutTile, split: Operation) -> None:
        self._tile, self._split, self._writes = tile, split, global_writes(tile)
        sinks = [it for it in self._writes if stored(it) is None and not tile.is_in_range(it)]
        sinks += [it for it in tile.each if it.name in (JOIN_NAME, YIELD.name)]
        self._results = self._behind(sinks, with_shared=True, stops_at=self._is_loaded)
        """All that the piece's results are made from, short of the addresses that it reads."""

    def _behind(self, ops: list[Operation], **options: Any) -> Walk:
        values = [it for op in ops for it in unwrapped(op.operands)]
        return self._tile.dependence.trace(Walk(**options), values)

    def _is_loaded(self, value: Value) -> bool:
        op, tile = defining_op(value), self._tile
        return bool(op and Effect.READS in tile.code.effects[op] and tile.memory.is_global(op))

    def advances(self, loop: Operation) -> list[Advance]:
        self._check_step(loop)
        written = self._behind([it for it in self._writes if loop in ancestors(it)])
        self._check_own_memory(loop, written)
        return [it for at in range(len(loop.results)) for it in self._advance(loop, at, written)]

    def _starts_at_piece(self, loop: Operation) -> bool:
        start, first = uncast(unwrapped(loop.operands)[0]), unwrapped(self._split.results)[0]
        op = defining_op(start)
        terms = unwrapped(op.operands) if op and own_name(op) in _ADDITIONS else [start]
        return [uncast(it) for it in terms if self._tile.is_of_piece(it)] == [first]

    def _check_step(self, loop: Operation) -> None:
        own, of_split = (uncast(unwrapped(it.operands)[2]) for it in (loop, self._split))
        if self._starts_at_piece(loop) and not self._divides(own, of_split):
            numbers = [self._number(it) or "a variable" for it in (own, of_split)]
            raise OpError(
                loop,
                f"steps by {numbers[0]}, but its range is cut at multiples of {numbers[1]}; "
                "give the split the loop's step",
            )

    def _number(self, value: Value) -> int | None:
        op = defining_op(value)
        if op is not None and own_name(op).endswith(".constant"):
            return getattr(op.attributes["value"], "value", None)
        numbers = set(self._tile.threads.in_each_thread(value) or ())
        return numbers.pop() if len(numbers) == 1 else None

    def _divides(self, step: Value, other: Value) -> bool:
        number, multiple, op = self._number(step), self._number(other), defining_op(other)
        if number and (number == 1 or (multiple and multiple % number == 0)):
            return True
        factors = unwrapped(op.operands) if op and own_name(op) == "arith.muli" else []
        meaning = self._tile.dependence.meaning
        return meaning(step) == meaning(other) or any(
            self._divides(step, uncast(it)) for it in factors
        )

    def _advance(self, loop: Operation, position: int, written: Walk) -> list[Advance]:
        body, tile = loop.regions[0].blocks[0], self._tile
        argument, result = (
            unwrapped(body.arguments)[1 + position],
            unwrapped(loop.results)[position],
        )
        initial = unwrapped(loop.operands)[BOUNDS + position]
        following = unwrapped(terminator(body).operands)[position]
        if following in (argument, initial) or _is_of_worker(initial):
            return []
        is_placed = tile.is_of_piece(initial)
        if is_placed and not self._runs_on(loop, initial):
            return []
        op, is_partial = defining_op(following), result in self._results.values
        is_step = op is not None and not (len(op.regions) or own_name(op) in CALLS)
        is_unread = is_step and users(argument) == [op] and len(users(following)) == 1
        if is_unread and not users(result) and not tile.code.effects[op]:
            return []
        if op is not None and own_name(op) in _ADVANCES and _moves_evenly(op, argument, loop):
            if is_partial and (is_unread or self._is_own_count(loop, argument, result)):
                return []
            if not (is_partial or is_placed) and self._starts_at_piece(loop):
                return [Advance(loop, position, op)]
        elif (is_partial and argument not in written.values) or not users(argument):
            return []
        raise _changes(op or loop)

    def _runs_on(self, loop: Operation, initial: Value) -> bool:
        """Whether an earlier pass over the piece has moved the value, and this is another."""
        tile = self._tile
        ends = {it for earlier in tile.ranges for it in unwrapped(earlier.results)}
        walk = tile.dependence.trace(Walk(with_control=False, stops_at=is_carried), [initial])
        restarts = self._starts_at_piece(loop) or not tile.is_of_piece(unwrapped(loop.operands)[0])
        return restarts and not ends.isdisjoint(walk.values)

    def _is_own_count(self, loop: Operation, argument: Value, result: Value) -> bool:
        """Whether the join gets the piece's count, as in a running mean, and no access uses it."""
        tile = self._tile
        accesses = tile.code.having(Effect.READS | Effect.WRITES, descendants(loop))
        is_joined = tile.join is not None and result in map(uncast, unwrapped(tile.join.operands))
        return is_joined and argument not in self._behind(accesses).values

    def _check_own_memory(self, loop: Operation, written: Walk) -> None:
        """The same rule, for a variable that is kept in the thread's own memory."""
        tile, inside = self._tile, descendants(loop)
        for op in inside:
            if (value := stored(op)) is None or not tile.memory.is_private(op):
                continue
            walk = Walk(with_control=False)
            if op not in set(tile.dependence.sources(walk, [value])):
                continue
            others = set(tile.memory.writers_seen_by(op, with_shared=False)) - set(inside)
            starts = [it for it in tile.each if it in others]
            is_reset = bool(starts) and not any(map(tile.acts_on_piece, starts))
            if is_reset and (op in written.ops or op not in self._results.ops):
                raise _changes(op)


def _changes(op: Operation) -> OpError:
    return OpError(
        op,
        "changes a value from round to round, and a piece that starts midway cannot know it; "
        "work it out from the loop's index, or pass it through the join",
    )


def _is_of_worker(value: Value) -> bool:
    """Whether it is state that goes on from tile to tile: a pipeline's, or a CuTe DSL atom's."""
    return is_carried(value) or str(value.type).startswith("!cute.tiled_mma")


def _moves_evenly(op: Operation, argument: Value, loop: Operation) -> bool:
    operands = unwrapped(op.operands)
    is_first = operands[0] == argument or own_name(op) in _ADDITIONS
    amounts = [it for it in operands if it != argument]
    return (
        is_first and len(amounts) == len(operands) - 1 and all(is_fixed(it, loop) for it in amounts)
    )


def is_fixed(value: Value, loop: Operation) -> bool:
    """Whether it is the same in each round: from outside the loop, or arithmetic on such values."""
    op, owner = defining_op(value), owner_of(value)
    if owner != loop and loop not in ancestors(owner):
        return True
    is_step = op is not None and own_name(op).startswith(("arith.", *CASTS, "tt.expand_dims"))
    return is_step and all(is_fixed(it, loop) for it in unwrapped(owner.operands))
