"""Finds out which MLIR Python package an object belongs to, and hides how the packages differ.

Every DSL vendors MLIR under a name of its own, so passes take the package from the op they are
given. MLIR's classes differ from package to package, hence the `Any` aliases.
"""

import functools
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..errors import CompileError
from . import clashes

Attribute: TypeAlias = Any
Block: TypeAlias = Any
Context: TypeAlias = Any
Location: TypeAlias = Any
Module: TypeAlias = Any
Operation: TypeAlias = Any
Type: TypeAlias = Any
Value: TypeAlias = Any

EMITTED_DIALECTS = (
    "arith",
    "cf",
    "gpu",
    "llvm",
    "math",
    "memref",
    "nvvm",
    "rocdl",
    "scf",
    "vector",
)
_NATIVE = "._mlir_libs"
_SEGMENTS = "operandSegmentSizes"
_VENDOR_DIALECTS = ("gpu.", "llvm.", "nvvm.", "rocdl.")
_SINCE_22 = {"Operation": "is_before_in_block", "Block": "successors", "InsertionPoint": "after"}
_RENAMED_OPS = {"nvvm.barrier0": "nvvm.barrier"}
_RENAMED_ENUMS = {"redux_kind": "reduction_kind"}
_ENUM = re.compile(r"#(\w+)(?:<(\w+) |\.(\w+)<)([\w.]+)>")
_UPGRADE = "use a release of it with MLIR 22 or later, and the newest clc-passes"


@dataclass(frozen=True)
class Bindings:
    """One MLIR Python package. The lowering is written in the spelling of MLIR 22."""

    package: str
    _op_names: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    _spellings: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    _segment_counts: dict[object, int] = field(default_factory=dict, compare=False, repr=False)

    def submodule(self, name: str) -> Any:
        if self == UPSTREAM and not clashes.is_ours_loaded():
            _check_ours_can_load()
        return importlib.import_module(f"{self.package}.{name}")

    @functools.cached_property
    def ir(self) -> Any:
        ir = self.submodule("ir")
        for owner, member in _SINCE_22.items():
            if not hasattr(getattr(ir, owner), member):
                raise self._lacks(f"{owner}.{member}, so it is older than MLIR 22")
        return ir

    def load_dialects(self, context: Context) -> None:
        """Load the dialects that we emit. Until then, MLIR treats their ops as unregistered."""
        for name in EMITTED_DIALECTS:
            with suppress(ValueError):
                context.get_dialect_descriptor(name)

    def has_op(self, name: str, context: Context) -> bool:
        if not context.is_registered_operation(name):
            self.load_dialects(context)
        return context.is_registered_operation(name)

    def op_name(self, name: str, context: Context) -> str:
        """The package's name for an upstream op. Raises if it has no such op."""
        if name.partition(".")[0] not in EMITTED_DIALECTS:
            return name
        for own in filter(None, (self._op_names.get(name), name, _RENAMED_OPS.get(name))):
            if self.has_op(own, context):
                self._op_names[name] = own
                return own
        raise self._lacks(f"the op '{name}', which this kernel's form needs")

    def attribute(self, spelling: str, context: Context) -> Attribute:
        """Parse an attribute. For an enum, try each spelling that MLIR has used for it."""
        if not (enum := _ENUM.fullmatch(spelling)):
            return self.ir.Attribute.parse(spelling, context)
        dialect, name, case = enum[1], enum[2] or enum[3], enum[4]
        with suppress(ValueError):
            context.get_dialect_descriptor(dialect)
        names = name, _RENAMED_ENUMS.get(name, name)
        others = [
            it for n in names for it in (f"#{dialect}.{n}<{case}>", f"#{dialect}<{n} {case}>")
        ]
        for own in (self._spellings.get(spelling, spelling), *others):
            with suppress(self.ir.MLIRError):
                found = self.ir.Attribute.parse(own, context)
                self._spellings[spelling] = own
                return found
        raise self._lacks(f"the attribute {spelling}")

    def complete(self, op: Operation, given: tuple[str, ...]) -> None:
        """Check a new op's `given` attributes, and assign its operands to the leading operand
        groups."""
        if not op.name.startswith(_VENDOR_DIALECTS):
            return
        if (count := self._segment_counts.get((op.name, given))) is None:
            self._check_attributes(op, given)
            count = len(op.attributes[_SEGMENTS]) if _SEGMENTS in op.attributes else 0
            self._segment_counts[op.name, given] = count
        if count and not any(op.attributes[_SEGMENTS]):
            sizes = [int(index < len(op.operands)) for index in range(count)]
            op.attributes[_SEGMENTS] = self.ir.DenseI32ArrayAttr.get(sizes, op.context)

    def _check_attributes(self, op: Operation, given: tuple[str, ...]) -> None:
        """Raise if an attribute was renamed or changed its type, which MLIR would silently
        ignore."""
        text = op.get_asm(print_generic_op_form=True, use_local_scope=True) if given else ""
        properties = text.partition(" <{")[2].rpartition("}>")[0]
        for name in given:
            if not re.search(rf"(^|, ){name}\b", properties):
                raise self._lacks(f"the attribute '{name}' of '{op.name}', as MLIR 22 has it")

    def _lacks(self, what: str) -> CompileError:
        return CompileError(f"the MLIR package '{self.package}' lacks {what}; {_UPGRADE}")


