"""The kernel that writes a plan's table: a stable counting sort of the units, longest first.

The pieces of cut tiles come first, so a piece's row is also its slot in the workspace. The table
depends on nothing but the costs, so two planners that overlap write the same one.
"""

from collections.abc import Callable

from ...contract.convention import SHARES, TABLE, TILES, AddedParameter
from ...contract.plan import EXTRA_UNITS_PER_SHARE, PLANNER_THREADS, ROW_BYTES
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import AtomicOp, Ordering
from ..machines.base import Machine
from ..orders import TileOrder
from ..schedulers.tile_space import TileSpace
from . import cuts
from .costs import Costs, Evaluation
from .language import pointer

_LANES = 32
"""Each group of so many threads sorts a run of neighbouring tiles."""
_GROUPS = PLANNER_THREADS // _LANES
_CLASSES = PLANNER_THREADS // _GROUPS
_MANY_PIECES = (2, 3, 4, 8, 16)
"""Each starts a class. More pieces have a longer join, which should not come at the end."""
_EIGHTHS_OVER_A_SHARE = (0, 1, 2)
_NEAR_COSTS = 4096
"""So many costs stay in shared memory. The others go after the table's rows."""

# Shared memory, in words.
_CURSORS, _PEERS, _COSTS = 0, PLANNER_THREADS, 2 * PLANNER_THREADS
_TOTAL, _LARGEST, _LAST_LARGEST, _UNITS = range(_COSTS + _NEAR_COSTS, _COSTS + _NEAR_COSTS + 4)
_WORDS = _UNITS + len(_EIGHTHS_OVER_A_SHARE)
STATE_BYTES = 4 * _WORDS


