"""The helper ops and the raw CLC ops, on CuTe DSL's pointers and numbers."""

from typing import Any

import cutlass
from cutlass import cute

from ..ir.bindings import unwrapped
from .calls import traced


def try_cancel(response: cute.Pointer, mbarrier: cute.Pointer, *, multicast: bool = False) -> None:
    """Asks to cancel a cluster that has not started. The 16-byte answer lands in `response`."""
    with traced("try_cancel") as call:
        call.emit(
            call.pointer("response", response, "smem"),
            call.pointer("mbarrier", mbarrier, "smem"),
            multicast="unit" if multicast else None,
        )


def load_result(response: cute.Pointer) -> cutlass.Int128:
    """Reads a response, after the wait on its mbarrier."""
    with traced("load_result") as call:
        return cutlass.Int128(call.emit(call.pointer("response", response, "smem")))


def is_canceled(result: cutlass.Int128) -> cutlass.Boolean:
    """Whether the request won a cluster."""
    with traced("is_canceled") as call:
        return cutlass.Boolean(call.emit(call.response(result)))


def first_cta_id(result: cutlass.Int128, dim: int) -> cutlass.Int32:
    """One coordinate of the first block of the cluster that was won. Only after a success."""
    with traced("first_cta_id") as call:
        response = call.response(result)
        return cutlass.Int32(call.emit(response, dim=call.int_attribute("dim", dim)))


def cvta_shared(pointer: cute.Pointer) -> cutlass.Int64:
    """The address within the block's shared memory of a generic pointer into it."""
    with traced("cvta_shared") as call:
        return cutlass.Int64(call.emit(call.pointer("pointer", pointer, "generic")))


def bulk_reduce(
    destination: cute.Pointer,
    source: cute.Pointer,
    byte_count: Any,
    *,
    kind: str = "add",
    dtype: Any = None,
) -> None:
    """Starts to combine shared memory into global memory, by elements of the pointers' type.

    A pointer forgets whether its integers have a sign, so `min` and `max` of those need `dtype`.
    """
    with traced("bulk_reduce") as call:
        operands = (
            call.pointer("destination", destination, "gmem"),
            call.pointer("source", source, "smem"),
            call.int32("byte count", byte_count),
        )
        types = {_signless(it) for it in (destination.dtype, source.dtype, dtype or source.dtype)}
        if len(types) > 1:
            raise call.error(f"expects one element type, found {' and '.join(sorted(types))}")
        (element,) = types
        if source.dtype.is_integer and kind in ("min", "max"):
            if dtype is None:
                raise call.error(f"needs a sign for '{kind}'; pass dtype=cutlass.Int32 or the like")
            element = f"{'s' if dtype.signed else 'u'}{element}"
        call.emit(*operands, kind=call.builder.string(str(kind)), type=element)


def _signless(dtype: Any) -> str:
    return f"i{dtype.width}" if dtype.is_integer else str(dtype.mlir_type)


def bulk_commit() -> None:
    """Closes a group of the bulk reductions that this thread has started."""
    with traced("bulk_commit") as call:
        call.emit()


def bulk_wait(pending: int = 0, *, read: bool = False) -> None:
    """Waits for all but the `pending` newest groups to end or, with `read`, to have been read."""
    with traced("bulk_wait") as call:
        call.emit(pending=call.int_attribute("pending", pending), read="unit" if read else None)


def packed_atomic_add(address: cute.Pointer, values: cute.TensorSSA) -> None:
    """Adds 2, 4 or 8 Float16 or BFloat16, or 2 or 4 Float32, to global memory, atomically each."""
    with traced("packed_atomic_add") as call:
        pointer = call.pointer("address", address, "gmem")
        if not isinstance(values, cute.TensorSSA):
            raise call.error(
                f"expects a TensorSSA, found {type(values).__name__}; pass fragment.load()"
            )
        if values.dtype is not address.dtype:
            raise call.error(f"expects values of {address.dtype}, found {values.dtype}; use .to()")
        call.emit(pointer, *unwrapped([values]))


def realtime() -> cutlass.Int64:
    """Nanoseconds on a clock that is the same across the device."""
    with traced("realtime") as call:
        return cutlass.Int64(call.emit())


def sm_id() -> cutlass.Int32:
    """The SM that runs the thread."""
    with traced("sm_id") as call:
        return cutlass.Int32(call.emit())


def num_threads() -> cutlass.Int32:
    """The threads in the block: a constant in the code, when the launch's block size is one."""
    with traced("num_threads") as call:
        return cutlass.Int32(call.emit())


def num_warps() -> cutlass.Int32:
    """The warps in the block, counting a partial one."""
    with traced("num_warps") as call:
        return cutlass.Int32(call.emit())
