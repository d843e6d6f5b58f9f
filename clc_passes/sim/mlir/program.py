"""An MLIR kernel, compiled for the CPU."""

import ctypes
from collections.abc import Callable

from ...dialect.kernel import kernels_in
from ...ir.bindings import Module, Operation
from ...ir.symbols import symbol_name
from ...ir.traversal import attribute_names, children, descendants
from ..engine.grid import Grid, Pointers, RunConfig
from ..engine.layout import PRIVATE_SPACE, Variable
from ..engine.program import Runner
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from ..native.jit import DESCRIBE, NativeCode
from . import loops, native_calls, to_llvm
from .builder import LlvmBuilder, builder_before, ir
from .calls import Calls, site_of
from .substitution import PREFIX, Declared, ModelSubstitution


class MlirProgram:
    """The engine's `Program` for kernel `name` of a lowered MLIR module."""

    def __init__(self, text: str, name: str) -> None:
        self._calls = Calls()
        module, device = to_llvm.parse_kernel(text, name)
        self.site = site_of(kernels_in(device)[0])
        with module.context, module.location:
            to_llvm.lower(module, device, self._calls)
            found = ModelSubstitution(device, self._calls)
            self.waits_for_blocks = loops.waits_on_global_memory(found.symbols, name)
            found.function(name)
            _model_inline_ptx(module, found)
            native = _native_module(found, name)
        self.sites = self._calls.sites
        self.has_float_atomics = any(map(_may_round, filter(None, self.sites)))
        self.has_fixed_rounding = "bf16" in text or "red." in text or "cp.reduce" in text
        self._code = self._compile(native, 1 + 2 * len(found.variables))
        self._kernel, *facts = self._code.words
        self.variables = [
            _variable(declared, size, address)
            for declared, size, address in zip(
                found.variables, facts[::2], facts[1::2], strict=True
            )
        ]

    def pointers(self, config: RunConfig) -> Pointers:
        """Return no origins, since each memref's indices are checked instead."""
        return Pointers()

    def bind(self, grid: Grid, retire: Callable[[Thread], None]) -> Runner:
        return native_calls.ThreadRunner(grid, self._kernel, retire)

    def _compile(self, native: Module, facts: int) -> NativeCode:
        imports = native_calls.addresses(self._calls.arities)
        try:
            # Unoptimised, since LLVM may turn a kernel's undefined behaviour into a crash.
            return NativeCode(native, imports, facts, level=0)
        except (ir.MLIRError, RuntimeError) as error:
            message = f"cannot be compiled for this CPU: {error}"
            raise RuleError("not-modelled", self.site, message) from None


def _may_round(site: Site) -> bool:
    """Whether an op may add floats atomically. A compare and swap is assumed to."""
    if site.name == "llvm.atomicrmw":
        return "f" in site.types[1]
    return site.name == "llvm.cmpxchg" or "red" in site.attributes.get("asm_string", "")


def _model_inline_ptx(module: Operation, found: ModelSubstitution) -> None:
    def named(name: str) -> list[Operation]:
        functions = found.functions.values()
        return [op for function in functions for op in descendants(function) if op.name == name]

    if named("nvvm.inline_ptx"):
        to_llvm.lower_inline_ptx(module)
        for op in named("llvm.inline_asm"):
            found.inline_asm(op)


def _native_module(found: ModelSubstitution, name: str) -> Module:
    native = ir.Module.parse(native_calls.skeleton(found.calls.arities))
    stubs = {symbol_name(op): next(children(op), None) for op in children(native.operation)}
    for symbol, function in found.functions.items():
        _adopt(native, function, PREFIX + symbol, ("function_type",))
    for symbol, function in found.externals.items():
        _adopt(native, function, symbol, ("function_type",))
    _call_kernel(
        builder_before(stubs["sim.kernel"]), stubs["sim.kernel"], found.functions[name], name
    )
    _describe(native, stubs[DESCRIBE], found.variables)
    return native


def _adopt(native: Module, op: Operation, symbol: str, kept: tuple[str, ...]) -> None:
    """Copy a function or a global, less the attributes that are meant for a GPU."""
    copy = op.clone(ir.InsertionPoint(native.body)).operation
    for name in attribute_names(copy):
        if name not in (*kept, "CConv", "linkage", "visibility_", "addr_space"):
            del copy.attributes[name]
    copy.attributes["sym_name"] = ir.StringAttr.get(symbol)
    if len(copy.regions[0].blocks) > 0 or "value" in copy.attributes:
        copy.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")


def _call_kernel(b: LlvmBuilder, stub: Operation, kernel: Operation, name: str) -> None:
    [words] = b.wrap(stub.parent.regions[0].blocks[0].arguments)
    arguments = [
        b.expr("llvm.load", [b.offset(words, 8 * index)], parameter.type)
        for index, parameter in enumerate(kernel.regions[0].blocks[0].arguments)
    ]
    b.call(PREFIX + name, arguments)


def _describe(native: Module, stub: Operation, variables: list[Declared]) -> None:
    """Write out the kernel's address, then each variable's size and the address of its value."""
    b = builder_before(stub)
    [words] = b.wrap(stub.parent.regions[0].blocks[0].arguments)
    facts = [b.expr("llvm.mlir.addressof", [], "!llvm.ptr", global_name="@sim.kernel")]
    for number, variable in enumerate(variables):
        facts.append(b.binary("mul", b.size_of(variable.type), variable.count))
        if variable.initialised is None:
            facts.append(b.word(0))
            continue
        _adopt(native, variable.initialised, f"sim.value{number}", ("global_type", "value"))
        space = variable.site.attributes["addr_space"]
        type_, symbol = f"!llvm.ptr<{space}>", f"@sim.value{number}"
        facts.append(b.expr("llvm.mlir.addressof", [], type_, global_name=symbol))
    for index, fact in enumerate(facts):
        b.op("llvm.store", [fact, b.offset(words, 8 * index)])


def _variable(declared: Declared, size: int, value_address: int) -> Variable:
    stated = declared.site.attributes
    return Variable(
        name=stated.get("sym_name", "an alloca"),
        space=stated.get("addr_space", PRIVATE_SPACE),
        size=size,
        alignment=stated.get("alignment"),
        value=ctypes.string_at(value_address, size) if value_address else bytes(size),
        is_constant="constant" in stated,
    )
