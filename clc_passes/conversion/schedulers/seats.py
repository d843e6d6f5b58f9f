"""Gives each executable of a captured graph its own counters, since executables may overlap.

A *seat* is a counter followed by the id of the executable that owns it. A cache line has `SEATS` of
them. An execution takes the first seat that is free or its own, and never gives it up, so all of
its blocks find the same one.
"""

from ...contract.convention import COUNTER, COUNTER_BYTES
from ...contract.plan import SEAT_LINE_BYTES, SEATS
from ...ir.atomics import take_if_free
from ...ir.builder import Expr, Exprs
from ..machines.base import Machine

SEAT_BYTES = SEAT_LINE_BYTES // SEATS


def owner_address(line: Expr, seat: Expr) -> Expr:
    address = line + (seat * SEAT_BYTES + COUNTER_BYTES).to("i64")
    return line.builder.expr("llvm.inttoptr", [address], COUNTER.type)


def own_id(machine: Machine) -> Expr | None:
    """The execution's id. It is never 0, which marks a free seat."""
    execution = machine.execution_id()
    return None if execution is None else execution.to("i64") + 1


def takes(machine: Machine, line: Expr, seat: Expr) -> Expr:
    """Whether the seat is the execution's own, or was free and now is."""
    own, scope = own_id(machine), machine.builder.string(machine.device_scope)
    if own is None:
        return machine.builder.const(0, "i1")
    return take_if_free(owner_address(line, seat), own, scope).eq(own)


def take_seat(machine: Machine, line: Expr) -> Expr:
    """The execution's seat, or `SEATS` if all are taken or `line` is 0."""
    builder, none = machine.builder, machine.builder.const(SEATS)
    if own_id(machine) is None:
        return none

    def try_seat(values: Exprs) -> tuple[Expr, Exprs]:
        (seat,) = values
        is_taken = takes(machine, line, seat).eq(0)
        following = seat + is_taken.to("i32")
        return is_taken & (following < SEATS), [following]

    return builder.update_if(
        line.ne(0), lambda: builder.repeat([builder.const(0)], try_seat), [none]
    )[0]
