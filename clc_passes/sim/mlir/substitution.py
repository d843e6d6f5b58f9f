"""Replaces each op that the CPU cannot run, or that could crash it, with a call of a model."""

import re
from dataclasses import dataclass

from ...ir.bindings import Operation, Type, unwrapped
from ...ir.builder import Expr
from ...ir.symbols import symbol_name
from ...ir.traversal import (
    attribute,
    children,
    constant,
    defining_op,
    descendants,
    replace_op,
    terminator,
)
from ..engine.memory import variable_address
from ..engine.sites import Site
from ..models import faults
from ..models.registers import FIXED
from ..models.registry import ASM, HELPERS, OPS, Model
from . import accesses, libdevice, loops, responses
from .builder import LlvmBuilder, bit_width, builder_before, ir
from .calls import Calls, refusal, site_of

_DIVISIONS = ("llvm.udiv", "llvm.urem", "llvm.sdiv", "llvm.srem")
_HINTS = re.compile(r"llvm\.intr\.(assume|prefetch|lifetime\..*|dbg\..*|stackrestore)")
_UNSUPPORTED = re.compile(r"llvm\.(invoke|va_arg|indirectbr|blockaddress|dso_local_equivalent)")
_PREDICATED = re.compile(r"@\$(\d+) (.*)")
PREFIX = "kernel."
"""Keeps the kernel's symbols apart from the C library's."""


@dataclass
class Declared:
    """A global, or `count` elements of an alloca."""

    site: Site
    type: Type
    count: int = 1
    initialised: Operation | None = None
    """The global, if it has an initial value."""


