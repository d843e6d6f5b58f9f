"""Checks the arguments of a call from a kernel, and turns them into an op's operands."""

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


class Call:
    """One call of a function of `clc_passes.cute`, which becomes the op of the same name."""

    def __init__(self, name: str, builder: Builder) -> None:
        self._name = name
        self.builder = builder

    def error(self, message: str) -> CompileError:
        return CompileError(f"{self._name}() {message}")

    def pointer(self, parameter: str, given: Any, space: str) -> Operand:
        if not isinstance(given, cute.Pointer):
            raise self.error(
                f"expects its {parameter} to be a cute.Pointer, found {type(given).__name__}; "
                "for a tensor, pass tensor.iterator"
            )
        found = given.memspace.name
        if found != space and "generic" not in (found, space):
            raise self.error(f"expects its {parameter} to point to {space}, found {found}")
        (pointer,) = unwrapped([given.llvm_ptr])
        if found == space:
            return pointer
        return self.builder.expr("llvm.addrspacecast", [pointer], _ADDRESS_SPACES[space])

    def int32(self, parameter: str, given: Any) -> Value:
        if not isinstance(given, int | cutlass.Integer):
            raise self.error(
                f"expects its {parameter} to be an integer, found {type(given).__name__}"
            )
        return unwrapped([cutlass.Int32(given).ir_value()])[0]

    def response(self, given: Any) -> Value:
        """The hardware's answer to a request for a tile, as `load_result` gives it."""
        if not isinstance(given, cutlass.Int128):
            raise self.error(f"expects what load_result() gives, found {type(given).__name__}")
        return unwrapped([given.ir_value()])[0]

    def int_attribute(self, parameter: str, given: Any) -> str:
        if type(given) is not int or not 0 <= given < 2**31:
            raise self.error(f"expects '{parameter}' to be a small Python int, found {given!r}")
        return f"{given} : i32"

    def emit(self, *operands: Operand, **attributes: Any) -> Any:
        definition = OPS[f"clc.{self._name}"]
        op = self.builder.op(definition.name, operands, definition.results or (), **attributes)
        definition.verify(op)
        return op.result if definition.results else None


@contextmanager
def traced(name: str) -> Iterator[Call]:
    """Start a call of the function `name`. Errors inside get the location of the user's line."""
    builder = builder_for(name)
    try:
        yield Call(name, builder)
    except CompileError as error:
        raise located(error, builder.location) from None
