"""Builds a histogram of the costs of a launch's long rows, inside the launch itself.

The rows are divided into chunks. A block that needs the histogram claims chunks and counts them
until none is left, and publishes them together. It then waits for the chunks that others have
claimed, so it waits only for blocks that are running. Each chunk's counts go into the table, where
they are later used to find the row of a given rank. The last reader clears the counters. Every
execution of a launch writes the same counts, so executions may overlap.
"""

from typing import NamedTuple

from ...contract.plan import CACHE_LINE_BYTES, CHUNK_ROWS, COST_CLASSES, COUNT_BYTES, MAX_CHUNKS
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import AtomicOp, Ordering
from .estimates import float_bits
from .lanes import Lanes, bit_count, lowest_bit
from .memory import PlanMemory
from .rows import CostRows

_CLAIMED, _READERS = 0, 4
_COUNTED = CACHE_LINE_BYTES
"""Waiting blocks poll this, which would slow down any other access to its cache line."""
_TOTALS, _LONGEST = 2 * CACHE_LINE_BYTES, 3 * CACHE_LINE_BYTES
_HAS_LONG_ROWS = 1 << 16
"""This is added to `_COUNTED` for each chunk that has a long row."""
_ALL_LONG = COST_CLASSES
"""The table's last column counts the long rows of every class."""
_QUARTER_OCTAVE_SHIFT = 21
_FINE_CLASSES = 16
_GROUPS = 32


class Classes(NamedTuple):
    """Each lane has one class of cost. The higher lanes have the longer rows."""

    longest: Expr
    rows: Expr


def peek_progress(memory: PlanMemory) -> Expr:
    """Start to read how far the count is, before the execution's seat is known."""
    return memory.read(memory.counter(memory.usual_seat(), _COUNTED))


