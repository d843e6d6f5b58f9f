"""Inspects the IR from Triton's front end, to find which forms the kernel can take."""

from dataclasses import dataclass

from ...analysis.code import KernelCode
from ...analysis.effects import Effect
from ...analysis.verdict import Verdict
from ...contract.options import LoopOptions
from ...contract.strategies import AUTO, PLAIN_GRID
from ...frontend import stays_plain
from ...hardware.targets import Target
from ...ir.bindings import Operation
from ...ir.symbols import Callees
from ...ir.traversal import descendants, own_name
from . import markers, partitions, specializing, splitting, ttir
from .loop_safety import has_own_loop, judge_kernel, judge_written_loop
from .plan_markers import raise_plan_markers
from .raising import is_marker
from .records import CompileOptions
from .rounding import has_fixed_rounding
from .stride_advice import warn_of_stride_loop
from .tile_end import finish_tile

_TIED_TO_BLOCK = ("ttg.warp_specialize", "ttg.async", "ttng.async", "ttng.init", "ttng.tmem")


@dataclass(frozen=True)
class Inspection:
    kernel: Operation
    options: LoopOptions
    """The loop's options, without those that this kernel cannot have."""
    set_up: list[Operation]
    """The ops that stay in front of a new loop."""
    plain_reason: str | None
    derives_split: bool
    may_stay_grid: bool
    """Whether the kernel is still right with no loop."""
    is_unedited: bool
    """Whether it needs none of our builtins and no split, so that Triton can compile it as is."""
    may_splice_into_plan: bool
    """Whether its finished PTX can be spliced into a plan's template."""
    may_splice_into_loop: bool
    """Whether its finished PTX can be spliced into a loop's template."""
    has_fixed_rounding: bool
    """Whether its results have the same bits however Triton arranges its code."""


def inspect_kernel(module: Operation, compile_options: CompileOptions) -> Inspection:
    """This also replaces the markers of our builtins by `clc` ops, but makes no loop yet."""
    kernel = ttir.kernel_in(module)
    needs_workers = markers.raise_markers(module, compile_options.loop)
    has_plan_ops = raise_plan_markers(module, kernel)
    if ttir.is_gluon(kernel):
        partitions.inline_captures(kernel)
        if not any(map(is_marker, descendants(module))):
            finish_tile(kernel, compile_options.blocks)
    code = KernelCode(kernel, Callees(module))
    is_written = has_own_loop(code)
    options, verdict = (_judge_with_loop if is_written else _judge_without_loop)(
        code, compile_options
    )
    derives = splitting.wants_derived(options, code.own)
    set_up = [] if is_written else markers.leading_count(code)
    if derives:
        splitting.check_may_derive(code.own, verdict)
    reason = None
    if verdict.against_auto and stays_plain(verdict, options.strategy, options.max_workers):
        reason = verdict.against_auto.reason
        options = LoopOptions(
            PLAIN_GRID.name, split=options.split, batch_invariant=options.batch_invariant
        )
    may_stay_grid = not (is_written or needs_workers)
    is_unedited = may_stay_grid and not (has_plan_ops or derives)
    may_splice = may_stay_grid and compile_options.may_splice and compile_options.blocks == 1
    target = compile_options.target
    return Inspection(
        kernel=kernel,
        options=options,
        set_up=set_up,
        plain_reason=reason,
        derives_split=derives,
        may_stay_grid=may_stay_grid,
        is_unedited=is_unedited,
        may_splice_into_plan=may_splice and target.vendor == "nvidia" and not code.called,
        may_splice_into_loop=may_splice and is_unedited and _fits_loop_template(code, target),
        has_fixed_rounding=has_fixed_rounding(code),
    )


def _judge_without_loop(
    code: KernelCode, compile_options: CompileOptions
) -> tuple[LoopOptions, Verdict]:
    if compile_options.loop.split is None:
        warn_of_stride_loop(code)
    return compile_options.loop, judge_kernel(
        code, compile_options.target, compile_options.loop.strategy, compile_options.blocks
    )


def _judge_with_loop(
    code: KernelCode, compile_options: CompileOptions
) -> tuple[LoopOptions, Verdict]:
    options = compile_options.loop
    if options.strategy == PLAIN_GRID.name:
        return options, Verdict()
    if options.strategy == AUTO and specializing.needs_stride(code, compile_options.target):
        options = options._replace(strategy=specializing.STRIDE)
    return options, judge_written_loop(
        code, compile_options.target, options.strategy, compile_options.blocks
    )


def _fits_loop_template(code: KernelCode, target: Target) -> bool:
    """Whether the kernel's PTX can be repeated unchanged. If not, Triton must see the loop."""
    names = {own_name(op) for op in code.own}
    uses_tensor_memory = target.has_tensor_memory and any(it.startswith("tt.dot") for it in names)
    return not (
        target.vendor != "nvidia"
        or code.called
        or uses_tensor_memory
        or any("descriptor" in it or it.startswith(_TIED_TO_BLOCK) for it in names)
        or any(ttir.WARP_SPECIALIZE in op.attributes for op in code.own)
        or code.having(Effect.AWAITS_GRID)
    )
