"""The kernel's view of a plan's parameters: its shares, its counters and its table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...contract import plan as layout
from ...contract.convention import MAY_OVERLAP_BIT, SHARES, TABLE, WORKSPACE, AddedParameter
from ...contract.plan import FORCE_CUTS, Plan
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import AtomicOp, Ordering
from ..machines.base import Machine
from ..schedulers import seats
from .language import pointer

NO_SEAT = -1


@dataclass(frozen=True)
class Shares:
    count: Expr
    """The workers that share the launch, or 0 if it has no plan."""
    are_cuts_forced: Expr


class PlanMemory:
    """Each method emits its code again, so that no value holds a register during a tile."""

    def __init__(self, machine: Machine, plan: Plan, added: Mapping[AddedParameter, Expr]) -> None:
        self._machine, self._builder = machine, machine.builder
        self._plan, self._added = plan, added
        self.chunks_per_piece = plan.chunks_per_piece

    def given_shares(self) -> Shares:
        given = self._added[SHARES]
        return Shares(given & FORCE_CUTS - 1, given >= FORCE_CUTS)

    def shares(self) -> Shares:
        """A launch that lacks some of its memory has no plan."""
        given = self.given_shares()
        count = given.count
        if self._plan.sorts or self._plan.slot_bytes:
            count = self._added[TABLE].ne(0).select(count, 0)
        if self._plan.slot_bytes:
            count = self._added[WORKSPACE].ne(0).select(count, 0)
        return Shares(count, given.are_cuts_forced & count.ne(0))

    def extra_units(self, tiles: Expr) -> Expr:
        shares, blocks = self.shares(), self._machine.cluster_blocks
        return self._plan.extra_units(tiles, shares.count, blocks, shares.are_cuts_forced.to("i32"))

    def slot_address(self, slot: Expr) -> Expr:
        return self._added[WORKSPACE] + slot.to("i64") * self._plan.slot_bytes

    def first_owner(self, is_wanted: Expr) -> Expr:
        """Load the first seat's owner early, since most graphs have only one executable."""
        builder = self._builder

        def look() -> Exprs:
            address = seats.owner_address(self._table(), builder.const(0))
            return [builder.expr("llvm.load", [address], "i64", **self._relaxed(8))]

        return builder.update_if(is_wanted & self._is_seated(), look, [builder.const(0, "i64")])[0]

    def seat(self, tiles: Expr, first_owner: Expr) -> Expr:
        """Where this execution's counters lie in the table, or `NO_SEAT`."""
        builder, zero = self._builder, self._builder.const(0)

        def take() -> Exprs:
            return [seats.take_seat(self._machine, self._table())]

        def offset() -> Exprs:
            if (own_id := seats.own_id(self._machine)) is None:
                (seat,) = take()
            else:
                (seat,) = builder.update_if(first_owner.ne(own_id), take, [zero])
            own = seat * self._seat_bytes(tiles) + layout.SEAT_LINE_BYTES
            return [(seat < layout.SEATS).select(own, NO_SEAT)]

        return builder.update_if(self._is_seated(), offset, [zero])[0]

    def first_seat(self) -> Expr:
        """Like `seat`, but without a loop. Only a graph's first executable gets a seat from it."""
        builder = self._builder

        def offset() -> Exprs:
            is_own = seats.takes(self._machine, self._table(), builder.const(0))
            return [is_own.select(builder.const(layout.SEAT_LINE_BYTES), NO_SEAT)]

        return builder.update_if(self._is_seated(), offset, [builder.const(0)])[0]

    def usual_seat(self) -> Expr:
        """The seat of an eager launch, or of a graph's first executable."""
        return self._is_seated().to("i32") * layout.SEAT_LINE_BYTES

    def counter(self, seat: Expr, offset: Expr | int) -> Expr:
        return pointer(self._table() + (seat + offset).to("i64"))

    def counts(self, tiles: Expr) -> Expr:
        """The address of the histogram's counts, which follow all counters in the table."""
        after_seats = self._seat_bytes(tiles) * layout.SEATS + layout.SEAT_LINE_BYTES
        offset = self._is_seated().select(after_seats, layout.COUNTERS_BYTES)
        return pointer(self._table() + offset.to("i64"))

    def read(self, counter: Expr) -> Expr:
        return self._builder.expr("llvm.load", [counter], "i32", **self._relaxed())

    def clear(self, counter: Expr) -> None:
        self._builder.op("llvm.store", [self._builder.const(0), counter], **self._relaxed())

    def update(self, counter: Expr, value: Expr | int, kind: AtomicOp = AtomicOp.ADD) -> Expr:
        """Update a counter atomically, and return its old value."""
        operands = [counter, self._builder.coerce(value)]
        return self._builder.expr(
            "llvm.atomicrmw", operands, "i32", bin_op=str(kind), **self._relaxed()
        )

    def fence(self, ordering: Ordering) -> None:
        scope = self._builder.string(self._machine.device_scope)
        self._builder.op("llvm.fence", ordering=str(ordering), syncscope=scope)

    def _relaxed(self, byte_count: int = 4) -> dict[str, Any]:
        scope, ordering = self._builder.string(self._machine.device_scope), Ordering.MONOTONIC
        return {"ordering": str(ordering), "syncscope": scope, "alignment": str(byte_count)}

    def _seat_bytes(self, tiles: Expr) -> Expr:
        return self._plan.seat_bytes(self.extra_units(tiles), self._machine.cluster_blocks)

    def _is_seated(self) -> Expr:
        return (self._added[TABLE] & MAY_OVERLAP_BIT).ne(0)

    def _table(self) -> Expr:
        return self._added[TABLE] & ~MAY_OVERLAP_BIT