class ModelSubstitution:
    def __init__(self, device: Operation, calls: Calls) -> None:
        self.calls = calls
        self.symbols = {
            symbol_name(op): op for op in children(device) if "sym_name" in op.attributes
        }
        self.functions: dict[str, Operation] = {}
        self.externals: dict[str, Operation] = {}
        self.variables: list[Declared] = []
        self._callers: list[str] = []
        self._hoisted: dict[tuple[object, ...], Expr] = {}
        self._variable_numbers: dict[str, int] = {}

    def function(self, name: str) -> None:
        """Put models in the place of the ops of a function, and of all that it calls."""
        function = self.symbols[name]
        if function.name != "llvm.func":
            raise refusal(function)
        self._callers.append(name)
        ops = descendants(function)
        counted = {edge: loops.is_counted(*edge) for edge in loops.back_edges(function)}
        for (latch, _), is_counted in counted.items():
            branch = terminator(latch)
            b = builder_before(branch)
            due = b.call_for("sim.iterate", [b.word(is_counted, "i1")], "i1")
            self.calls.emit(b, faults.tick, site_of(branch), when=due)
        for op in ops:
            self._rewrite(op)
        self._callers.pop()
        self.functions[name] = function

    def inline_asm(self, op: Operation) -> None:
        site = site_of(op)
        text = " ".join(site.attributes["asm_string"].split())
        operands, when = builder_before(op).wrap(op.operands), None
        if own := HELPERS.get((site.attributes.get("helper", ""), site.attributes["asm_string"])):
            return self.calls.replace(op, own, site, operands)
        if not text and [it.type for it in op.results] in ([], [it.type for it in operands]):
            return replace_op(
                op, unwrapped(op.operands)[: len(op.results)]
            )  # An optimiser's fence.
        outputs = site.attributes["constraints"].count("=")
        predicated = _PREDICATED.fullmatch(text)
        if predicated and int(predicated[1]) == outputs + len(operands) - 1:
            when, text = operands[-1], predicated[2]
            operands = operands[:-1]
        for pattern, model in ASM.items():
            if found := pattern.fullmatch(text):
                site.attributes.update(found.groupdict())
                return self.calls.replace(op, model, site, operands, when)
        raise refusal(op, f"'{text}'")

    def _rewrite(self, op: Operation) -> None:
        name = op.name
        if name in FIXED:
            self._hoist(op, name, OPS[name])
        elif name == "nvvm.clusterlaunchcontrol.query.cancel":
            responses.query_cancel(op, self.calls)
        elif name in OPS:
            self.calls.replace(op, OPS[name], site_of(op), _grouped_operands(op))
        elif name in accesses.REWRITES:
            accesses.REWRITES[name](op, self.calls)
        elif name in _DIVISIONS:
            self._division(op)
        elif name == "llvm.inline_asm":
            self.inline_asm(op)
        elif name in ("llvm.call", "llvm.call_intrinsic"):
            self._call(op)
        elif name in ("llvm.mlir.addressof", "llvm.alloca"):
            self._variable(op)
        elif name == "llvm.unreachable":
            self.calls.emit(builder_before(op), faults.trap, site_of(op))
        elif _HINTS.fullmatch(name):
            op.erase()
        elif name == "llvm.intr.stacksave":
            replace_op(
                op, [builder_before(op).expr("llvm.mlir.zero", [], op.results[0].type).value]
            )
        elif name != "nvvm.inline_ptx" and not _is_harmless(op):
            raise refusal(op)

    def _call(self, op: Operation) -> None:
        stated = site_of(op).attributes
        callee = stated.get("callee") or stated.get("intrin")
        function = self.symbols.get(callee or "")
        if callee is None:
            raise refusal(op, "through a pointer")
        if callee.startswith("sim.call"):
            return
        if function is not None and len(function.regions[0].blocks) > 0:
            if callee in self._callers:
                raise refusal(op, f"of '{callee}' is recursive, which")
            if callee not in self.functions:
                self.function(callee)
            op.attributes["callee"] = ir.FlatSymbolRefAttr.get(PREFIX + callee, op.context)
        elif callee in OPS:
            operands = builder_before(op).wrap(op.operands)
            self.calls.replace(op, OPS[callee], site_of(op, callee), operands)
        elif function is not None and (c_name := libdevice.c_name(callee)):
            self.externals[c_name] = function
            op.attributes["callee"] = ir.FlatSymbolRefAttr.get(c_name, op.context)
        elif not _expand(op, callee):
            raise refusal(op, f"of '{callee}'")

    def _variable(self, op: Operation) -> None:
        if op.name == "llvm.alloca":
            count = defining_op(unwrapped(op.operands)[0])
            if count is None or count.name != "llvm.mlir.constant":
                raise refusal(op, "of a dynamic size")
            number = len(self.variables)
            element = op.attributes["elem_type"].value
            self.variables.append(Declared(site_of(op), element, count.attributes["value"].value))
        else:
            number = self._global_number(op)
        self._hoist(op, "variable", variable_address, number)

    def _hoist(self, op: Operation, name: str, model: Model, *numbers: int) -> None:
        """Call the model of a value that is constant in a thread only once, at the function's
        start.
        """
        key = self._callers[-1], name, *numbers
        if key not in self._hoisted:
            entry = self.symbols[self._callers[-1]].regions[0].blocks[0]
            b = LlvmBuilder.at_start(entry, op.location)
            operands = [b.word(number) for number in numbers]
            [self._hoisted[key]] = self.calls.emit(b, model, site_of(op), operands, ["i64"])
        value = builder_before(op).from_bits(self._hoisted[key], op.results[0].type)
        replace_op(op, [value.value])

    def _global_number(self, op: Operation) -> int:
        name = op.attributes["global_name"].value
        variable = self.symbols[name]
        initialiser = descendants(variable)
        if variable.name != "llvm.mlir.global" or any(it.name == op.name for it in initialiser):
            raise refusal(op, f"of '{name}', which is or holds an address,")
        if name not in self._variable_numbers:
            self._variable_numbers[name] = len(self.variables)
            has_value = initialiser or "value" in variable.attributes
            type_ = variable.attributes["global_type"].value
            self.variables.append(
                Declared(site_of(variable), type_, 1, variable if has_value else None)
            )
        return self._variable_numbers[name]

    def _division(self, op: Operation) -> None:
        if constant(unwrapped(op.operands)[1]) not in (None, 0, -1):
            return
        b = builder_before(op)
        dividend, divisor = b.wrap(op.operands)
        is_vector = isinstance(divisor.type, ir.VectorType)
        element = divisor.type.element_type if is_vector else divisor.type

        def splat(number: int) -> Expr:
            value = f"dense<{number}> : {divisor.type}" if is_vector else f"{number} : {element}"
            return b.expr("llvm.mlir.constant", [], divisor.type, value=value)

        zeroes = b.bits(b.compare("eq", divisor, splat(0)))
        self.calls.emit(b, faults.division_by_zero, site_of(op), when=b.compare("ne", zeroes, 0))
        if op.name in ("llvm.sdiv", "llvm.srem"):
            # The lowest number over -1 wraps on a GPU, as it does over 1, but traps on x86.
            lowest = b.compare("eq", dividend, splat(-(1 << bit_width(element) - 1)))
            wraps = b.binary("and", lowest, b.compare("eq", divisor, splat(-1)))
            op.operands[1] = b.expr("llvm.select", [wraps, splat(1), divisor], divisor.type).value


def _expand(op: Operation, name: str) -> bool:
    """Put plain arithmetic in the place of `op`, if `name` stands for some."""
    b, build = builder_before(op), libdevice.EXPANSIONS.get(name)
    operands = b.wrap(op.operands)
    if build is None or len(op.results) != 1 or not operands:
        return False
    try:
        result = build(b, *operands)
    except (TypeError, ir.MLIRError):  # It is declared with other arguments than it has.
        return False
    if result.type == op.results[0].type:
        replace_op(op, [result.value])
        return True
    return False


def _is_harmless(op: Operation) -> bool:
    if op.name.startswith("llvm.intr."):
        return not any("!llvm.ptr" in str(it.type) for it in (*op.operands, *op.results))
    return op.name.startswith("llvm.") and not _UNSUPPORTED.fullmatch(op.name)


def _grouped_operands(op: Operation) -> list[Expr | None]:
    operands = iter(builder_before(op).wrap(op.operands))
    if (sizes := attribute(op, "operandSegmentSizes")) is None:
        return list(operands)
    return [next(operands) if size else None for size in sizes]
