"""Emits the host code that gets a launch's buffers, by the policy of `runtime/launch_memory.py`.

- Launches on one stream cannot overlap, so the first few streams each keep a table and a workspace.
  A thread holds them during its launch, so that no other thread replaces them meanwhile.
- Any other stream allocates them in its own order, for one launch.
- A graph keeps those of its launches: see `graph_memory.py`.
"""

from ...contract.convention import COUNTER, MAY_OVERLAP_BIT
from ...contract.launch import AddedParameter, Buffer
from ...ir.builder import Expr, Exprs
from ...ir.llvm_enums import Ordering
from . import counters, streams
from .code import HostCode
from .graph_memory import GraphMemory

KEEPING_STREAMS = 8
_FOR_ONE_LAUNCH, _OF_GRAPH = KEEPING_STREAMS, KEEPING_STREAMS + 1
_IS_HELD, _ADDRESS, _SIZE, _RECORD_BYTES = range(0, 32, 8)


class HostMemory:
    def __init__(self, host: HostCode, stream: Expr) -> None:
        self._host, self._builder, self._stream = host, host.builder, stream
        self._places: dict[AddedParameter, Expr] = {}
        """For each buffer: its record's index, or else `_FOR_ONE_LAUNCH` or `_OF_GRAPH`."""

    def acquire(self, buffer: Buffer) -> Expr:
        builder, host, stream = self._builder, self._host, self._stream
        if buffer.parameter == COUNTER:
            return counters.acquire(host, stream)
        size, graphs = builder.coerce(buffer.byte_count, "i64"), GraphMemory(host)
        nothing = [builder.const(0, "i64"), builder.const(_OF_GRAPH, "i64")]
        status, is_captured = streams.capture_state(host, stream)

        def of_graph() -> Exprs:
            size = builder.coerce(buffer.captured_byte_count, "i64")
            address = graphs.lend(stream, size, buffer.is_zeroed)
            if buffer.is_zeroed:
                address = address.ne(0).select(address | MAY_OVERLAP_BIT, 0)
            return [address, builder.const(_OF_GRAPH, "i64")]

        def of_stream() -> Exprs:
            graphs.take_back_if_newest_ended()
            place = self._hold(buffer)
            address = builder.either(
                place.eq(_FOR_ONE_LAUNCH),
                lambda: [streams.allocate(host, stream, size, buffer.is_zeroed)],
                lambda: [self._kept(buffer, place, size)],
                ["i64"],
            )
            return [*address, place]

        is_wanted = status.eq(0) & size.ne(0)
        found = builder.update_if(is_wanted & is_captured, of_graph, nothing)
        is_eager = is_wanted & is_captured.eq(0) & streams.may_allocate(stream)
        address, self._places[buffer.parameter] = builder.update_if(is_eager, of_stream, found)
        return address

    def release(self, buffer: Buffer, argument: Expr) -> None:
        """Emit the release of a buffer. It runs after the launch, even one that failed."""
        if buffer.parameter == COUNTER:
            return counters.release(self._host, self._stream, argument)
        place = self._places[buffer.parameter]
        with self._builder.when(place < KEEPING_STREAMS):
            self._host.exchange(self._field(buffer, place, _IS_HELD), 0, Ordering.RELEASE)
        with self._builder.when(place.eq(_FOR_ONE_LAUNCH)):
            streams.free(self._host, self._stream, argument)

    def _hold(self, buffer: Buffer) -> Expr:
        """Lock the stream's record and return its index, or else return `_FOR_ONE_LAUNCH`."""
        builder, owners = self._builder, f"{buffer.parameter.name}_owners"
        place = streams.slot_of_stream(self._host, self._stream, owners, KEEPING_STREAMS)

        def try_to_hold() -> Exprs:
            was_held = self._host.exchange(
                self._field(buffer, place, _IS_HELD), 1, Ordering.ACQUIRE
            )
            return [was_held.eq(0).select(place, _FOR_ONE_LAUNCH)]

        return builder.update_if(place < KEEPING_STREAMS, try_to_hold, [place])[0]

    def _kept(self, buffer: Buffer, place: Expr, size: Expr) -> Expr:
        """Return the record's buffer, which is first replaced if it is too small."""
        host = self._host
        address, room = (self._field(buffer, place, it) for it in (_ADDRESS, _SIZE))
        with self._builder.when(host.load(room, "i64") < size):
            streams.free(host, self._stream, host.load(address, "i64"))
            new = streams.allocate(host, self._stream, size, buffer.is_zeroed)
            host.store(new, address)
            host.store(new.ne(0).select(size, 0), room)
        return host.load(address, "i64")

    def _field(self, buffer: Buffer, place: Expr, offset: int) -> Expr:
        type_ = f"!llvm.array<{KEEPING_STREAMS * _RECORD_BYTES // 8} x i64>"
        records = self._host.variable(f"{buffer.parameter.name}s", type_)
        return self._builder.offset(records, place * _RECORD_BYTES + offset)
