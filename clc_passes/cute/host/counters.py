"""Gives each launch a zeroed tile counter that no overlapping launch has.

The counters are an array in the kernel's own module, so each device has its own and a launch
allocates nothing. The host picks one and passes its index, the *ticket*:
- Launches on one stream cannot overlap, so a stream owns a counter.
- A captured launch is replayed on any stream, so it gets a counter of its own.
- When none is left, the launch allocates one in stream order, and the ticket is its address.
"""

from ...contract.convention import COUNTER_BYTES
from ...ir.bindings import Operation
from ...ir.builder import Expr
from ...ir.llvm_enums import AtomicOp
from .code import RELAXED, HostCode, define_global, reference

STREAM_COUNTERS = 256
COUNTERS = 4096

_PER_THREAD_STREAM = 2
_SPACING = 32
_ARRAY = "__clc_counters"
_GLOBAL_POINTER = "!llvm.ptr<1>"


def redeem(ticket: Expr, kernel: Operation) -> Expr:
    """In the kernel: the counter's address."""
    builder = ticket.builder
    words = COUNTERS * _SPACING // 8
    define_global(builder, kernel.parent, _ARRAY, f"!llvm.array<{words} x i64>", address_space=1)
    name = reference(builder, _ARRAY)
    array = builder.expr("llvm.mlir.addressof", [], _GLOBAL_POINTER, global_name=name)
    allocated = builder.expr("llvm.inttoptr", [ticket], _GLOBAL_POINTER)
    return (ticket < COUNTERS).select(builder.offset(array, ticket * _SPACING), allocated)


def acquire(host: HostCode, stream: Expr) -> list[Expr]:
    """Before a launch: a status, and the ticket."""
    builder = host.builder
    status, ticket = _ticket(host, stream)
    needs_memory = status.eq(0) & (ticket >= COUNTERS)
    return builder.update_if(needs_memory, lambda: _allocate(host, stream), [status, ticket])


def release(host: HostCode, stream: Expr, ticket: Expr) -> None:
    """After the launch, even if it failed."""
    with host.builder.when(ticket >= COUNTERS):
        host.cuda("cudaFreeAsync", ticket, stream)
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


def _ticket(host: HostCode, stream: Expr) -> list[Expr]:
    """A status, and an index that is past the array if no counter is free."""
    builder = host.builder
    status, is_captured = _is_capturing(host, stream)
    ticket = [builder.const(COUNTERS, "i64")]
    ticket = builder.update_if(is_captured, lambda: [_fresh_ticket(host)], ticket)
    is_eager = status.eq(0) & is_captured.eq(0)
    return [status, *builder.update_if(is_eager, lambda: [_stream_ticket(host, stream)], ticket)]


def _fresh_ticket(host: HostCode) -> Expr:
    builder = host.builder
    operands = [host.variable("captured_launches"), builder.const(1, "i64")]
    taken = builder.expr("llvm.atomicrmw", operands, "i64", bin_op=str(AtomicOp.ADD), **RELAXED)
    return taken + STREAM_COUNTERS


def _stream_ticket(host: HostCode, stream: Expr) -> Expr:
    """A handle may be reused while a destroyed stream's kernels still run. An id never is."""
    builder = host.builder
    none, nobody = builder.const(COUNTERS, "i64"), builder.const(0, "i64")
    identity = host.local(nobody)

    def claim() -> list[Expr]:
        own = host.load(identity, "i64") + 1
        index = own % STREAM_COUNTERS
        owners = host.variable("counter_owners", f"!llvm.array<{STREAM_COUNTERS} x i64>")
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