class Histogram:
    def __init__(
        self, memory: PlanMemory, lanes: Lanes, rows: CostRows, tiles: Expr, seat: Expr
    ) -> None:
        self._memory, self._lanes, self._rows, self._builder = memory, lanes, rows, tiles.builder
        self._tiles, self._seat = tiles, seat
        most = CHUNK_ROWS * MAX_CHUNKS
        self._chunk_rows = (rows.count + (most - 1)) // most * CHUNK_ROWS
        self._chunks = (rows.count + self._chunk_rows - 1) // self._chunk_rows

    def _counter(self, offset: Expr | int) -> Expr:
        return self._memory.counter(self._seat, offset)

    def progress(self, peeked: Expr) -> Expr:
        """`peeked` is from `peek_progress`."""
        is_elsewhere = self._seat.ne(self._memory.usual_seat())
        (own,) = self._builder.update_if(
            is_elsewhere, lambda: [self._memory.read(self._counter(_COUNTED))], [peeked]
        )
        return self._lanes.of(0, own)

    def has_found_none(self, progress: Expr) -> Expr:
        """Whether the count has ended, and no row is long."""
        return progress.eq(self._chunks)

    def take(self, progress: Expr, threshold: Expr) -> Classes:
        """Help with the count of the rows that cost more than `threshold`, and wait for its end."""
        builder, memory, lanes = self._builder, self._memory, self._lanes

        def is_open(progress: Expr) -> Expr:
            return (progress & _HAS_LONG_ROWS - 1) < self._chunks

        def poll(_: Exprs) -> tuple[Expr, Exprs]:
            return is_open(memory.read(self._counter(_COUNTED))), []

        with builder.when(is_open(progress)):
            self._count_chunks(threshold)
            with builder.when(lanes.index.eq(0)):
                builder.repeat([], poll)
        with builder.when(lanes.index.eq(0)):
            memory.fence(Ordering.ACQUIRE)
        lanes.sync()
        return Classes(*(memory.read(self._of_class(it)) for it in (_LONGEST, _TOTALS)))

    def leave(self) -> Expr:
        """Each reader calls this once, when it has read the counters. `clear_if_last` must follow.

        It returns how many readers left earlier. Work between the two calls hides this atomic.
        """
        return self._add_in_first_lane(_READERS)

    def clear_if_last(self, earlier: Expr, readers: Expr, may_have_long_rows: bool = True) -> None:
        """`earlier` is from `leave`, and `readers` is the launch's number of readers."""
        memory, lanes = self._memory, self._lanes
        with self._builder.when((lanes.of(0, earlier) + 1).eq(readers)):
            for offset in (_LONGEST, _TOTALS) if may_have_long_rows else ():
                memory.clear(self._of_class(offset))
            with self._builder.when(lanes.index.eq(0)):
                for offset in (_CLAIMED, _COUNTED, _READERS):
                    memory.clear(self._counter(offset))

    def _add_in_first_lane(self, offset: int) -> Expr:
        """Add one to a counter. Only the first lane gets the old value."""

        def add() -> Exprs:
            return [self._memory.update(self._counter(offset), 1)]

        return self._builder.update_if(self._lanes.index.eq(0), add, [self._builder.const(0)])[0]

    def rank_of(self, row: Expr, threshold: Expr) -> Expr:
        """The number of long rows that come before `row`."""
        builder, lanes, zero = self._builder, self._lanes, self._builder.const(0)
        chunk = row // self._chunk_rows

        def add_chunk(other: Expr, sums: Exprs) -> Exprs:
            return builder.update_if(
                other < chunk, lambda: [sums[0] + self._load(_ALL_LONG, other)], sums
            )

        def add_row(other: Expr, sums: Exprs) -> Exprs:
            return [sums[0] + (self._rows.cost_below(row, other) > threshold).to("i32")]

        in_chunks = lanes.each(zero, chunk, [zero], add_chunk)
        return lanes.sum(lanes.each(chunk * self._chunk_rows, row, in_chunks, add_row)[0])

    def row_of(self, class_: Expr, rank: Expr, threshold: Expr) -> tuple[Expr, Expr]:
        """Find the row that has this rank within its class. Returns it and its cost."""
        builder, lanes, zero = self._builder, self._lanes, self._builder.const(0)
        span = (self._chunks + (_GROUPS - 1)) // _GROUPS

        def chunks_of(group: Expr) -> tuple[Expr, Expr]:
            return group * span, (group * span + span).min(self._chunks)

        def in_group(group: Expr) -> tuple[Expr, Expr]:
            def add(chunk: Expr, sums: Exprs) -> Exprs:
                return [sums[0] + self._load(class_, chunk)]

            return builder.count(*chunks_of(group), 1, [zero], add)[0], zero

        def in_row(row: Expr) -> tuple[Expr, Expr]:
            cost = self._rows.cost(row)
            return ((cost > threshold) & self._class_of(cost, threshold).eq(class_)).to("i32"), cost

        found = lanes.find(rank, zero, builder.const(_GROUPS), in_group)
        group, rank, _ = found
        chunk, rank, _ = builder.update_if(
            span > 1,
            lambda: lanes.find(rank, *chunks_of(group), lambda it: (self._load(class_, it), zero)),
            found,
        )
        row, _, cost = lanes.find(rank, *self._rows_of(chunk), in_row)
        return row, cost

    def _rows_of(self, chunk: Expr) -> tuple[Expr, Expr]:
        first = chunk * self._chunk_rows
        return first, (first + self._chunk_rows).min(self._rows.count)

    def _class_of(self, cost: Expr, threshold: Expr) -> Expr:
        """The classes are a quarter of an octave wide at first, and then half of one."""
        quarters = (float_bits(cost) - float_bits(threshold + 1)) >> _QUARTER_OCTAVE_SHIFT
        return quarters.min((quarters + _FINE_CLASSES) >> 1).min(self._lanes.width - 1)

    def _count_chunks(self, threshold: Expr) -> None:
        """Claim and count chunks until none is left, and then publish all their counts."""
        builder, memory, lanes = self._builder, self._memory, self._lanes

        def count(values: Exprs) -> Exprs:
            chunk, progress, longest, rows = values
            following = self._add_in_first_lane(_CLAIMED)  # It arrives during the count.
            longest, own = self._count_chunk(chunk, threshold, longest)
            all_long = lanes.sum(own)
            self._store(lanes.index, chunk, own)
            with builder.when(lanes.index.eq(0)):
                self._store(_ALL_LONG, chunk, all_long)
            progress += all_long.ne(0).to("i32") * _HAS_LONG_ROWS + 1
            return [lanes.of(0, following), progress, longest, rows + own]

        start = [lanes.of(0, self._add_in_first_lane(_CLAIMED)), *[builder.const(0)] * 3]
        _, progress, *classes = builder.repeat_while(start, lambda it: it[0] < self._chunks, count)
        longest, rows = classes
        with builder.when(progress.ne(0)):
            with builder.when(rows.ne(0)):
                memory.update(self._of_class(_TOTALS), rows)
                memory.update(self._of_class(_LONGEST), longest, AtomicOp.UMAX)
            lanes.sync()
            with builder.when(lanes.index.eq(0)):
                memory.fence(Ordering.RELEASE)
                memory.update(self._counter(_COUNTED), progress)

    def _count_chunk(self, chunk: Expr, threshold: Expr, longest: Expr) -> Exprs:
        """Returns the new `longest` cost of the lane's class, and the chunk's rows in it."""
        builder, lanes, (start, end) = self._builder, self._lanes, self._rows_of(chunk)

        def count_round(row: Expr, classes: Exprs) -> Exprs:
            cost = self._rows.cost_below(end, row)
            is_long, own_class = cost > threshold, self._class_of(cost, threshold)

            def count_class(values: Exprs) -> Exprs:
                pending, longest, rows = values
                class_ = lanes.of(lowest_bit(pending), own_class)
                is_member, is_own = is_long & own_class.eq(class_), lanes.index.eq(class_)
                members, top = lanes.ballot(is_member), lanes.max(is_member.select(cost, 0))
                longest = is_own.select(longest.max(top), longest)
                return [pending ^ members, longest, rows + is_own.select(bit_count(members), 0)]

            pending = lanes.ballot(is_long)
            counted = builder.repeat_while([pending, *classes], lambda it: it[0].ne(0), count_class)
            return counted[1:]

        return lanes.each(start, end, [longest, builder.const(0)], count_round)

    def _of_class(self, offset: int) -> Expr:
        return self._counter(self._lanes.index * 4 + offset)

    def _cell(self, column: Expr | int, chunk: Expr) -> Expr:
        place = (self._chunks * column + chunk) * COUNT_BYTES
        return self._builder.offset(self._memory.counts(self._tiles), place)

    def _load(self, column: Expr | int, chunk: Expr) -> Expr:
        return self._builder.expr("llvm.load", [self._cell(column, chunk)], "i16").to("i32")

    def _store(self, column: Expr | int, chunk: Expr, count: Expr) -> None:
        self._builder.op("llvm.store", [count.to("i16"), self._cell(column, chunk)])
