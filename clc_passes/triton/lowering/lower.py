"""Picks the form that a Triton kernel gets: as it is, spliced into a template, or around a loop."""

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
def lower(text: str, compile_options: CompileOptions) -> Lowered:
    """Lower a module of Triton IR in generic form."""
    frontend = TritonFrontend(
        compile_options.threads // compile_options.target.warp_size,
        compile_options.blocks,
        compile_options.saves_registers,
    )
    try:
        with reporting(), frontend.wording():
            module = ttir.parse(text)
            inspection = inspect_kernel(module.operation, compile_options)
            if inspection.plain_reason and inspection.is_unedited:
                return Lowered(plain_reason=inspection.plain_reason)
            return _in_best_form(
                _draft(inspection, frontend, compile_options), inspection, compile_options
            )
    except splitting.StaysWholeError as reason:
        whole = replace(compile_options, loop=compile_options.loop._replace(split=False))
        return replace(lower(text, whole), whole_reason=str(reason))
    except DiagnosticError as error:
        sources = {it.file: "".join(linecache.getlines(it.file)) for it in error.diagnostics}
        raise DiagnosticError(error.diagnostics, sources) from None


def _draft(
    inspection: Inspection, frontend: TritonFrontend, compile_options: CompileOptions
) -> Draft:
    kernel: Operation = inspection.kernel
    helpers = [op for op in children(kernel.parent) if op.name == ttir.FUNC and op != kernel]
    # `launch_pdl` only lets a kernel start early. It promises no wait and no signal.
    raise_kernel(
        kernel, helpers, inspection.options._replace(dependent_launch=False), inspection.set_up
    )
    # A program of several blocks has one place in Triton's grid, so the machine sees to those.
    early = compile_options.loop.dependent_launch
    form = Form(
        compile_options.target,
        block=[compile_options.threads],
        cluster=[1],
        may_start_early=early,
        wrap=False,
    )
    draft = prepare(kernel, frontend, form)
    splitting.check_joins(kernel, compile_options.blocks, inspection.derives_split)
    return draft


def _in_best_form(draft: Draft, inspection: Inspection, compile_options: CompileOptions) -> Lowered:
    if overlap := specializing.arrange(draft, compile_options.blocks):
        return _overlapped(draft, inspection, compile_options, overlap)
    flattens = inspection.options.even_tiles and not ttir.is_gluon(draft.op)
    if flattens and not flattening.is_safe(draft.kernel):
        draft = draft.with_options(even_tiles=False)
    options = inspection.options
    wants_loop = options.strategy != AUTO or options.max_workers or draft.kernel.options.even_tiles
    may_choose = inspection.may_stay_grid and not (wants_loop or inspection.plain_reason)
    if may_choose and compile_options.chooses_at_launch:
        draft.choice(PLAIN_GRID.name)  # It refuses what the chip cannot honour.
        return _ordered_late(draft, inspection, compile_options) or _as_grid(
            draft, inspection, compile_options
        )
    late = _ordered_late if draft.choice().strategy == PLAIN_GRID else _wrapped_late
    return late(draft, inspection, compile_options) or _around_loop(
        draft, inspection, compile_options
    )


def _overlapped(
    draft: Draft,
    inspection: Inspection,
    compile_options: CompileOptions,
    overlap: specializing.Overlap,
) -> Lowered:
    _check_same_bits(inspection, compile_options)
    if overlap.run_marks is not None:
        return emit(draft, compile_options, AUTO, overlap)
    one_tile = emit(draft, compile_options, PLAIN_GRID.name, overlap)
    return replace(one_tile, strategy="clc", takes_their_clc=True)


def _ordered_late(
    draft: Draft, inspection: Inspection, compile_options: CompileOptions
) -> Lowered | None:
    """Put the finished PTX into the plan's template, if the plan only reorders a plain grid."""
    kernel = draft.kernel
    if not (inspection.may_order_late and kernel.wants_plan) or any(
        it.split for it in kernel.pieces
    ):
        return None
    if compile_options.is_template:
        return emit(draft, compile_options, PLAIN_GRID.name)
    if inspection.is_unedited:
        return Lowered(is_spliced=True)
    tile = emit(
        draft.with_options(order=GRID_ORDER, swizzle=None), compile_options, PLAIN_GRID.name
    )
    return replace(tile, is_spliced=True)


def _as_grid(draft: Draft, inspection: Inspection, compile_options: CompileOptions) -> Lowered:
    """The first form of a kernel whose launches choose."""
    traits = traits_of(draft)
    is_as_written = inspection.is_unedited and not (
        draft.kernel.wants_plan or inspection.options.swizzle
    )
    grid = Lowered() if is_as_written else emit(draft, compile_options, PLAIN_GRID.name)
    return grid if grid.plan or compile_options.is_instrumented else replace(grid, traits=traits)


def _wrapped_late(
    draft: Draft, inspection: Inspection, compile_options: CompileOptions
) -> Lowered | None:
    """Its finished PTX goes into the template of a loop."""
    strategy, options, _ = draft.choice()
    if not inspection.may_wrap_late or options.even_tiles or draft.kernel.wants_plan:
        return None
    traits = traits_of(draft)
    # Such a block has registers to spare, and gains by what Triton hoists out of its loop.
    if (
        traits.is_launch_bound
        and compile_options.threads == compile_options.target.warp_size
        and inspection.is_exact
    ):
        return None
    costs = CostHints(traits.are_uneven, are_tiny=False, crowd_registers=True)
    loop = options._replace(strategy=strategy.name, order=AUTO, split=None), costs
    return Lowered(strategy=strategy.name, is_spliced=True, loop=loop)


def _around_loop(draft: Draft, inspection: Inspection, compile_options: CompileOptions) -> Lowered:
    _check_same_bits(inspection, compile_options)
    lowered = emit(draft, compile_options, AUTO)
    return replace(lowered, plain_reason=inspection.plain_reason or lowered.plain_reason)


def _check_same_bits(inspection: Inspection, compile_options: CompileOptions) -> None:
    if compile_options.is_candidate and not inspection.is_exact:
        raise CompileError(
            "Triton would have to compile the kernel anew, which could change the bits"
        )
