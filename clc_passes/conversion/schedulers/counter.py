"""The counter in global memory that software schedulers draw tiles from."""

from ...contract.convention import COUNTER, MAY_OVERLAP_BIT
from ...contract.plan import SEATS
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import AtomicOp, Ordering
from ..machines.base import Machine
from .seats import SEAT_BYTES, take_seat

_DONE_OFFSET = 4
_WORKERS_OFFSET, _DRAWS_OFFSET = 8, 12
_STRIDING = 1


def worker_index(machine: Machine) -> Expr:
    return machine.block_id(0) // machine.cluster[0]


def worker_count(machine: Machine) -> Expr:
    return machine.grid_dim(0) // machine.cluster[0]


class TileCounter:
    """A counter has two 32-bit words: the number of values drawn, and the workers that are done.

    They need no fence. A worker signs off only after its last draw has returned, so that draw
    cannot see the zero that the last worker stores.

    A captured launch has one counter for each seat (see `seats`). An execution that gets no seat
    falls back on a fixed stride.

    The issuer keeps its *source* in shared memory. That is the counter's address, or else
    `_STRIDING` with the next value in the high half. Next to it are the number of workers, and the
    launch's number of draws if that is known.
    """

    STATE_BYTES = 16

    def __init__(self, machine: Machine, address: Expr, state_offset: int) -> None:
        self._machine = machine
        self._builder = machine.builder
        self._address = address
        self._state_offset = state_offset
        self._scope = self._builder.string(machine.device_scope)
        self._atomic = {
            "ordering": str(Ordering.MONOTONIC),
            "syncscope": self._scope,
            "alignment": "4",
        }

    def init(self, tiles: Expr) -> None:
        """Choose the source. Like the other methods, it is for the issuer alone."""
        builder, striding = self._builder, _striding_from(worker_index(self._machine))

        def choose() -> Exprs:
            given = builder.expr("llvm.ptrtoint", [self._address], "i64")
            is_seated = (given & MAY_OVERLAP_BIT).ne(0)
            return builder.update_if(
                is_seated, lambda: [self._seat(given - MAY_OVERLAP_BIT)], [given]
            )

        builder.op("llvm.store", [worker_count(self._machine), self._state(_WORKERS_OFFSET)])
        self.expect_draws(builder.const(0))
        # With a worker for each tile, nobody need wait for the counter to say that none is left.
        self._keep(*builder.update_if(tiles > worker_count(self._machine), choose, [striding]))

    def source(self) -> Expr:
        return self._builder.expr("llvm.load", [self._state()], "i64", alignment="8")

    def draw(self, count: Expr, source: Expr | None = None) -> Expr:
        """Claim `count` values, and give the first. They follow those that the workers start on."""
        builder = self._builder
        source = self.source() if source is None else source

        def stride() -> Exprs:
            value = (self.source() >> 32).to("i32")
            self._keep(_striding_from(value + self._word(_WORKERS_OFFSET)))
            return [value]

        (strided,) = builder.update_if(is_striding(source), stride, [count])
        is_counted = is_striding(source).eq(0)
        return builder.update_if(is_counted, lambda: [self._add(source, count)], [strided])[0]

    def expect_draws(self, total: Expr) -> None:
        """Say that the launch makes so many draws, all of one value. Then the last draw shows that
        it is the last, and no worker has to wait for a sign-off."""
        self._builder.op("llvm.store", [total, self._state(_DRAWS_OFFSET)])

    def reset_if_last(self, drawn: Expr) -> None:
        source, is_last = self.source(), (drawn + 1).eq(self._word(_DRAWS_OFFSET))
        with self._builder.when(is_last & is_striding(source).eq(0)):
            self._zero(source)

    def sign_off(self) -> None:
        """Count the worker as done, after its last draw. The last one zeroes the counter."""
        builder, source = self._builder, self.source()
        with builder.when(self._word(_DRAWS_OFFSET).eq(0) & is_striding(source).eq(0)):
            done = self._add(source + _DONE_OFFSET, builder.const(1)) + 1
            with builder.when(done.eq(self._word(_WORKERS_OFFSET))):
                self._zero(source)
                self._zero(source + _DONE_OFFSET)

    def _zero(self, address: Expr) -> None:
        self._builder.op("llvm.store", [self._builder.const(0), _pointer(address)], **self._atomic)

    def _seat(self, seats: Expr) -> Expr:
        seat = take_seat(self._machine, seats)
        is_seated = seat < SEATS
        own = seats + (seat * SEAT_BYTES).to("i64")
        return is_seated.select(own, _striding_from(worker_index(self._machine)))

    def _add(self, source: Expr, amount: Expr) -> Expr:
        operands = [_pointer(source), amount]
        return self._builder.expr(
            "llvm.atomicrmw", operands, "i32", bin_op=str(AtomicOp.ADD), **self._atomic
        )

    def _state(self, offset: int = 0) -> Expr:
        return self._builder.offset(self._machine.state_address(), self._state_offset + offset)

    def _word(self, offset: int) -> Expr:
        return self._builder.expr("llvm.load", [self._state(offset)], "i32")

    def _keep(self, source: Expr) -> None:
        self._builder.op("llvm.store", [source, self._state()], alignment="8")


def _striding_from(index: Expr) -> Expr:
    return index.to("i64") << 32 | _STRIDING


def is_striding(source: Expr) -> Expr:
    """Whether the worker uses a fixed stride, in which case a draw claims only one value."""
    return (source.to("i32") & _STRIDING).ne(0)


def _pointer(address: Expr) -> Expr:
    return address.builder.expr("llvm.inttoptr", [address], COUNTER.type)
