"""From a Triton kernel's IR to that of its persistent form, through `clc.persistent_loop`."""

import linecache
from dataclasses import dataclass

from ...analysis.grid_ids import grid_id
from ...analysis.persistent_kernel import analyze
from ...compiler.diagnostics import DiagnosticError, reporting
from ...contract.convention import COUNTER, LaunchConvention
from ...contract.options import LoopOptions
from ...conversion.logical_ids import replace_grid_id
from ...conversion.lower_kernel import lower_kernel
from ...conversion.schedulers.batching import TileCosts
from ...conversion.schedulers.tile_space import TileSpace
from ...dialect.kernel import LAUNCH
from ...hardware.targets import Target
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.symbols import Callees
from ...ir.traversal import attribute, children, descendants
from . import ttir
from .machine import TritonMachine
from .raising import raise_kernel

_BLOCK_SIZE = "gpu.known_block_size"
_CONTROL_FLOW = {"scf.if", *map(ttir.opaque, ("scf.if", "scf.for", "scf.while", "tt.call"))}


@dataclass(frozen=True)
class Lowered:
    ttir: str
    library: str | None
    """The LLVM IR that `ttir` calls, if any."""
    state_bytes: int
    convention: LaunchConvention


def lower(text: str, target: Target, threads: int, options: LoopOptions) -> Lowered:
    """Lower a module of Triton IR in generic form."""
    try:
        with reporting():
            return _lower(text, target, threads, options)
    except DiagnosticError as error:
        sources = {it.file: "".join(linecache.getlines(it.file)) for it in error.diagnostics}
        raise DiagnosticError(error.diagnostics, sources) from None


def _lower(text: str, target: Target, threads: int, options: LoopOptions) -> Lowered:
    module = ttir.parse(text)
    functions = [op for op in children(module.operation) if op.name == ttir.FUNC]
    (kernel,) = filter(_is_public, functions)
    helpers = [function for function in functions if function != kernel]
    # Triton sees the loop, and adds the barriers that its shared memory needs.
    raise_kernel(kernel, helpers, target, options._replace(overlap_tiles=True))
    kernel.attributes[_BLOCK_SIZE] = Builder.before(kernel).attribute(f"array<i32: {threads}>")
    analyzed = analyze(kernel, Callees(module.operation), target.warp_size)
    assert analyzed is not None
    machine = TritonMachine(kernel, target)
    body = descendants(analyzed.issuer.loop)
    costs = TileCosts.UNEVEN if any(op.name in _CONTROL_FLOW for op in body) else TileCosts.EVEN
    convention = lower_kernel(analyzed, machine, costs=costs)
    _restore_spelling(kernel, machine, convention)
    return Lowered(ttir.to_text(module), machine.library.llvm_ir(), machine.state_bytes, convention)


def _is_public(function: Operation) -> bool:
    visibility = attribute(function, "sym_visibility")
    return visibility is None or visibility.value == "public"


def _restore_spelling(
    kernel: Operation, machine: TritonMachine, convention: LaunchConvention
) -> None:
    """Take out what is left that Triton does not know."""
    del kernel.attributes[_BLOCK_SIZE], kernel.attributes[LAUNCH]
    if not convention.takes_grid:
        for op in descendants(kernel):
            if found := grid_id(op):
                replace_grid_id(op, found, machine, TileSpace(machine, None, None))
    if convention.takes_counter:
        builder, arguments = machine.builder, unwrapped(machine.entry.arguments)
        machine.added[COUNTER].value.set_type(builder.type("!tt.ptr<i64>"))
        signature = builder.ir.FunctionType.get([it.type for it in arguments], [], kernel.context)
        kernel.attributes["function_type"] = builder.ir.TypeAttr.get(signature, kernel.context)
