"""The helper ops and the raw CLC ops, on CuTe DSL's pointers and numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cutlass
from cutlass import cute

from ..dialect.verifier import OPS
from ..errors import CompileError
from ..ir.bindings import Value, unwrapped
from ..ir.builder import Builder, Operand
from .errors import located
from .tracing import builder_for

_ADDRESS_SPACES = {"generic": "!llvm.ptr", "gmem": "!llvm.ptr<1>", "smem": "!llvm.ptr<3>"}


class _Call:
    """One call of a function below, which becomes the op of the same name."""

    def __init__(self, name: str, builder: Builder) -> None:
        self._name = name
        self.builder = builder

    def error(self, message: str) -> CompileError:
        return CompileError(f"{self._name}() {message}")

    def pointer(self, role: str, given: Any, space: str) -> Operand:
        if not isinstance(given, cute.Pointer):
            raise self.error(
                f"expects its {role} to be a cute.Pointer, found {type(given).__name__}; "
                "for a tensor, pass tensor.iterator"
            )
        found = given.memspace.name
        if found != space and "generic" not in (found, space):
            raise self.error(f"expects its {role} to point to {space}, found {found}")
        (pointer,) = unwrapped([given.llvm_ptr])
        if found == space:
            return pointer
        return self.builder.expr("llvm.addrspacecast", [pointer], _ADDRESS_SPACES[space])

    def number(self, role: str, given: Any) -> Value:
        if not isinstance(given, int | cutlass.Integer):
            raise self.error(f"expects its {role} to be an integer, found {type(given).__name__}")
        return unwrapped([cutlass.Int32(given).ir_value()])[0]

    def result(self, given: Any) -> Value:
        if not isinstance(given, cutlass.Int128):
            raise self.error(f"expects what load_result() gives, found {type(given).__name__}")
        return unwrapped([given.ir_value()])[0]

    def small_int(self, role: str, given: Any) -> str:
        if type(given) is not int or not 0 <= given < 2**31:
            raise self.error(f"expects '{role}' to be a small Python int, found {given!r}")
        return f"{given} : i32"

    def emit(self, *operands: Operand, **attributes: Any) -> Any:
        definition = OPS[f"clc.{self._name}"]
        op = self.builder.op(definition.name, operands, definition.results or (), **attributes)
        definition.verify(op)
        return op.result if definition.results else None


@contextmanager
def _call(name: str) -> Iterator[_Call]:
    builder = builder_for(name)
    try:
        yield _Call(name, builder)
    except CompileError as error:
        raise located(error, builder.location) from None


def try_cancel(response: cute.Pointer, mbarrier: cute.Pointer, *, multicast: bool = False) -> None:
    """Asks to cancel a cluster that has not started. The 16-byte answer lands in `response`."""
    with _call("try_cancel") as call:
        call.emit(
            call.pointer("response", response, "smem"),
            call.pointer("mbarrier", mbarrier, "smem"),
            multicast="unit" if multicast else None,
        )


def load_result(response: cute.Pointer) -> cutlass.Int128:
    """Reads a response, after the wait on its mbarrier."""
    with _call("load_result") as call:
        return cutlass.Int128(call.emit(call.pointer("response", response, "smem")))


def is_canceled(result: cutlass.Int128) -> cutlass.Boolean:
    """Whether the request won a cluster."""
    with _call("is_canceled") as call:
        return cutlass.Boolean(call.emit(call.result(result)))


def first_cta_id(result: cutlass.Int128, dim: int) -> cutlass.Int32:
    """One coordinate of the first block of the cluster that was won. Only after a success."""
    with _call("first_cta_id") as call:
        response = call.result(result)
        return cutlass.Int32(call.emit(response, dim=call.small_int("dim", dim)))


def cvta_shared(pointer: cute.Pointer) -> cutlass.Int64:
    """The address within the block's shared memory of a generic pointer into it."""
    with _call("cvta_shared") as call:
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
    with _call("bulk_reduce") as call:
        operands = (
            call.pointer("destination", destination, "gmem"),
            call.pointer("source", source, "smem"),
            call.number("byte count", byte_count),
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
    with _call("bulk_commit") as call:
        call.emit()


def bulk_wait(pending: int = 0, *, read: bool = False) -> None:
    """Waits for all but the `pending` newest groups to end or, with `read`, to have been read."""
    with _call("bulk_wait") as call:
        call.emit(pending=call.small_int("pending", pending), read="unit" if read else None)


def packed_atomic_add(address: cute.Pointer, values: cute.TensorSSA) -> None:
    """Adds 2, 4 or 8 Float16 or BFloat16, or 2 or 4 Float32, to global memory, atomically each."""
    with _call("packed_atomic_add") as call:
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
    with _call("realtime") as call:
        return cutlass.Int64(call.emit())


def sm_id() -> cutlass.Int32:
    """The SM that runs the thread."""
    with _call("sm_id") as call:
        return cutlass.Int32(call.emit())


def num_threads() -> cutlass.Int32:
    """The threads in the block: a constant in the code, when the launch's block size is one."""
    with _call("num_threads") as call:
        return cutlass.Int32(call.emit())


def num_warps() -> cutlass.Int32:
    """The warps in the block, counting a partial one."""
    with _call("num_warps") as call:
        return cutlass.Int32(call.emit())