class Planner:
    def __init__(
        self,
        machine: Machine,
        costs: Costs,
        order: TileOrder,
        space: TileSpace,
        added: dict[AddedParameter, Expr],
        splits: bool,
    ) -> None:
        """`space` is the logical grid, and `added` has the plan's parameters."""
        self._machine, self._builder = machine, machine.builder
        self._costs, self._order, self._space, self._splits = costs, order, space, splits
        self._shares, self._table = cuts.Shares.of(added[SHARES]), added[TABLE]
        self._grid = [added[it] for it in TILES]

    def emit(self) -> None:
        with self._builder.when(self._shares.count.ne(0)):
            self._sort()

    def _sort(self) -> None:
        builder, space = self._builder, self._space
        self._thread, self._tiles = self._machine.thread_id(0), space.size()
        self._lane, self._group = self._thread % _LANES, self._thread // _LANES
        self._rounds = (self._tiles + (PLANNER_THREADS - 1)) // PLANNER_THREADS
        extra = self._shares.count * (EXTRA_UNITS_PER_SHARE * self._splits)
        self._rows = space.unlimited().size() + extra

        self._store(_CURSORS, builder.const(0), self._thread)
        with builder.when(self._thread < _WORDS - _TOTAL):
            self._store(_TOTAL, builder.const(0), self._thread)
        self._barrier()
        self._each_tile(self._measure)
        self._longest = self._longest_piece() if self._splits else self._load(_LARGEST)
        self._each_tile(self._count)
        units = self._scan()
        self._each_round(self._place)
        self._each(units + self._thread, self._rows, PLANNER_THREADS, self._clear_row)

    def _evaluate(self, costs: Costs, index: Expr) -> Expr:
        tile = self._order.tile_at(self._space.origin(self._space.position(index)))
        return Evaluation(costs, tile, self._grid.__getitem__).cost()

    def _measure(self, index: Expr) -> None:
        cost = self._evaluate(self._costs, index)
        cost = cost.min(self._builder.const(2**31 - 1) // self._tiles)  # so that the sum fits
        with self._builder.when(index < _NEAR_COSTS):
            self._store(_COSTS, cost, index)
        with self._builder.when(index >= _NEAR_COSTS):
            self._builder.op("llvm.store", [cost, self._far_cost(index)])
        self._update(AtomicOp.MAX, _LARGEST, cost)
        if self._splits:
            self._update(AtomicOp.ADD, _TOTAL, cost)

    def _longest_piece(self) -> Expr:
        """About a worker's share, if the pieces then fill just one wave. Otherwise half a share,
        which leaves small pieces to even out the end."""
        total, count = self._load(_TOTAL), self._shares.count
        share = ((total + count - 1) // count).max(1)
        lengths = [share + share * it // 8 for it in _EIGHTHS_OVER_A_SHARE]

        def count_units(index: Expr) -> None:
            cost = self._cost(index)
            with self._builder.when(self._shares.are_cuts_forced & cost.eq(self._load(_LARGEST))):
                self._update(AtomicOp.MAX, _LAST_LARGEST, index)
            for at, length in enumerate(lengths):
                self._update(AtomicOp.ADD, _UNITS + at, cuts.pieces_within(cost, length))

        self._each_tile(count_units)
        longest = (share + 1) // EXTRA_UNITS_PER_SHARE
        for at, length in reversed(list(enumerate(lengths))):
            longest = (self._load(_UNITS + at) <= count).select(length, longest)
        return longest

    def _classify(self, index: Expr) -> tuple[Expr, Expr]:
        """A tile's class, of which 0 starts first, and its number of pieces."""
        cost, shares = self._cost(index), self._shares
        of_whole_tiles = _CLASSES - len(_MANY_PIECES) * self._splits
        class_width = self._longest.min(self._load(_LARGEST)) // of_whole_tiles + 1
        class_ = self._builder.const(_CLASSES - 1) - (cost // class_width).min(of_whole_tiles - 1)
        if not self._splits:
            return class_, self._builder.const(1)
        # Forced cuts go to a longest tile and those before it, as others may have only one step.
        before = self._load(_LAST_LARGEST) - index
        before = (before < self._tiles).select(before, before + self._tiles)
        forced = (before < shares.forced_tiles).select(cuts.forced_pieces(cost), 1)
        pieces = shares.are_cuts_forced.select(forced, cuts.pieces_within(cost, self._longest))
        if self._costs.steps is not self._costs:
            pieces = pieces.min(self._evaluate(self._costs.steps, index)).max(1)
        for rank, least in enumerate(_MANY_PIECES, 1):
            class_ = (pieces < least).select(class_, len(_MANY_PIECES) - rank)
        return class_, pieces

    def _count(self, index: Expr) -> None:
        class_, pieces = self._classify(index)
        self._update(AtomicOp.ADD, _CURSORS, pieces, class_ * _GROUPS + self._group)

    def _scan(self) -> Expr:
        """Turn each group's count for each class into its first row. Gives the number of units."""
        own, start = self._load(_CURSORS, self._thread), self._group * _LANES
        in_group = self._sum(_LANES, lambda it: (it < self._lane, self._load(_CURSORS, start + it)))
        with self._builder.when(self._lane.eq(_LANES - 1)):
            self._store(_PEERS, in_group + own, self._group)
        self._barrier()
        before = self._sum(_GROUPS, lambda it: (it < self._group, self._load(_PEERS, it)))
        units = self._sum(_GROUPS, lambda it: (it < _GROUPS, self._load(_PEERS, it)))
        self._store(_CURSORS, before + in_group, self._thread)
        self._barrier()
        return units

    def _place(self, index: Expr) -> None:
        builder, zero = self._builder, self._builder.const(0)
        class_, pieces = builder.update_if(
            index < self._tiles, lambda: self._classify(index), [zero, zero]
        )
        self._store(_PEERS, class_ << 16 | pieces, self._thread)
        self._barrier()

        def of_peer(lane: Expr) -> tuple[Expr, Expr]:
            peer = self._load(_PEERS, self._group * _LANES + lane)
            return (lane < self._lane) & (peer >> 16).eq(class_), peer & 0xFFFF

        cursor = class_ * _GROUPS + self._group
        first = self._load(_CURSORS, cursor) + self._sum(_LANES, of_peer)
        self._barrier()
        with builder.when(index < self._tiles):
            self._update(AtomicOp.ADD, _CURSORS, pieces, cursor)

        def write(piece: Expr) -> None:
            row = index.to("i64") | (piece | pieces << 16).to("i64") << 32
            builder.op("llvm.store", [row, self._row(first + piece)], alignment=str(ROW_BYTES))

        self._each(zero, pieces, 1, write)

    def _clear_row(self, index: Expr) -> None:
        nothing = self._builder.const(0, "i64")
        self._builder.op("llvm.store", [nothing, self._row(index)], alignment=str(ROW_BYTES))

    def _each_round(self, visit: Callable[[Expr], None]) -> None:
        """A thread always gets the same indices, some of which are past the last tile."""
        first = self._group * self._rounds * _LANES + self._lane
        zero = self._builder.const(0)
        self._each(zero, self._rounds, 1, lambda round_: visit(first + round_ * _LANES))

    def _each_tile(self, visit: Callable[[Expr], None]) -> None:
        def if_real(index: Expr) -> None:
            with self._builder.when(index < self._tiles):
                visit(index)

        self._each_round(if_real)
        self._barrier()

    def _each(self, start: Expr, end: Expr, step: int, visit: Callable[[Expr], None]) -> None:
        def body(index: Expr, _: Exprs) -> Exprs:
            visit(index)
            return []

        self._builder.count(start, end, step, [], body)

    def _sum(self, count: int, term: Callable[[Expr], tuple[Expr, Expr]]) -> Expr:
        """Of those terms below `count` whose condition holds."""

        def add(index: Expr, sums: Exprs) -> Exprs:
            counts, value = term(index)
            return [sums[0] + counts.select(value, 0)]

        zero = self._builder.const(0)
        return self._builder.count(zero, self._builder.const(count), 1, [zero], add)[0]

    def _cost(self, index: Expr) -> Expr:
        near = self._load(_COSTS, index % _NEAR_COSTS)

        def far() -> Exprs:
            return [self._builder.expr("llvm.load", [self._far_cost(index)], "i32")]

        return self._builder.update_if(index >= _NEAR_COSTS, far, [near])[0]

    def _row(self, index: Expr) -> Expr:
        return pointer(self._table + index.to("i64") * ROW_BYTES)

    def _far_cost(self, index: Expr) -> Expr:
        return self._builder.offset(self._row(self._rows), index.to("i64") * 4)

    def _word(self, first: int, index: Expr | int) -> Expr:
        return self._builder.offset(self._machine.state_address(), (index + first) * 4)

    def _load(self, first: int, index: Expr | int = 0) -> Expr:
        return self._builder.expr("llvm.load", [self._word(first, index)], "i32")

    def _store(self, first: int, value: Expr, index: Expr) -> None:
        self._builder.op("llvm.store", [value, self._word(first, index)])

    def _update(self, kind: AtomicOp, first: int, value: Expr, index: Expr | int = 0) -> None:
        self._builder.op(
            "llvm.atomicrmw", [self._word(first, index), value], ["i32"],
            bin_op=str(kind), ordering=str(Ordering.MONOTONIC),
        )  # fmt: skip

    def _barrier(self) -> None:
        self._machine.barrier_in_step()
