"""Picks the form that a Triton kernel gets: as it is, spliced into a frame, or around a loop."""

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
from .raising import raise_kernel
from .reading import Reading, read
from .records import Lowered, Wish
from .traits import traits_of

__all__ = ["Lowered", "Wish", "lower"]


@isolated
def lower(text: str, wish: Wish) -> Lowered:
    """Lower a module of Triton IR in generic form."""
    frontend = TritonFrontend(
        wish.threads // wish.target.warp_size, wish.blocks, wish.saves_registers
    )
    try:
        with reporting(), frontend.wording():
            module = ttir.parse(text)
            reading = read(module.operation, wish)
            if reading.plain_reason and reading.is_unedited:
                return Lowered(plain_reason=reading.plain_reason)
            return _in_best_form(_draft(reading, frontend, wish), reading, wish)
    except splitting.StaysWholeError as reason:
        whole = replace(wish, options=wish.options._replace(split=False))
        return replace(lower(text, whole), whole_reason=str(reason))
    except DiagnosticError as error:
        sources = {it.file: "".join(linecache.getlines(it.file)) for it in error.diagnostics}
        raise DiagnosticError(error.diagnostics, sources) from None


def _draft(reading: Reading, frontend: TritonFrontend, wish: Wish) -> Draft:
    kernel: Operation = reading.kernel
    helpers = [op for op in children(kernel.parent) if op.name == ttir.FUNC and op != kernel]
    # `launch_pdl` only lets a kernel start early. It promises no wait and no signal.
    raise_kernel(kernel, helpers, reading.options._replace(dependent_launch=False), reading.set_up)
    # A program of several blocks has one place in Triton's grid, so the machine sees to those.
    early = wish.options.dependent_launch
    form = Form(wish.target, block=[wish.threads], cluster=[1], may_start_early=early, wrap=False)
    draft = prepare(kernel, frontend, form)
    splitting.check_joins(kernel, wish.blocks, reading.derives_split)
    return draft


def _in_best_form(draft: Draft, reading: Reading, wish: Wish) -> Lowered:
    if overlap := specializing.arrange(draft, wish.blocks):
        return _overlapped(draft, reading, wish, overlap)
    flattens = reading.options.even_tiles and not ttir.is_gluon(draft.op)
    if flattens and not flattening.is_safe(draft.kernel):
        draft = draft.with_options(even_tiles=False)
    options = reading.options
    wants_loop = options.strategy != AUTO or options.max_workers or draft.kernel.options.even_tiles
    may_choose = reading.may_stay_grid and not (wants_loop or reading.plain_reason)
    if may_choose and wish.chooses_at_launch:
        draft.choice(PLAIN_GRID.name)  # It refuses what the chip cannot honour.
        return _ordered_late(draft, reading, wish) or _as_grid(draft, reading, wish)
    late = _ordered_late if draft.choice().strategy == PLAIN_GRID else _wrapped_late
    return late(draft, reading, wish) or _around_loop(draft, reading, wish)


def _overlapped(
    draft: Draft, reading: Reading, wish: Wish, overlap: specializing.Overlap
) -> Lowered:
    _check_same_bits(reading, wish)
    if overlap.run_marks is not None:
        return emit(draft, wish, AUTO, overlap)
    one_tile = emit(draft, wish, PLAIN_GRID.name, overlap)
    return replace(one_tile, strategy="clc", takes_their_clc=True)


def _ordered_late(draft: Draft, reading: Reading, wish: Wish) -> Lowered | None:
    """A plain grid whose tiles are only reordered: its finished PTX goes into the plan's frame."""
    kernel = draft.kernel
    if not (reading.may_order_late and kernel.wants_plan) or any(it.split for it in kernel.pieces):
        return None
    if wish.is_frame:
        return emit(draft, wish, PLAIN_GRID.name)
    if reading.is_unedited:
        return Lowered(is_spliced=True)
    tile = emit(draft.with_options(order=GRID_ORDER, swizzle=None), wish, PLAIN_GRID.name)
    return replace(tile, is_spliced=True)


def _as_grid(draft: Draft, reading: Reading, wish: Wish) -> Lowered:
    """The first form of a kernel whose launches choose."""
    traits = traits_of(draft)
    is_as_written = reading.is_unedited and not (draft.kernel.wants_plan or reading.options.swizzle)
    grid = Lowered() if is_as_written else emit(draft, wish, PLAIN_GRID.name)
    return grid if grid.plan or wish.is_instrumented else replace(grid, traits=traits)


def _wrapped_late(draft: Draft, reading: Reading, wish: Wish) -> Lowered | None:
    """Its finished PTX goes into the frame of a loop."""
    strategy, options, _ = draft.choice()
    if not reading.may_wrap_late or options.even_tiles or draft.kernel.wants_plan:
        return None
    traits = traits_of(draft)
    # Such a block has registers to spare, and gains by what Triton hoists out of its loop.
    if traits.is_launch_bound and wish.threads == wish.target.warp_size and reading.is_exact:
        return None
    costs = CostHints(traits.are_uneven, are_tiny=False, crowd_registers=True)
    loop = options._replace(strategy=strategy.name, order=AUTO, split=None), costs
    return Lowered(strategy=strategy.name, is_spliced=True, loop=loop)


def _around_loop(draft: Draft, reading: Reading, wish: Wish) -> Lowered:
    _check_same_bits(reading, wish)
    lowered = emit(draft, wish, AUTO)
    return replace(lowered, plain_reason=reading.plain_reason or lowered.plain_reason)


def _check_same_bits(reading: Reading, wish: Wish) -> None:
    if wish.is_rival and not reading.is_exact:
        raise CompileError(
            "Triton would have to compile the kernel anew, which could change the bits"
        )
