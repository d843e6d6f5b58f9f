"""A loop may count from the range's start or from the piece's, but no access may mix them up."""

from collections.abc import Iterator

from ...errors import OpError
from ...ir.bindings import Operation, Value, unwrapped
from ...ir.traversal import defining_op, descendants, own_name
from ..dependence import Walk
from ..effects import Effect
from ..flow import is_carried
from .loops import Advance
from .tile import CutTile, uncast
from .writes import address_and_masks

_SUBTRACTIONS = ("arith.subi", "index.sub", "llvm.sub")


def check_positions(tile: CutTile, advances: list[Advance]) -> None:
    if tile.split is None:
        return
    for loop in tile.ranges:
        counting = _Counting(tile, tile.split, loop, advances)
        for op, values, is_mask in _accesses(tile, loop):
            counting.check(op, values, is_mask)


def _accesses(tile: CutTile, loop: Operation) -> Iterator[tuple[Operation, list[Value], bool]]:
    """Each address and each mask with which the loop reads or writes global memory."""
    for op in tile.code.with_called(descendants(loop)):
        effects = tile.code.effects[op]
        is_read = Effect.READS in effects and tile.memory.reads_global(op)
        if is_read or (Effect.WRITES in effects and tile.memory.writes_global(op)):
            address, masks = address_and_masks(op, side=0 if is_read else 1)
            yield op, address, False
            yield from ((op, [it], True) for it in masks)


class _Counting:
    """How one loop over the piece says where it is."""

    def __init__(
        self, tile: CutTile, split: Operation, loop: Operation, advances: list[Advance]
    ) -> None:
        self._tile = tile
        self._start, self._stop = unwrapped(split.results)
        self._index, *moved = unwrapped(loop.regions[0].blocks[0].arguments)
        self._moved = set(moved)
        self._advanced = {moved[it.position] for it in advances if it.loop == loop}
        self._is_index_placed = self._is_placed(self._terms(unwrapped(loop.operands)[:1]))

    def check(self, op: Operation, values: list[Value], is_mask: bool) -> None:
        terms = self._terms(values)
        from_start = {self._less_start(it) for it in terms.values} - {None}
        if terms.values & self._advanced and (from_start or self._start in terms.values):
            raise OpError(
                op,
                "uses the piece's start with a value that the loop moves on, which is started at "
                "the piece for you; leave the start out, or use the loop's index in their place",
            )
        has_index = self._index in terms.values
        counts = self._index in from_start or (has_index and not self._is_index_placed)
        is_right = (
            self._is_placed(terms)
            or (has_index and self._is_index_placed)
            or (is_mask and self._stop in from_start)
        )
        if counts and not is_right:
            raise OpError(
                op,
                f"has {'a mask' if is_mask else 'an address'} that counts from zero in each "
                "piece, as if each were the first; loop from the piece's start to its stop, "
                "or add the start to the count",
            )

    def _terms(self, values: list[Value]) -> Walk:
        return self._tile.dependence.trace(Walk(with_control=False, stops_at=self._is_term), values)

    def _is_term(self, value: Value) -> bool:
        is_own = value == self._index or value in self._moved
        return is_own or is_carried(value) or self._less_start(value) is not None

    def _less_start(self, value: Value) -> Value | None:
        """The `x` of `x - start`, if it is the piece's stop or the loop's index."""
        op = defining_op(value)
        if op is None or own_name(op) not in _SUBTRACTIONS:
            return None
        left, right = map(uncast, unwrapped(op.operands))
        return left if right == self._start and left in (self._stop, self._index) else None

    def _is_placed(self, terms: Walk) -> bool:
        """Whether they may tell one piece from another, by more than its length."""
        tile = self._tile
        return bool(
            terms.ops & tile.origins
            or terms.values & self._moved
            or tile.may_follow_worker(terms)
            or any(map(tile.memory.may_be_shared, tile.code.having(Effect.READS, list(terms.ops))))
        )
