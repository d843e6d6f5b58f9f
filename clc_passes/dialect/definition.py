"""`OpDefinition`: an op's documentation, signature and attributes, and their verifier."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..contract.values import Flag, Integer, Kind, Switch
from ..errors import OpError, suggestion
from ..ir.bindings import Attribute, Operation, Value, bindings_of, unwrapped
from ..ir.builder import Builder
from ..ir.traversal import attribute, attribute_names

_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class AttributeDefinition:
    form: str
    """What the attribute looks like, for the reference and for error messages."""
    accepts: Callable[[Attribute], bool]
    doc: str
    required: bool = False


def attribute_of_kind(kind: Kind, doc: str, required: bool = False) -> AttributeDefinition:
    def accepts(found: Attribute) -> bool:
        # A plain flag is on whenever it is present, so `flag = false` is refused.
        is_allowed = isinstance(kind, Switch) or str(found) not in _BOOLEANS
        return is_allowed and kind.accepts(python_value(found))

    return AttributeDefinition(kind.in_mlir, accepts, doc, required)


def unit_attribute(doc: str) -> AttributeDefinition:
    return attribute_of_kind(Flag(), doc)


def i32_attribute(low: int, high: int, doc: str, required: bool = False) -> AttributeDefinition:
    return attribute_of_kind(Integer(low, high), doc, required)


def python_value(found: Attribute) -> Any:
    """Convert a unit, bool, i32, string or i32 array attribute to Python. None for any other."""
    ir = bindings_of(found).ir
    if isinstance(found, ir.DenseI32ArrayAttr):
        return tuple(found)
    is_i32 = isinstance(found, ir.IntegerAttr) and str(found.type) == "i32"
    if is_i32 or isinstance(found, ir.StringAttr):
        return found.value
    return True if str(found) == "unit" else _BOOLEANS.get(str(found))


def as_attribute(builder: Builder, value: Any) -> Attribute:
    """The inverse of `python_value`."""
    if isinstance(value, str):
        return builder.string(value)
    if isinstance(value, tuple | list):
        return builder.attribute(f"array<i32: {', '.join(map(str, value))}>")
    if isinstance(value, bool):
        return builder.attribute("unit" if value else "false")
    return builder.attribute(f"{value} : i32")


@dataclass(frozen=True)
class OpDefinition:
    name: str
    doc: str
    """Markdown: a one-line summary, then the details."""
    operands: tuple[str, ...] | None = ()
    """The operand types, or None when `check` decides."""
    results: tuple[str, ...] | None = ()
    attributes: Mapping[str, AttributeDefinition] = field(default_factory=dict)
    has_regions: bool | None = False
    """None if regions are optional."""
    check: Callable[[Operation], None] = lambda op: None
    """Further checks, run once all of the above hold. Raises `OpError`."""
    assembly: tuple[str, ...] = ()
    """For a user's helper op, the assembly that it lowers to on each vendor."""

    def verify(self, op: Operation) -> None:
        for role, wanted, values in (
            ("operands", self.operands, op.operands),
            ("results", self.results, op.results),
        ):
            if wanted is not None and (found := type_names(values)) != wanted:
                raise OpError(op, f"expects {role} {type_list(wanted)}, found {type_list(found)}")
        if self.has_regions is True and len(op.regions) == 0:
            raise OpError(op, "needs a body", "add one")
        if self.has_regions is False and len(op.regions) > 0:
            raise OpError(op, "takes no region", "remove it")
        if len(op.successors) > 0:
            raise OpError(op, "takes no successors", "remove them")
        self._verify_attributes(op)
        self.check(op)

    def _verify_attributes(self, op: Operation) -> None:
        if "<{" in _header(op):
            raise OpError(op, "takes attributes, not properties", "write {...} in place of <{...}>")
        for name in attribute_names(op):
            is_foreign = "." in name and not name.startswith("clc.")
            if name not in self.attributes and not is_foreign:
                raise OpError(op, f"has no attribute '{name}'", suggestion(name, self.attributes))
        for name, definition in self.attributes.items():
            found = attribute(op, name)
            if found is None and definition.required:
                raise OpError(op, f"requires attribute '{name}', {definition.form}")
            if found is not None and not definition.accepts(found):
                raise OpError(op, f"expects '{name}' to be {definition.form}, found {found}")


def _header(op: Operation) -> str:
    """The op's text up to its first region or attribute. Only printing shows an op's properties."""
    # Print a clone, since printing an op in place numbers all values of its function.
    shown = op if len(op.regions) else op.clone(ip=False).operation
    text = shown.get_asm(assume_verified=True, use_local_scope=True, skip_regions=True)
    if shown is not op:
        shown.erase()
    return text.partition("{")[0] + "{"


def type_names(values: Iterable[Value]) -> tuple[str, ...]:
    return tuple(str(value.type) for value in unwrapped(values))


def type_list(names: tuple[str, ...]) -> str:
    return f"({', '.join(names)})"
