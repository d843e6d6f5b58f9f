"""Gives each launch a zeroed tile counter that no overlapping launch has.

The counters are an array in the kernel's own module, so each device has its own and a launch
allocates nothing. The host picks one and passes its offset in bytes, the *handle*:
- Launches on one stream cannot overlap, so a stream owns a counter.
- Captured launches take the remaining cache lines in turn. They can safely share one, since
  `MAY_OVERLAP_BIT` makes each executable claim its own counter within the line.
- A stream that finds none left allocates one in stream order, and the handle is its address.
"""

from ...contract.convention import (
    COUNTER,
    COUNTER_BYTES,
    COUNTER_SPACING,
    MAY_OVERLAP_BIT,
    OWNING_STREAMS,
)
from ...ir.bindings import Operation
from ...ir.builder import Expr
from ...ir.llvm_enums import AtomicOp
from ...ir.symbols import address_of
from . import streams
from .code import RELAXED, HostCode, define_global

LINES = 4096

_ARRAY = "__clc_counters"
_ARRAY_BYTES = LINES * COUNTER_SPACING
_NO_COUNTER = MAY_OVERLAP_BIT
"""This handle means that there is no counter. The array's first line is unused to allow it."""
_FIRST_GRAPH_LINE = 1 + OWNING_STREAMS


def counter_address(handle: Expr, kernel: Operation) -> Expr:
    """Emit the device code that turns a handle into the counter's address."""
    builder = handle.builder
    array_type = f"!llvm.array<{_ARRAY_BYTES // 8} x i64>"
    define_global(builder, kernel.parent, _ARRAY, array_type, address_space=1)
    in_array = builder.offset(address_of(builder, _ARRAY, COUNTER.type), handle)
    is_in_array = handle.ne(_NO_COUNTER) & (handle < _ARRAY_BYTES)
    return is_in_array.select(in_array, builder.expr("llvm.inttoptr", [handle], COUNTER.type))


def acquire(host: HostCode, stream: Expr) -> Expr:
    """Emit the choice of a handle, before a launch. The launch itself reports a bad stream."""
    builder = host.builder
    status, handle = _choose_handle(host, stream)
    allocates = status.eq(0) & handle.eq(_NO_COUNTER) & streams.may_allocate(stream)

    def allocate() -> list[Expr]:
        address = streams.allocate(
            host, stream, builder.const(COUNTER_BYTES, "i64"), is_zeroed=True
        )
        return [address.max(_NO_COUNTER)]

    return builder.update_if(allocates, allocate, [handle])[0]


def release(host: HostCode, stream: Expr, handle: Expr) -> None:
    """Free a counter that was allocated for this launch, even if the launch failed."""
    with host.builder.when(handle >= _ARRAY_BYTES):
        streams.free(host, stream, handle)


def _choose_handle(host: HostCode, stream: Expr) -> list[Expr]:
    """Return a status, and an offset in the array or `_NO_COUNTER`."""
    builder = host.builder
    status, is_captured = streams.capture_state(host, stream)
    handle = [builder.const(_NO_COUNTER, "i64")]
    handle = builder.update_if(is_captured, lambda: [_captured_handle(host)], handle)
    is_eager = status.eq(0) & is_captured.eq(0)
    return [status, *builder.update_if(is_eager, lambda: [_stream_handle(host, stream)], handle)]


def _captured_handle(host: HostCode) -> Expr:
    builder = host.builder
    operands = [host.variable("captured_launches"), builder.const(1, "i64")]
    taken = builder.expr("llvm.atomicrmw", operands, "i64", bin_op=str(AtomicOp.ADD), **RELAXED)
    return (
        taken % (LINES - _FIRST_GRAPH_LINE) + _FIRST_GRAPH_LINE
    ) * COUNTER_SPACING | MAY_OVERLAP_BIT


def _stream_handle(host: HostCode, stream: Expr) -> Expr:
    """The stream's own counter, or `_NO_COUNTER` if other streams have them all."""
    place = streams.slot_of_stream(host, stream, "counter_owners", OWNING_STREAMS)
    return (place < OWNING_STREAMS).select((place + 1) * COUNTER_SPACING, _NO_COUNTER)
