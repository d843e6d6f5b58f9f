"""Emits host code that calls CUDA.

It becomes part of the compiled function, so it also works where Python does not: in CuTe DSL's
file cache, through TVM FFI and in what `export_to_c` writes.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from cuda.pathfinder import load_nvidia_dynamic_lib

from ...ir.bindings import Operation
from ...ir.builder import Builder, Expr
from ...ir.llvm_enums import AtomicOp, Ordering
from ...ir.symbols import address_of, create_global, reference
from ...ir.traversal import ancestors, attribute, children

POINTER = "!llvm.ptr"
RELAXED: dict[str, Any] = {"ordering": str(Ordering.MONOTONIC), "alignment": "8"}
_RELAXED_CAPTURE_MODE = 2

Step: TypeAlias = Callable[[], Expr]
"""Emits something that can fail, and gives its status: a CUDA error code, or 0."""


def expose_cuda_runtime() -> None:
    """Let CuTe DSL's JIT find the functions that we call. The library loads without a driver."""
    ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path, ctypes.RTLD_GLOBAL)


def defines(module: Operation, symbol: str) -> bool:
    names = (attribute(op, "sym_name") for op in children(module))
    return any(name is not None and name.value == symbol for name in names)


def define_global(
    builder: Builder, module: Operation, symbol: str, type_: str, address_space: int = 0
) -> None:
    """A variable that starts as zeroes, unless the module has it already."""
    if defines(module, symbol):
        return
    with builder.at(next(children(module))):
        variable = create_global(builder, symbol, type_, "internal", address_space, alignment=8)
    with builder.at(builder.block(variable)):
        builder.op("llvm.return", [builder.expr("llvm.mlir.zero", [], type_)])


class HostCode:
    """Builds before an op of a host function, and adds to the module what that code needs."""

    def __init__(self, place: Operation) -> None:
        self.builder = Builder.before(place)
        *_, function, self._module = ancestors(place)
        self._entry = function.regions[0].blocks[0]

    def variable(self, name: str, type_: str = "i64") -> Expr:
        define_global(self.builder, self._module, f"clc_{name}", type_)
        return address_of(self.builder, f"clc_{name}", POINTER)

    def local(self, initial: Expr) -> Expr:
        """A stack slot, for CUDA to write to."""
        builder = self.builder
        with builder.at(self._entry.operations[0]):
            one, type_ = builder.const(1), str(initial.type)
            slot = builder.expr("llvm.alloca", [one], POINTER, elem_type=type_)
        builder.op("llvm.store", [initial, slot])
        return slot

    def load(self, address: Expr, type_: str) -> Expr:
        return self.builder.expr("llvm.load", [address], type_)

    def until_failure(self, first: Step, *others: Step) -> Expr:
        """Run steps until one fails, and give the last status."""
        status = first()
        for step in others:
            (status,) = self.builder.update_if(status.eq(0), lambda it=step: [it()], [status])  # type: ignore[misc]
        return status

    def store(self, value: Expr, address: Expr) -> None:
        self.builder.op("llvm.store", [value, address])

    def exchange(self, address: Expr, number: int, ordering: Ordering) -> Expr:
        """Swap a 64-bit word atomically."""
        operands = [address, self.builder.const(number, "i64")]
        exchange = {"bin_op": str(AtomicOp.XCHG), "ordering": str(ordering), "alignment": "8"}
        return self.builder.expr("llvm.atomicrmw", operands, "i64", **exchange)

    def cuda(self, name: str, *arguments: Expr | int) -> Expr:
        """Call CUDA's runtime, of which CuTe DSL's own library passes on only a part."""
        return self.call(name, "i32", *arguments)

    @contextmanager
    def relaxed_capture_mode(self) -> Iterator[None]:
        """Let the calls inside allocate, free and wait without invalidating any stream capture."""
        mode = self.local(self.builder.const(_RELAXED_CAPTURE_MODE))
        self.cuda("cudaThreadExchangeStreamCaptureMode", mode)
        yield
        self.cuda("cudaThreadExchangeStreamCaptureMode", mode)

    def call(self, name: str, result: str, *arguments: Expr | int) -> Expr:
        """The call is by name: CuTe DSL's pipeline and exporter both fail on an indirect one."""
        builder = self.builder
        operands = [builder.coerce(argument) for argument in arguments]
        self.declare(name, result, [str(operand.type) for operand in operands])
        return builder.expr(
            "llvm.call",
            operands,
            result,
            callee=reference(builder, name),
            operandSegmentSizes=f"array<i32: {len(operands)}, 0>",
            op_bundle_sizes="array<i32>",
        )

    def declare(self, name: str, result: str, parameters: list[str]) -> None:
        builder, type_ = self.builder, f"!llvm.func<{result} ({', '.join(parameters)})>"
        if not defines(self._module, name):
            with builder.at(self._module.regions[0].blocks[0]):
                builder.op(
                    "llvm.func", regions=1, sym_name=builder.string(name), function_type=type_
                )
