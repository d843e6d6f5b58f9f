"""Spreads the whole tiles of a launch of less than one wave evenly over the SMs.

The hardware balances the total number of blocks, which includes a plan's extra blocks. Some SMs may
then get more real tiles than others, and the launch waits for those SMs. So each block draws a
ticket, and the blocks that came first to their SM get the first units.
"""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Placement:
    """Permutes the units' indices. Either all blocks of a launch draw a ticket, or none does."""

    machine: Machine
    memory: PlanMemory
    tiles: Expr

    def of_block(self, index: Expr, is_wanted: Expr, offset: int) -> Expr:
        """All threads call this. `offset` is where the ticket lies in shared memory."""
        machine, builder = self.machine, self.machine.builder
        word = SharedWords(machine, offset, ["index"])

        def announce() -> None:
            with builder.when(machine.thread_index().eq(0)):
                word.store(index=self.draw(index))

        def by_ticket() -> Exprs:
            machine.effect("ticket", announce)
            machine.barrier(Scope.BLOCK)
            return machine.step("placed", lambda: [word.load("index")])

        def in_one_wave() -> Exprs:
            (is_uneven,) = machine.step("is_uneven", lambda: [self.is_uneven()])
            return builder.update_if(is_uneven, by_ticket, [index])

        return builder.update_if(self.is_one_wave() & is_wanted, in_one_wave, [index])[0]

    def is_one_wave(self) -> Expr:
        return self.tiles < self.memory.given_shares().count

    def is_uneven(self) -> Expr:
        builder, tiles, blocks = self.machine.builder, self.tiles, self.machine.grid_dim(0)

        def in_full_rounds() -> Exprs:
            places, is_small = self._places(), blocks < 1 << _COUNT_BITS
            has_extra = places < self.memory.shares().count.min(blocks)
            return [(tiles * 4 > places * _EVEN_QUARTERS) & is_small & has_extra]

        fills_one = tiles * 4 > nvvm.register(builder, "nsmid") * _EVEN_QUARTERS
        return builder.update_if(fills_one, in_full_rounds, [builder.const(0, "i1")])[0]

    def draw(self, index: Expr) -> Expr:
        """One thread of the block calls this."""
        # This takes no loop, after which ptxas would treat the whole tile as divergent.
        seat, builder = self.memory.first_seat(), self.machine.builder
        return builder.update_if(seat.ne(NO_SEAT), lambda: [self._ticket(seat)], [index])[0]

    def _places(self) -> Expr:
        """The number of tiles, rounded up to a whole number for each SM."""
        sms = nvvm.register(self.machine.builder, "nsmid")
        return (self.tiles + sms - 1) // sms * sms

    def _ticket(self, seat: Expr) -> Expr:
        machine, memory, builder = self.machine, self.memory, self.machine.builder
        blocks, counter = machine.grid_dim(0), memory.counter(seat, TICKETS_OFFSET)
        # An SM gives out its slots for warps in order. If it did not, only speed would suffer.
        blocks_before = nvvm.register(builder, "warpid") // machine.warp_count()
        is_early = blocks_before * nvvm.register(builder, "nsmid") < self.tiles
        ticket = memory.update(counter, (is_early.to("i32") << _COUNT_BITS) + 1)
        early, drawn = ticket >> _COUNT_BITS, ticket & (1 << _COUNT_BITS) - 1
        with builder.when((drawn + 1).eq(blocks)):
            memory.clear(counter)
        # The other blocks take the units after the first ones in order, since those may be pieces.
        # If too few blocks were early, the last to come fill the gap.
        first = self._places()
        late = drawn - early.min(first) + first
        of_late = (late < blocks).select(late, first - 1 - (late - blocks))
        return (is_early & (early < first)).select(early, of_late)
