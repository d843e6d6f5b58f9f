"""Gives each launch of a plan one buffer, for its workspace and then its table.

- Launches on one stream cannot overlap, so the first few streams each keep a buffer. A thread holds
  it from the planner's launch to the kernel's, so that no other thread's planner comes between.
- Any other launch allocates its own in stream order. In a graph that makes an allocation node, and
  CUDA lets such a graph have only one executable at a time.
- A launch that gets no buffer runs with no plan.
"""

from typing import NamedTuple

from ...contract.plan import HEADER_BYTES, KEEPING_STREAMS, Plan
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import AtomicOp, Ordering
from . import streams
from .code import HostCode

_IS_HELD, _ADDRESS, _SIZE, _RECORD_BYTES = range(0, 32, 8)


class Lease(NamedTuple):
    address: Expr
    """0 if there is no buffer."""
    place: Expr
    """That of the stream's record, or `KEEPING_STREAMS` if the buffer is for this launch alone."""


class PlanMemory:
    def __init__(self, host: HostCode, stream: Expr, plan: Plan) -> None:
        self._host, self._builder, self._stream = host, host.builder, stream
        # A table would overwrite a workspace's counts, so the two kinds are kept apart.
        self._name = "workspaces" if plan.slot_bytes else "tables"
        self._zeroed_bytes = HEADER_BYTES if plan.slot_bytes else 0

    def acquire(self, size: Expr) -> Lease:
        builder = self._builder
        nothing, nowhere = builder.const(0, "i64"), builder.const(KEEPING_STREAMS, "i64")

        def take() -> Exprs:
            status, is_captured = streams.capture_state(self._host, self._stream)
            (place,) = builder.update_if(status.eq(0) & is_captured.eq(0), self._hold, [nowhere])
            kept = builder.update_if(place < nowhere, lambda: self._kept(place, size), [nothing])
            return [*builder.update_if(place.eq(nowhere), lambda: self._new(size), kept), place]

        is_wanted = size.ne(0) & streams.may_allocate(self._stream)
        return Lease(*builder.update_if(is_wanted, take, [nothing, nowhere]))

    def release(self, lease: Lease) -> None:
        """After the launch, even one that failed."""
        builder, is_kept = self._builder, lease.place < KEEPING_STREAMS
        with builder.when(is_kept):
            self._set_held(lease.place, 0, Ordering.RELEASE)
        with builder.when(is_kept.eq(0)):
            self._free(lease.address)

    def _hold(self) -> Exprs:
        builder, nowhere = self._builder, self._builder.const(KEEPING_STREAMS, "i64")
        place = streams.own_place(self._host, self._stream, f"{self._name}_owners", KEEPING_STREAMS)

        def try_to_hold() -> Exprs:
            return [self._set_held(place, 1, Ordering.ACQUIRE).eq(0).select(place, nowhere)]

        return builder.update_if(place < nowhere, try_to_hold, [nowhere])

    def _set_held(self, place: Expr, is_held: int, ordering: Ordering) -> Expr:
        operands = [self._field(place, _IS_HELD), self._builder.const(is_held, "i64")]
        exchange = {"bin_op": str(AtomicOp.XCHG), "ordering": str(ordering), "alignment": "8"}
        return self._builder.expr("llvm.atomicrmw", operands, "i64", **exchange)

    def _kept(self, place: Expr, size: Expr) -> Exprs:
        builder, host = self._builder, self._host
        address, room = self._field(place, _ADDRESS), self._field(place, _SIZE)
        with builder.when(host.load(room, "i64") < size):
            self._free(host.load(address, "i64"))
            (new,) = self._new(size)
            builder.op("llvm.store", [new, address])
            builder.op("llvm.store", [new.ne(0).select(size, 0), room])
        return [host.load(address, "i64")]

    def _new(self, size: Expr) -> Exprs:
        status, address = streams.allocate(self._host, self._stream, size, self._zeroed_bytes)
        with self._builder.when(status.ne(0)):
            self._host.cuda("cudaGetLastError")  # or the caller's next check would find it
        return [address]

    def _free(self, address: Expr) -> None:
        with self._builder.when(address.ne(0)):
            self._host.cuda("cudaFreeAsync", address, self._stream)

    def _field(self, place: Expr, offset: int) -> Expr:
        type_ = f"!llvm.array<{KEEPING_STREAMS * _RECORD_BYTES // 8} x i64>"
        records = self._host.variable(self._name, type_)
        return self._builder.offset(records, place * _RECORD_BYTES + offset)
