"""Spreads the tiles of a launch of less than one wave evenly over the SMs.

The hardware balances the total number of blocks, which includes a plan's extra blocks. Some SMs may
then get more real tiles than others, and the launch waits for those SMs. So each block draws a
ticket, and the blocks that came first to their SM get the first units.
"""

from ...contract.plan import TICKETS_OFFSET
from ...ir.builder import Expr, Exprs
from ..machines import nvvm
from ..machines.base import Machine, Scope
from ..schedulers.shared_words import SharedWords
from .memory import NO_SEAT, PlanMemory

TICKET_BYTES = 16
"""One thread uses this shared memory to tell the others their ticket."""

_COUNT_BITS = 16
_EVEN_QUARTERS = 3
"""Hopper spreads the first blocks evenly while they fill less than this many quarters of a
round."""


def placed(machine: Machine, memory: PlanMemory, index: Expr, tiles: Expr, offset: int) -> Expr:
    """Permute the units' indices. `offset` is where the ticket lies in shared memory."""
    builder, word = machine.builder, SharedWords(machine, offset, ["index"])

    def places() -> Expr:
        """The number of tiles, rounded up to a whole number for each SM."""
        sms = nvvm.register(builder, "nsmid")
        return (tiles + sms - 1) // sms * sms

    def is_uneven() -> Exprs:
        def in_full_rounds() -> Exprs:
            is_small = machine.grid_dim(0) < 1 << _COUNT_BITS
            has_extra = places() < memory.shares().count.min(machine.grid_dim(0))
            return [(tiles * 4 > places() * _EVEN_QUARTERS) & is_small & has_extra]

        fills_one = tiles * 4 > nvvm.register(builder, "nsmid") * _EVEN_QUARTERS
        return builder.update_if(fills_one, in_full_rounds, [builder.const(0, "i1")])

    def draw(seat: Expr) -> Exprs:
        blocks, counter, first = machine.grid_dim(0), memory.counter(seat, TICKETS_OFFSET), places()
        # An SM gives out its slots for warps in order. If it did not, only speed would suffer.
        blocks_before = nvvm.register(builder, "warpid") // machine.warp_count()
        is_early = blocks_before * nvvm.register(builder, "nsmid") < tiles
        ticket = memory.update(counter, (is_early.to("i32") << _COUNT_BITS) + 1)
        early, drawn = ticket >> _COUNT_BITS, ticket & (1 << _COUNT_BITS) - 1
        with builder.when((drawn + 1).eq(blocks)):
            memory.clear(counter)
        # Each kind of block fills its own part upwards, and then the other part downwards.
        late = drawn - early + first
        of_early = (early < first).select(early, blocks - 1 - (early - first))
        of_late = (late < blocks).select(late, first - 1 - (late - blocks))
        return [is_early.select(of_early, of_late)]

    def announce() -> None:
        with builder.when(machine.thread_index().eq(0)):
            # # This takes no loop, after which ptxas would treat the whole tile as divergent.
            seat = memory.first_seat()
            word.store(index=builder.update_if(seat.ne(NO_SEAT), lambda: draw(seat), [index])[0])

    def by_ticket() -> Exprs:
        machine.effect("ticket", announce)
        machine.barrier(Scope.BLOCK)
        return machine.step("placed", lambda: [word.load("index")])

    def in_one_wave() -> Exprs:
        return builder.update_if(machine.step("is_uneven", is_uneven)[0], by_ticket, [index])

    return builder.update_if(tiles < memory.given_shares().count, in_one_wave, [index])[0]
