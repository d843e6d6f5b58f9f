"""Decides whether a Triton kernel stays as it is, is spliced into a template, or gets a loop.

A template is the loop or the plan, compiled around an empty tile. Splicing the kernel's finished
PTX into one keeps Triton from hoisting values out of the tile, where they would hold registers.
"""

import linecache
from dataclasses import replace

from ...compiler.diagnostics import DiagnosticError, reporting
from ...compiler.isolation import isolated
from ...contract.options import GRID_ORDER
from ...contract.strategies import AUTO, PLAIN_GRID
from ...errors import CompileError
from ...frontend import CostHints, Draft, Form, prepare
from ...ir.bindings import Operation
from ...ir.traversal import children
from . import flattening, specializing, splitting, ttir
from .emitting import emit
from .frontend import TritonFrontend
from .inspection import Inspection, inspect_kernel
from .raising import raise_kernel
from .records import CompileOptions, Lowered
from .traits import traits_of

__all__ = ["CompileOptions", "Lowered", "lower"]


@isolated
def lower(text: str, options: CompileOptions) -> Lowered:
    """Lower a module of Triton IR, which is given as text in generic form."""
    warps = options.threads // options.target.warp_size
    frontend = TritonFrontend(warps, options.blocks, options.saves_registers)
    try:
        with reporting(), frontend.wording():
            module = ttir.parse(text)
            inspection = inspect_kernel(module.operation, options)
            if inspection.plain_reason and inspection.is_unedited:
                return Lowered(plain_reason=inspection.plain_reason)
            return _choose_lowering(_draft(inspection, frontend, options), inspection, options)
    except splitting.StaysWholeError as reason:
        whole = replace(options, loop=options.loop._replace(split=False))
        return replace(lower(text, whole), whole_reason=str(reason))
    except DiagnosticError as error:
        sources = {it.file: "".join(linecache.getlines(it.file)) for it in error.diagnostics}
        raise DiagnosticError(error.diagnostics, sources) from None


def _draft(inspection: Inspection, frontend: TritonFrontend, options: CompileOptions) -> Draft:
    """Give the kernel its `clc.persistent_loop`, and analyse it."""
    kernel: Operation = inspection.kernel
    helpers = [op for op in children(kernel.parent) if op.name == ttir.FUNC and op != kernel]
    # Triton's `launch_pdl` only lets a kernel start early. It adds no wait and no signal.
    loop = inspection.options._replace(dependent_launch=False)
    raise_kernel(kernel, helpers, loop, inspection.set_up)
    early = options.loop.dependent_launch
    # A cluster has a single index in Triton's grid, so `TritonMachine` handles its blocks.
    form = Form(
        options.target, block=[options.threads], cluster=[1], may_start_early=early, wrap=False
    )
    draft = prepare(kernel, frontend, form)
    splitting.check_joins(kernel, options.blocks, inspection.derives_split)
    if inspection.derives_split:
        splitting.check_lengths_are_fixed(draft)
    return draft


def _choose_lowering(draft: Draft, inspection: Inspection, options: CompileOptions) -> Lowered:
    if overlap := specializing.plan_overlap(draft, options.blocks):
        return _emit_specialized_loop(draft, inspection, options, overlap)
    loop = inspection.options
    flattens = loop.even_tiles and not ttir.is_gluon(draft.op)
    if flattens and not flattening.is_safe(draft.kernel):
        draft = draft.with_options(even_tiles=False)
    wants_loop = loop.strategy != AUTO or loop.max_workers or draft.kernel.options.even_tiles
    may_choose = inspection.may_stay_grid and not (wants_loop or inspection.plain_reason)
    if may_choose and options.chooses_at_launch:
        draft.choice(PLAIN_GRID.name)  # This raises for options that the chip cannot honour.
        spliced = _splice_into_plan(draft, inspection, options)
        return spliced or _keep_grid(draft, inspection, options)
    if draft.choice().strategy == PLAIN_GRID:
        spliced = _splice_into_plan(draft, inspection, options)
    else:
        spliced = _splice_into_loop(draft, inspection, options)
    return spliced or _emit_loop(draft, inspection, options)


def _emit_specialized_loop(
    draft: Draft, inspection: Inspection, options: CompileOptions, overlap: specializing.Overlap
) -> Lowered:
    """Emit a loop that Triton can divide among specialized warps."""
    _check_same_bits(inspection, options)
    if overlap.run_attributes is not None:
        return emit(draft, options, AUTO, overlap)
    one_tile = emit(draft, options, PLAIN_GRID.name, overlap)
    return replace(one_tile, strategy="clc", uses_triton_clc=True)


def _splice_into_plan(
    draft: Draft, inspection: Inspection, options: CompileOptions
) -> Lowered | None:
    """Splice the finished PTX into a plan's template. None unless the plan only reorders tiles."""
    kernel = draft.kernel
    only_reorders = kernel.wants_plan and not any(it.split for it in kernel.pieces)
    if not (inspection.may_splice_into_plan and only_reorders):
        return None
    if options.is_template:
        return emit(draft, options, PLAIN_GRID.name)
    if inspection.is_unedited:
        return Lowered(is_spliced=True)
    tile = emit(draft.with_options(order=GRID_ORDER, swizzle=None), options, PLAIN_GRID.name)
    return replace(tile, is_spliced=True)


def _keep_grid(draft: Draft, inspection: Inspection, options: CompileOptions) -> Lowered:
    """Keep a plain grid, with the traits that its launches need to choose another form."""
    traits = traits_of(draft)
    moves_tiles = draft.kernel.wants_plan or inspection.options.swizzle
    if inspection.is_unedited and not moves_tiles:
        grid = Lowered()
    else:
        grid = emit(draft, options, PLAIN_GRID.name)
    return grid if grid.plan or options.is_instrumented else replace(grid, traits=traits)


def _splice_into_loop(
    draft: Draft, inspection: Inspection, options: CompileOptions
) -> Lowered | None:
    """Splice the finished PTX into a loop's template. None if Triton should see the loop."""
    strategy, loop, _ = draft.choice()
    if not inspection.may_splice_into_loop or loop.even_tiles or draft.kernel.wants_plan:
        return None
    traits = traits_of(draft)
    # A tiny tile of one warp has registers to spare, and gains from Triton's hoisting.
    is_one_warp = options.threads == options.target.warp_size
    if traits.is_launch_bound and is_one_warp and inspection.has_fixed_rounding:
        return None
    costs = CostHints(traits.are_uneven, are_tiny=False, crowd_registers=True)
    loop = loop._replace(strategy=strategy.name, order=AUTO, split=None)
    return Lowered(strategy=strategy.name, is_spliced=True, loop=(loop, costs))


def _emit_loop(draft: Draft, inspection: Inspection, options: CompileOptions) -> Lowered:
    """Emit the loop in Triton's IR, so that all of Triton's passes see it."""
    _check_same_bits(inspection, options)
    lowered = emit(draft, options, AUTO)
    return replace(lowered, plain_reason=inspection.plain_reason or lowered.plain_reason)


def _check_same_bits(inspection: Inspection, options: CompileOptions) -> None:
    if options.is_candidate and not inspection.has_fixed_rounding:
        raise CompileError(
            "Triton would have to compile the kernel anew, which could change the bits"
        )
