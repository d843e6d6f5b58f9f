"""Gives each launch a zeroed tile counter that no overlapping launch has.

The counters are an array in the kernel's own module, so each device has its own and a launch
allocates nothing. The host picks one and passes its index, the *handle*:
- Launches on one stream cannot overlap, so a stream owns a counter.
- A captured launch is replayed on any stream, so it gets a counter of its own.
- When none is left, the launch allocates one in stream order, and the handle is its address.
"""

from ...contract.convention import COUNTER, COUNTER_BYTES, COUNTER_SPACING, OWNING_STREAMS
from ...ir.bindings import Operation
from ...ir.builder import Expr
from ...ir.llvm_enums import AtomicOp
from ...ir.symbols import address_of
from .code import RELAXED, HostCode, define_global

COUNTERS = 4096

_PER_THREAD_STREAM = 2
_ARRAY = "__clc_counters"


def counter_address(handle: Expr, kernel: Operation) -> Expr:
    """In the kernel: the counter's address."""
    builder = handle.builder
    words = COUNTERS * COUNTER_SPACING // 8
    define_global(builder, kernel.parent, _ARRAY, f"!llvm.array<{words} x i64>", address_space=1)
    array = address_of(builder, _ARRAY, COUNTER.type)
    allocated = builder.expr("llvm.inttoptr", [handle], COUNTER.type)
    return (handle < COUNTERS).select(builder.offset(array, handle * COUNTER_SPACING), allocated)


def acquire(host: HostCode, stream: Expr) -> list[Expr]:
    """Before a launch: a status, and the handle."""
    builder = host.builder
    status, handle = _choose_handle(host, stream)
    needs_memory = status.eq(0) & (handle >= COUNTERS)
    return builder.update_if(needs_memory, lambda: _allocate(host, stream), [status, handle])


def release(host: HostCode, stream: Expr, handle: Expr) -> None:
    """Free a counter that was allocated for this launch, even if the launch failed."""
    with host.builder.when(handle >= COUNTERS):
        host.cuda("cudaFreeAsync", handle, stream)
    _finish_on_per_thread_stream(host, stream)


def _finish_on_per_thread_stream(host: HostCode, stream: Expr) -> None:
    """A thread that exits with such a launch pending can deadlock in libcuda, so leave none."""
    builder = host.builder
    is_per_thread = builder.expr("llvm.ptrtoint", [stream], "i64").eq(_PER_THREAD_STREAM)
    with builder.when(is_per_thread), builder.when(_is_capturing(host, stream)[1].eq(0)):
        host.cuda("cudaStreamSynchronize", stream)


def _is_capturing(host: HostCode, stream: Expr) -> tuple[Expr, Expr]:
    """A status, and the answer."""
    capturing = host.local(host.builder.const(0))
    status = host.cuda("cudaStreamIsCapturing", stream, capturing)
    return status, host.load(capturing, "i32").ne(0)


def _choose_handle(host: HostCode, stream: Expr) -> list[Expr]:
    """A status, and an index that is past the array if no counter is free."""
    builder = host.builder
    status, is_captured = _is_capturing(host, stream)
    handle = [builder.const(COUNTERS, "i64")]
    handle = builder.update_if(is_captured, lambda: [_fresh_handle(host)], handle)
    is_eager = status.eq(0) & is_captured.eq(0)
    return [status, *builder.update_if(is_eager, lambda: [_stream_handle(host, stream)], handle)]


def _fresh_handle(host: HostCode) -> Expr:
    builder = host.builder
    operands = [host.variable("captured_launches"), builder.const(1, "i64")]
    taken = builder.expr("llvm.atomicrmw", operands, "i64", bin_op=str(AtomicOp.ADD), **RELAXED)
    return taken + OWNING_STREAMS


def _stream_handle(host: HostCode, stream: Expr) -> Expr:
    """The stream's own counter, or none if another stream has that place.

    It goes by id, since a stream's address may be reused while its last kernels still run.
    """
    builder = host.builder
    none, nobody = builder.const(COUNTERS, "i64"), builder.const(0, "i64")
    identity = host.local(nobody)

    def claim() -> list[Expr]:
        own = host.load(identity, "i64") + 1
        index = own % OWNING_STREAMS
        owners = host.variable("counter_owners", f"!llvm.array<{OWNING_STREAMS} x i64>")
        exchange = builder.expr(
            "llvm.cmpxchg",
            [builder.offset(owners, index * 8), nobody, own],
            "!llvm.struct<(i64, i1)>",
            success_ordering=RELAXED["ordering"],
            failure_ordering=RELAXED["ordering"],
        )
        owner = builder.expr("llvm.extractvalue", [exchange], "i64", position="array<i64: 0>")
        return [(owner.eq(nobody) | owner.eq(own)).select(index, none)]

    return builder.update_if(host.cuda("cudaStreamGetId", stream, identity).eq(0), claim, [none])[0]


def _allocate(host: HostCode, stream: Expr) -> list[Expr]:
    address = host.local(host.builder.const(0, "i64"))
    size = host.builder.const(COUNTER_BYTES, "i64")
    status = host.in_turn(
        lambda: host.cuda("cudaMallocAsync", address, size, stream),
        lambda: host.cuda("cudaMemsetAsync", host.load(address, "i64"), 0, size, stream),
    )
    return [status, host.load(address, "i64")]
