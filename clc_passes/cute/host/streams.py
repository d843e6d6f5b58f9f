"""Emits the host code that asks about a launch's stream, and allocates in its order."""

from ...ir.atomics import take_if_free
from ...ir.builder import Expr, Exprs
from .code import HostCode

_PER_THREAD_STREAM = 2


def capture_state(host: HostCode, stream: Expr) -> tuple[Expr, Expr]:
    """Return a status, and whether the launch is being captured into a graph."""
    capturing = host.local(host.builder.const(0))
    status = host.cuda("cudaStreamIsCapturing", stream, capturing)
    return status, host.load(capturing, "i32").ne(0)


def slot_of_stream(host: HostCode, stream: Expr, table: str, places: int) -> Expr:
    """Return the stream's slot in a hash table of owners, or `places` if the table is full.

    The key is the stream's id, since a handle may be reused while its last kernels still run.
    """
    builder = host.builder
    none, nobody = builder.const(places, "i64"), builder.const(0, "i64")
    identity = host.local(nobody)

    def probe(values: Exprs) -> tuple[Expr, Exprs]:
        own, probes = host.load(identity, "i64") + 1, values[0] + 1
        index = (own + probes) % places
        owners = host.variable(table, f"!llvm.array<{places} x i64>")
        is_own = take_if_free(builder.offset(owners, index * 8), own).eq(own)
        return is_own.eq(0) & (probes < places), [probes, is_own.select(index, none)]

    has_id = host.cuda("cudaStreamGetId", stream, identity).eq(0)
    return builder.update_if(has_id, lambda: builder.repeat([nobody, none], probe)[1:], [none])[0]


def may_allocate(stream: Expr) -> Expr:
    """Never on the per-thread stream: libcuda can deadlock if its thread exits with one pending."""
    return stream.builder.expr("llvm.ptrtoint", [stream], "i64").ne(_PER_THREAD_STREAM)


def allocate(host: HostCode, stream: Expr, size: Expr, is_zeroed: bool) -> Expr:
    """Allocate in stream order. The address is 0 after a failure."""
    builder, slot = host.builder, host.local(host.builder.const(0, "i64"))
    steps = [lambda: host.cuda("cudaMallocAsync", slot, size, stream)]
    if is_zeroed:
        steps.append(lambda: host.cuda("cudaMemsetAsync", host.load(slot, "i64"), 0, size, stream))
    with host.relaxed_capture_mode():
        has_failed = host.until_failure(*steps).ne(0)
    with builder.when(has_failed):
        free(host, stream, host.load(slot, "i64"))
        host.cuda("cudaGetLastError")  # Clear the error, or the caller would find it.
    return has_failed.eq(0).select(host.load(slot, "i64"), 0)


def free(host: HostCode, stream: Expr, address: Expr) -> None:
    with host.builder.when(address.ne(0)), host.relaxed_capture_mode():
        host.cuda("cudaFreeAsync", address, stream)
