"""The only module that knows whose MLIR package it is working in.

Every DSL vendors MLIR under a name of its own, so passes take the package from the op they are
given. MLIR's classes differ from package to package, hence the `Any` aliases.
"""

import functools
import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

Attribute: TypeAlias = Any
Block: TypeAlias = Any
Context: TypeAlias = Any
Location: TypeAlias = Any
Module: TypeAlias = Any
Operation: TypeAlias = Any
Type: TypeAlias = Any
Value: TypeAlias = Any


@dataclass(frozen=True)
class Bindings:
    """One MLIR Python package."""

    package: str

    def submodule(self, name: str) -> Any:
        return importlib.import_module(f"{self.package}.{name}")

    @functools.cached_property
    def ir(self) -> Any:
        return self.submodule("ir")

    def operand_segments(self, op_name: str) -> list[int] | None:
        """The op's operand groups in this package: 1 is required, 0 optional, -1 variadic."""
        return _segments(self, op_name.partition(".")[0]).get(op_name)


UPSTREAM = Bindings("mlir")


def bindings_of(mlir_object: Any) -> Bindings:
    """The package that an op, block, value, type or attribute belongs to."""
    return _bindings_of_module(type(mlir_object.context).__module__)


@functools.cache
def _bindings_of_module(name: str) -> Bindings:
    return Bindings(name.split("._mlir_libs")[0])


@functools.cache
def _segments(bindings: Bindings, dialect: str) -> dict[str, list[int]]:
    if dialect not in ("nvvm", "llvm", "gpu"):
        return {}
    generated = bindings.submodule(f"dialects._{dialect}_ops_gen")
    return {
        view.OPERATION_NAME: view._ODS_OPERAND_SEGMENTS
        for view in vars(generated).values()
        if getattr(view, "_ODS_OPERAND_SEGMENTS", None)
    }


@contextmanager
def handling_diagnostics(context: Context, handle: Callable[[Any], None]) -> Iterator[None]:
    """Errors too: the bindings, left to hold them, abort if a pass reports one and yet succeeds."""

    def handler(diagnostic: Any) -> bool:
        handle(diagnostic)
        return True

    context.emit_error_diagnostics = True
    try:
        with context.attach_diagnostic_handler(handler):
            yield
    finally:
        context.emit_error_diagnostics = False


def unwrapped(values: Iterable[Any]) -> list[Value]:
    """Operands, results or block arguments, without the wrappers that a DSL casts them to."""
    return [value if _is_native(type(value)) else _unwrap(value) for value in values]


def _is_native(value_class: type) -> bool:
    return "._mlir_libs" in value_class.__module__


def _unwrap(value: Any) -> Value:
    """A wrapper either holds its value, or derives from `Value` and gives `==` a new meaning."""
    for base in type(value).__mro__:
        if _is_native(base) and base.__name__ == "Value":
            return base(value)
    return unwrapped([value.value])[0]
