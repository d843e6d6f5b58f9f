"""From a Triton kernel's IR to that of its persistent form, through `clc.persistent_loop`."""

import linecache
from dataclasses import dataclass

from ...analysis.code import Code
from ...analysis.grid_ids import grid_id
from ...analysis.persistent_kernel import analyze
from ...compiler.diagnostics import DiagnosticError, reporting
from ...contract.convention import COUNTER, LaunchConvention
from ...contract.options import LoopOptions
from ...contract.strategies import PLAIN_GRID
from ...conversion.choice import stays_plain
from ...conversion.logical_ids import replace_grid_id
from ...conversion.lower_kernel import lower_kernel
from ...conversion.schedulers.batching import TileCosts
from ...conversion.schedulers.tile_space import TileSpace
from ...dialect.kernel import LAUNCH, PLAIN_REASON
from ...hardware.targets import Target
from ...ir.bindings import Operation, unwrapped
from ...ir.builder import Builder
from ...ir.symbols import Callees
from ...ir.traversal import attribute, children, descendants
from . import flattening, ttir, wording
from .judging import check_written_loop, has_own_loop, judge_kernel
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
    plain_reason: str | None = None
    """The line and the cause, where the kernel is a plain grid because a loop would be unsafe."""


def lower(text: str, target: Target, threads: int, options: LoopOptions) -> Lowered:
    """Lower a module of Triton IR in generic form."""
    try:
        with reporting(), wording.in_triton_terms():
            return _lower(text, target, threads, options)
    except DiagnosticError as error:
        sources = {it.file: "".join(linecache.getlines(it.file)) for it in error.diagnostics}
        raise DiagnosticError(error.diagnostics, sources) from None


def _lower(text: str, target: Target, threads: int, options: LoopOptions) -> Lowered:
    module = ttir.parse(text)
    functions = [op for op in children(module.operation) if op.name == ttir.FUNC]
    (kernel,) = filter(_is_public, functions)
    helpers = [function for function in functions if function != kernel]
    code = Code(kernel, Callees(module.operation))
    is_grid = options.strategy == PLAIN_GRID.name
    if not has_own_loop(code):
        if is_grid and not (options.swizzle or options.max_workers):
            return Lowered(text, None, 0, LaunchConvention())
        verdict = judge_kernel(code, target)
        if verdict.against_auto and stays_plain(verdict, options.strategy, options.max_workers):
            return Lowered(text, None, 0, LaunchConvention(), verdict.against_auto.reason)
    elif not is_grid:
        check_written_loop(code, target)

    # `launch_pdl` only lets a kernel start early. It promises no wait and no signal.
    loop = raise_kernel(kernel, helpers, options._replace(dependent_launch=False))
    kernel.attributes[_BLOCK_SIZE] = Builder.before(kernel).attribute(f"array<i32: {threads}>")
    analyzed = analyze(kernel, Callees(module.operation), target.warp_size)
    assert analyzed is not None
    if options.even_tiles:
        analyzed = flattening.checked(analyzed)
    inner_loops = [op for op in descendants(loop) if op.name == ttir.FOR]
    machine = TritonMachine(kernel, target)
    is_uneven = any(op.name in _CONTROL_FLOW for op in descendants(loop))
    costs = TileCosts.UNEVEN if is_uneven else TileCosts.EVEN
    convention = lower_kernel(
        analyzed, machine, costs=costs, may_start_early=options.dependent_launch
    )
    if analyzed.options.even_tiles:
        flattening.keep_bounds_in_order(inner_loops)
    reason = _take_reason(kernel)
    _restore_spelling(kernel, machine, convention)
    library = machine.library.llvm_ir()
    return Lowered(ttir.to_text(module), library, machine.state_bytes, convention, reason)


def _take_reason(kernel: Operation) -> str | None:
    if (reason := attribute(kernel, PLAIN_REASON)) is None:
        return None
    del kernel.attributes[PLAIN_REASON]
    return reason.value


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
