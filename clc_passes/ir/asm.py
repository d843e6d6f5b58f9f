"""Typed inline assembly, in any MLIR package."""

import re
import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import CompileError, suggestion
from .bindings import Location, Value, bindings_of, building_package, unwrapped
from .builder import Builder, Expr

__all__ = ["Asm"]

_SCALAR = re.compile(r"i(1|8|16|32|64|128)|f(16|32|64)|bf(16)")
_VECTOR = re.compile(r"vector<(\d+)x(\w+)>")
_POINTER = re.compile(r"!llvm\.ptr(?:<(\d)>)?")
_SHORT_ADDRESS_SPACES = {"nvidia": ("3", "6", "7"), "amd": ("3", "5")}
_PTX_CONSTRAINTS = {
    **{"i1": "b", "i16": "h", "i32": "r", "i64": "l", "i128": "q"},
    **{"f16": "h", "bf16": "h", "f32": "f", "f64": "d"},
}
_AMD_WIDTHS = (16, 32, 64, 96, 128, 256, 512)


@dataclass(frozen=True)
class Registers:
    """How a value of `type` is passed to assembly: as `count` registers of type `register`."""

    type: str
    register: str
    count: int
    constraint: str

    def split(self, value: Expr) -> list[Expr]:
        builder = value.builder
        if self.count == 1:
            return [_cast(value, self.register)]
        whole = _cast(value, f"vector<{self.count}x{self.register}>")
        return [
            builder.expr("llvm.extractelement", [whole, builder.const(index)], self.register)
            for index in range(self.count)
        ]

    def join(self, parts: Sequence[Expr]) -> Expr:
        builder = parts[0].builder
        if self.count == 1:
            return _cast(parts[0], self.type)
        whole = builder.expr("llvm.mlir.poison", [], f"vector<{self.count}x{self.register}>")
        for index, part in enumerate(parts):
            operands = [whole, part, builder.const(index)]
            whole = builder.expr("llvm.insertelement", operands, whole.type)
        return _cast(whole, self.type)