def _check_ours_can_load() -> None:
    if other := clashes.loaded_clash():
        raise CompileError(
            f"this needs our own MLIR, which cannot share a process with '{other}'; "
            "do it in a process that does not import that"
        )
    if importlib.util.find_spec("mlir") is None:
        raise CompileError(
            "this needs our own MLIR, which is not installed; install clc-passes without --no-deps"
        )


@functools.cache
def _package(name: str) -> Bindings:
    return Bindings(name)


UPSTREAM = _package("mlir")
_BY_CLASS: dict[type, Bindings] = {}


def bindings_of(mlir_object: Any) -> Bindings:
    """The package that an op, block, value, type or attribute belongs to."""
    return bindings_of_class(type(mlir_object.context))


def bindings_of_class(mlir_class: type) -> Bindings:
    """The package of a class, or of its base: a compiler may subclass `Context` in its own code."""
    if mlir_class not in _BY_CLASS:
        if (base := next(filter(_is_native, mlir_class.__mro__), None)) is None:
            raise CompileError(f"expected an object of MLIR's, found a {mlir_class.__name__}")
        found = _package(base.__module__.partition(_NATIVE)[0])
        _ = found.ir  # It raises if the package is too old.
        _BY_CLASS[mlir_class] = found
    return _BY_CLASS[mlir_class]


def loaded_packages() -> list[Bindings]:
    names = [it.removesuffix(_NATIVE) for it in list(sys.modules) if it.endswith(_NATIVE)]
    return [_package(it) for it in names if f"{it}.ir" in sys.modules]


def building_package() -> Bindings | None:
    """The loaded package that has an insertion point in this thread, if any."""
    for bindings in loaded_packages():
        with suppress(ValueError):
            if bindings.submodule("ir").InsertionPoint.current is not None:
                return bindings
    return None


@contextmanager
def handling_diagnostics(context: Context, handle: Callable[[Any], None]) -> Iterator[None]:
    """Pass all of the context's diagnostics to `handle`, including errors.

    If the bindings collect errors themselves, they abort when a pass reports one and yet succeeds.
    """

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
    return _NATIVE in value_class.__module__


def _unwrap(value: Any) -> Value:
    """A DSL's wrapper either holds the value, or subclasses `Value` and overloads `==`."""
    for base in type(value).__mro__:
        if _is_native(base) and base.__name__ == "Value":
            return base(value)
    return unwrapped([value.value])[0]
