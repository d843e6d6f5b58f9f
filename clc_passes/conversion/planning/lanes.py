"""Warp-level primitives for the lanes that compute a plan. They use no shared memory."""

from collections.abc import Callable

from ...ir.builder import Expr, Exprs
from ..machines.base import Machine

MAX_LANES = 32


class Lanes:
    """All values are i32. All lanes must call each method together."""

    def __init__(self, machine: Machine, index: Expr, width: int) -> None:
        """`index` is the thread's lane, and `width` is a power of two."""
        self._machine, self._builder = machine.vendor, machine.builder
        self.index, self.width = index, width

    def of(self, lane: Expr | int, value: Expr) -> Expr:
        """Read `value` from another lane."""
        if self.width == 1:
            return value
        return self._machine.shuffle(value, self._builder.coerce(lane), self.width)

    def sum(self, value: Expr) -> Expr:
        return self._reduce("add", Expr.__add__, value)

    def max(self, value: Expr) -> Expr:
        return self._reduce("umax", Expr.max, value)

    def _reduce(self, kind: str, fold: Callable[[Expr, Expr], Expr], value: Expr) -> Expr:
        found = self._machine.reduce_lanes(kind, value, self.width) if self.width > 1 else None
        if found is not None:
            return found
        for distance in self._distances():
            value = fold(value, self.of(self.index ^ distance, value))
        return value

    def ballot(self, condition: Expr) -> Expr:
        """A bit for each lane in which the condition holds."""
        found = self._machine.ballot(condition, self.width) if self.width > 1 else None
        return self.sum(condition.to("i32") << self.index) if found is None else found

    def count(self, condition: Expr) -> Expr:
        return bit_count(self.ballot(condition))

    def first(self, condition: Expr) -> Expr:
        """The first lane in which the condition holds. There must be one."""
        return lowest_bit(self.ballot(condition))

    def sync(self) -> None:
        if self.width > 1:
            self._machine.sync_lanes(self.width)

    def each(
        self, start: Expr, end: Expr, initial: Exprs, visit: Callable[[Expr, Exprs], Exprs]
    ) -> Exprs:
        """Give each lane one position in each round. The last round's may lie past `end`."""

        def step(values: Exprs) -> Exprs:
            first, *state = values
            return [first + self.width, *visit(first + self.index, state)]

        return self._builder.repeat_while([start, *initial], lambda it: it[0] < end, step)[1:]

    def find(
        self, rank: Expr, start: Expr, end: Expr, read: Callable[[Expr], tuple[Expr, Expr]]
    ) -> Exprs:
        """Find the item of a given rank. `read` gives a position's number of items and a label.

        Returns the item's position, its rank among that position's items, and the label.
        """
        builder, zero = self._builder, self._builder.const(0)

        def search(values: Exprs) -> tuple[Expr, Exprs]:
            first, left, _ = values
            position = first + self.index
            count, label = builder.update_if(position < end, lambda: read(position), [zero, zero])
            through = self.running_sum(count)
            passed = self.count(through <= left)
            lane, goes_on = passed.min(self.width - 1), passed.eq(self.width)
            before = self.of(lane, goes_on.select(through, through - count))
            following = first + passed
            return goes_on & (following < end), [following, left - before, self.of(lane, label)]

        return builder.repeat([start, rank, zero], search)

    def running_sum(self, value: Expr) -> Expr:
        for distance in self._distances():
            has_source = self.index >= distance
            earlier = self.of(has_source.select(self.index - distance, 0), value)
            value += has_source.select(earlier, 0)
        return value

    def _distances(self) -> list[int]:
        return [1 << it for it in range(self.width.bit_length() - 1)]


def bit_count(bits: Expr) -> Expr:
    return bits.builder.expr("llvm.intr.ctpop", [bits], bits.type)


def lowest_bit(bits: Expr) -> Expr:
    return bit_count((bits - 1) & (bits ^ -1))