class Asm:
    """A piece of inline assembly whose operands have names and MLIR types.

        POPCOUNT = Asm("popc.b32 $count, $bits;", {"bits": "i32"}, {"count": "i32"}, pure=True)
        count = POPCOUNT(bits)

    `$name` stands for an input or output, and `$$` for a dollar. A name that is both is updated in
    place. In PTX, a vector of more than 32 bits becomes a list in braces. The assembly has side
    effects and may touch memory, unless it is `pure`. On AMD, operands are in vector registers,
    but for those named in `scalar`.
    """

    def __init__(
        self,
        template: str,
        inputs: Mapping[str, str] | None = None,
        outputs: Mapping[str, str] | None = None,
        *,
        vendor: str = "nvidia",
        pure: bool = False,
        scalar: Collection[str] = (),
    ) -> None:
        self.template, self.vendor, self.pure = template, vendor, pure
        inputs, outputs = inputs or {}, outputs or {}
        if not isinstance(template, str):
            raise self._error(f"is a {type(template).__name__}; pass the assembly as one string")
        if not (isinstance(inputs, Mapping) and isinstance(outputs, Mapping)):
            raise self._error("needs its operands by name and type, as in {'bits': 'i32'}")
        scalar = [scalar] if isinstance(scalar, str) else scalar
        self._check_names(inputs, outputs, scalar)
        self.inputs, self.outputs = (
            {name: self._registers(name, str(it), name in scalar) for name, it in side.items()}
            for side in (inputs, outputs)
        )
        self.text = self._numbered()
        """The template with numbered operands, as LLVM takes it."""
        self.constraints = self._constraints()

    def __call__(self, *operands: Value, loc: Location | None = None) -> Any:
        """Build the assembly at the current insertion point, and return its output or outputs."""
        values = unwrapped(map(self._as_value, operands))
        known = [loc] if loc is not None else values
        if (building := building_package()) is None:
            raise self._error("has nowhere to go; call it under an InsertionPoint")
        ir = (bindings_of(known[0]) if known else building).ir
        here = ir.InsertionPoint.current
        builder = Builder(loc or ir.Location.current or ir.Location.unknown(), here)
        # A DSL only takes values in its own wrappers.
        results = [it.value.maybe_downcast() for it in self.emit(builder, *builder.wrap(values))]
        return results[0] if len(results) == 1 else tuple(results) or None

    def emit(self, builder: Builder, *operands: Expr, helper: str | None = None) -> list[Expr]:
        """Build the assembly with a `Builder`.

        `helper` names the op whose model the simulator uses.
        """
        wanted = ", ".join(it.type for it in self.inputs.values())
        if (found := ", ".join(str(it.type) for it in operands)) != wanted:
            raise self._error(f"expects operands ({wanted}), found ({found})")
        arguments = [
            part
            for registers, operand in zip(self.inputs.values(), operands, strict=True)
            for part in registers.split(operand)
        ]
        parts = iter(self._call(builder, arguments, helper))
        return [it.join([next(parts) for _ in range(it.count)]) for it in self.outputs.values()]

    def _call(self, builder: Builder, arguments: list[Expr], helper: str | None) -> list[Expr]:
        types = [it.register for it in self.outputs.values() for _ in range(it.count)]
        op = builder.op(
            "llvm.inline_asm",
            arguments,
            [f"!llvm.struct<({', '.join(types)})>"] if len(types) > 1 else types,
            asm_string=builder.string(self.text),
            constraints=builder.string(self.constraints),
            has_side_effects=None if self.pure else "unit",
            extra={"helper": builder.string(helper)} if helper else None,
        )
        results = builder.wrap(op.results)
        if len(types) <= 1:
            return results
        return [
            builder.expr("llvm.extractvalue", results, type_, position=f"array<i64: {index}>")
            for index, type_ in enumerate(types)
        ]

    def _error(self, message: str) -> CompileError:
        return CompileError(f"asm `{' '.join(str(self.template).split())}` {message}")

    def _as_value(self, operand: Any) -> Any:
        if hasattr(operand, "ir_value"):  # A number of CuTe DSL's, which may still be a constant.
            return operand.ir_value()
        if not any(hasattr(operand, name) for name in ("uses", "result", "value")):
            raise self._error(f"expects MLIR values, found {operand!r}; make it a constant op")
        return getattr(operand, "result", operand)

    def _check_names(
        self, inputs: Mapping[str, str], outputs: Mapping[str, str], scalar: Collection[str]
    ) -> None:
        names, template = [*outputs, *inputs], string.Template(self.template)
        if self.vendor not in _SHORT_ADDRESS_SPACES:
            hint = suggestion(str(self.vendor), _SHORT_ADDRESS_SPACES)
            raise self._error(f"has unknown vendor '{self.vendor}'; {hint}")
        if not template.is_valid():
            raise self._error("has a '$' without a name; write '$name', or '$$' for a dollar")
        if scalar and self.vendor != "amd":
            raise self._error("has 'scalar' operands, which only AMD has; remove them")
        if self.pure and not outputs:
            raise self._error("is pure but has no output, so it would be dropped; remove 'pure'")
        for name in (*template.get_identifiers(), *scalar):
            if name not in names:
                raise self._error(f"has no operand '{name}'; {suggestion(name, names)}")
        for name in names:
            if names.count(name) > 1 and str(inputs[name]) != str(outputs[name]):
                raise self._error(f"has '{name}' with two types; give the output its own name")
            if names.count(name) == 1 and name not in template.get_identifiers():
                raise self._error(f"never uses '${name}'; use it, or remove the operand")

    def _registers(self, name: str, type_: str, is_scalar: bool) -> Registers:
        register, count = type_, 1
        if pointer := _POINTER.fullmatch(type_):
            register = "i32" if pointer[1] in _SHORT_ADDRESS_SPACES[self.vendor] else "i64"
        elif (vector := _VECTOR.fullmatch(type_)) and _bits(vector[2]) >= 8:
            register, count = self._vector_registers(int(vector[1]), vector[2])
        if self.vendor == "nvidia" and register in _PTX_CONSTRAINTS:
            return Registers(type_, register, count, _PTX_CONSTRAINTS[register])
        if self.vendor == "amd" and _bits(register) in _AMD_WIDTHS:
            return Registers(type_, register, count, "s" if is_scalar else "v")
        raise self._error(
            f"has '{name}' of type {type_}, which fits no register; use a pointer, an integer or "
            "float of 16 bits or more, or a vector of whole 32-bit words"
        )

    def _vector_registers(self, length: int, element: str) -> tuple[str, int]:
        words, rest = divmod(length * _bits(element), 32)
        if rest or words <= 1:
            return f"i{length * _bits(element)}", 1
        if self.vendor == "amd":
            return f"vector<{words}xi32>", 1
        return (element, length) if _bits(element) >= 32 else ("i32", words)

    def _numbers(self) -> dict[str, range]:
        """The operand numbers of each name. Outputs come first, and win where a name is both."""
        numbers: dict[str, range] = {}
        first = 0
        for name, registers in (*self.outputs.items(), *self.inputs.items()):
            numbers.setdefault(name, range(first, first + registers.count))
            first += registers.count
        return numbers

    def _numbered(self) -> str:
        slots = {}
        for name, numbers in self._numbers().items():
            listed = ", ".join(f"${number}" for number in numbers)
            slots[name] = listed if len(numbers) == 1 else f"{{{listed}}}"

        def number(found: re.Match[str]) -> str:
            if found["escaped"]:
                return "$$"  # LLVM has the same escape for a dollar.
            slot = slots[found["named"] or found["braced"]]
            runs_on = slot[0] == "$" and self.template[found.end() :][:1].isdigit()
            return f"${{{slot[1:]}}}" if runs_on else slot

        return string.Template.pattern.sub(number, self.template)

    def _constraints(self) -> str:
        # AMD's registers are physical, so an output must not share one with an input ("&").
        written = "=&" if self.vendor == "amd" and self.inputs else "="
        found = [written + it.constraint for it in self.outputs.values() for _ in range(it.count)]
        for name, registers in self.inputs.items():
            is_tied = name in self.outputs
            found += [str(it) if is_tied else registers.constraint for it in self._numbers()[name]]
        return ",".join(found if self.pure else [*found, "~{memory}"])


def _bits(type_: str) -> int:
    """The width of a scalar or a vector type, or 0 for any other type."""
    if vector := _VECTOR.fullmatch(type_):
        return int(vector[1]) * _bits(vector[2])
    scalar = _SCALAR.fullmatch(type_)
    return int(next(filter(None, scalar.groups()))) if scalar else 0


def _cast(value: Expr, type_: str) -> Expr:
    found = str(value.type)
    if found == type_:
        return value
    name = "bitcast"
    if "ptr" in found:
        name = "ptrtoint"
    elif "ptr" in type_:
        name = "inttoptr"
    return value.builder.expr(f"llvm.{name}", [value], type_)
