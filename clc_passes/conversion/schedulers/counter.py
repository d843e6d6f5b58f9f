"""The counter in global memory that software schedulers draw tiles from."""

from ...contract.convention import COUNTER, COUNTER_BYTES, COUNTER_SPACING, SEATED
from ...ir.atomics import take_if_free
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import AtomicOp, Ordering
from ..machines.base import Machine

_ONE_WORKER_DONE = 1 << 32
_SEAT_BYTES = 2 * COUNTER_BYTES
_STRIDING = 1


def worker_index(machine: Machine) -> Expr:
    return machine.block_id(0) // machine.cluster[0]


def worker_count(machine: Machine) -> Expr:
    return machine.grid_dim(0) // machine.cluster[0]


class TileCounter:
    """One 64-bit word: tiles drawn in its low half, and workers done in its high half.

    Sharing a word orders a worker's last draw before its sign-off without any fence.

    Behind a `SEATED` address are several such words, each followed by its owner's id. An execution
    takes the first seat that is free or its own, and never gives it up, so all of its workers come
    to the same one. If none is left, they all fall back on a fixed stride.

    The issuer keeps its *source* in shared memory: the word's address, or else `_STRIDING` with
    the last index that it gave in the high half.
    """

    STATE_BYTES = 8

    def __init__(self, machine: Machine, address: Expr, state_offset: int) -> None:
        self._machine = machine
        self._builder = machine.builder
        self._address = address
        self._state_offset = state_offset
        self._scope = self._builder.string(machine.device_scope)
        self._atomic = {
            "ordering": str(Ordering.MONOTONIC),
            "syncscope": self._scope,
            "alignment": "8",
        }

    def init(self) -> None:
        """Choose the source. Like the other methods, it is for the issuer alone."""
        builder = self._builder
        given = builder.expr("llvm.ptrtoint", [self._address], "i64")
        is_seated = (given & SEATED).ne(0)
        self._keep(*builder.update_if(is_seated, lambda: [self._seat(given - SEATED)], [given]))

    def draw(self, count: Expr) -> Expr:
        """Claim `count` tiles, and give the first one's index. Each worker starts on its own."""
        builder, source, workers = self._builder, self._source(), worker_count(self._machine)
        strided = (source >> 32).to("i32") + workers
        with builder.when(_is_striding(source)):
            self._keep(_striding_from(strided))
        (first,) = builder.update_if(
            _is_striding(source).eq(0),
            lambda: [self._add(source, count.to("i64")).to("i32") + workers],
            [strided],
        )
        return first

    def limit(self, count: Expr) -> Expr:
        """How many of `count` tiles one draw can claim."""
        return _is_striding(self._source()).select(self._builder.const(1), count)

    def sign_off(self) -> None:
        """Count the worker as done, after its last draw. The last one zeroes the counter."""
        builder, source = self._builder, self._source()
        with builder.when(_is_striding(source).eq(0)):
            done = (self._add(source, builder.const(_ONE_WORKER_DONE, "i64")) >> 32).to("i32") + 1
            with builder.when(done.eq(worker_count(self._machine))):
                zero = builder.const(0, "i64")
                builder.op("llvm.store", [zero, _pointer(source)], **self._atomic)

    def _seat(self, seats: Expr) -> Expr:
        builder = self._builder
        striding = _striding_from(worker_index(self._machine))
        execution = self._machine.execution_id()
        if execution is None:
            return striding
        own = execution.to("i64") + 1

        def try_seat(values: Exprs) -> tuple[Expr, Exprs]:
            seat = values[0]
            is_own = take_if_free(_pointer(seat + COUNTER_BYTES), own, self._scope).eq(own)
            following = seat + _SEAT_BYTES
            again = is_own.eq(0) & (following - seats < COUNTER_SPACING)
            return again, [following, is_own.select(seat, striding)]

        def search() -> Exprs:
            return builder.repeat([seats, striding], try_seat)[1:]

        return builder.update_if(seats.ne(0), search, [striding])[0]

    def _add(self, source: Expr, amount: Expr) -> Expr:
        operands = [_pointer(source), amount]
        return self._builder.expr(
            "llvm.atomicrmw", operands, "i64", bin_op=str(AtomicOp.ADD), **self._atomic
        )

    def _state(self) -> Expr:
        return self._builder.offset(self._machine.state_address(), self._state_offset)

    def _source(self) -> Expr:
        return self._builder.expr("llvm.load", [self._state()], "i64", alignment="8")

    def _keep(self, source: Expr) -> None:
        self._builder.op("llvm.store", [source, self._state()], alignment="8")


def _striding_from(index: Expr) -> Expr:
    return index.to("i64") << 32 | _STRIDING


def _is_striding(source: Expr) -> Expr:
    return (source.to("i32") & _STRIDING).ne(0)


def _pointer(address: Expr) -> Expr:
    return address.builder.expr("llvm.inttoptr", [address], COUNTER.type)
