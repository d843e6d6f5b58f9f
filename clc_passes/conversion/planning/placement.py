"""Spreads the tiles of a launch of less than one wave evenly over the SMs, as a plain launch's are.

The hardware spreads all blocks evenly, and not the first ones. With a plan's extra blocks, some SMs
get one of the first blocks more than their share, and the launch then waits for those SMs. So each
block draws a ticket, and those that came early to their SM get the first units.
"""

from ...contract.plan import TICKETS_OFFSET
from ...ir.builder import Expr, Exprs
from ..machines import nvvm
from ..machines.base import Machine, Scope
from ..schedulers.shared_words import SharedWords
from .memory import NO_SEAT, PlanMemory

TICKET_BYTES = 16
"""Of shared memory, for one thread to tell the others."""

_COUNT_BITS = 16
_EVEN_QUARTERS = 3
"""On Hopper, the first blocks are spread evenly while they fill less than this of their SMs."""


def placed(machine: Machine, memory: PlanMemory, index: Expr, tiles: Expr, offset: int) -> Expr:
    """A permutation of the units' indices. `offset` is that of the shared memory."""
    builder, word = machine.builder, SharedWords(machine, offset, ["index"])

    def is_uneven() -> Exprs:
        sms = nvvm.register(builder, "nsmid")

        def in_full_rounds() -> Exprs:
            places = (tiles + sms - 1) // sms * sms
            is_small = machine.grid_dim(0) < 1 << _COUNT_BITS
            is_full = tiles * 4 > places * _EVEN_QUARTERS
            return [is_full & is_small & (places < memory.shares().count)]

        return builder.update_if(tiles * 4 > sms * _EVEN_QUARTERS, in_full_rounds, [no])

    def draw(seat: Expr) -> Exprs:
        blocks, counter = machine.grid_dim(0), memory.counter(seat, TICKETS_OFFSET)
        # An SM gives out its places for warps in order. If it did not, only speed would suffer.
        blocks_before = nvvm.register(builder, "warpid") // machine.warp_count()
        is_early = blocks_before * nvvm.register(builder, "nsmid") < tiles
        ticket = memory.update(counter, (is_early.to("i32") << _COUNT_BITS) + 1)
        early, drawn = ticket >> _COUNT_BITS, ticket & (1 << _COUNT_BITS) - 1
        with builder.when((drawn + 1).eq(blocks)):
            memory.clear(counter)
        # Each kind of block fills its own part upwards, and then the other part downwards.
        late = drawn - early + tiles
        of_early = (early < tiles).select(early, blocks - 1 - (early - tiles))
        return [
            is_early.select(of_early, (late < blocks).select(late, tiles - 1 - (late - blocks)))
        ]

    def announce() -> None:
        with builder.when(machine.thread_index().eq(0)):
            seat = memory.seat(tiles, memory.first_owner(builder.const(1, "i1")))
            word.store(index=builder.update_if(seat.ne(NO_SEAT), lambda: draw(seat), [index])[0])

    def by_ticket() -> Exprs:
        machine.effect("ticket", announce)
        machine.barrier(Scope.BLOCK)
        return machine.step("placed", lambda: [word.load("index")])

    def in_one_wave() -> Exprs:
        return builder.update_if(machine.step("is_uneven", is_uneven)[0], by_ticket, [index])

    no = builder.const(0, "i1")
    return builder.update_if(tiles < memory.given_shares().count, in_one_wave, [index])[0]
