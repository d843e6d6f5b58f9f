"""From a Triton kernel's IR to that of its persistent form, through `clc.persistent_loop`."""

import dataclasses
import linecache
from dataclasses import dataclass

from ...analysis.code import Code
from ...analysis.grid_ids import grid_id
from ...analysis.persistent_kernel import PersistentKernel, analyze
from ...analysis.tile_costs import TileCosts
from ...analysis.verdict import Verdict
from ...compiler.diagnostics import DiagnosticError, reporting
from ...contract.convention import COUNTER, LaunchConvention
from ...contract.options import GRID_ORDER, LoopOptions
from ...contract.plan import Plan
from ...contract.strategies import AUTO, PLAIN_GRID
from ...conversion.choice import choose, stays_plain
from ...conversion.logical_ids import replace_grid_id
from ...conversion.lower_kernel import lower_kernel
from ...conversion.planning.choice import wants_plan
from ...conversion.schedulers.tile_space import TileSpace
from ...dialect.kernel import LAUNCH, PLAIN_REASON
from ...dialect.loop import LOOP
from ...errors import CompileError
from ...hardware.targets import Target
from ...ir.bindings import Module, Operation, unwrapped
from ...ir.builder import Builder
from ...ir.symbols import Callees
from ...ir.traversal import attribute, children, descendants
from . import aliasing, flattening, markers, partitions, specializing, splitting, ttir, wording
from .judging import has_own_loop, judge_kernel, judge_written_loop
from .machine import TritonMachine
from .plan_language import TritonLanguage
from .plan_markers import raise_plan_markers
from .raising import is_marker, raise_kernel
from .rounding import rounds_one_way
from .tile_end import finish_tile
from .traits import Traits, fits_frame, traits_of, warn_of_stride_loop

_BLOCK_SIZE = "gpu.known_block_size"


@dataclass(frozen=True)
class Lowered:
    ttir: str | None = None
    """None if Triton is to go on with the kernel as it was."""
    library: str | None = None
    """The LLVM IR that `ttir` calls, if any."""
    state_bytes: int = 0
    strategy: str = PLAIN_GRID.name
    plain_reason: str | None = None
    """The line and the cause, where the kernel is a plain grid because a loop would be unsafe."""
    whole_reason: str = ""
    """The line and the cause, where tiles stay whole under `split=True`."""
    is_spliced: bool = False
    """Whether the kernel's finished PTX goes into a frame: that of `loop`, or else of its plan."""
    loop: tuple[LoopOptions, TileCosts] | None = None
    traits: Traits | None = None
    """Set if the kernel's launches may choose its form."""
    plan: Plan | None = None
    watched_pairs: tuple[tuple[int, int], ...] = ()
    """Tensors that must not overlap for the plan to be used, by their order among the tensors."""
    takes_their_clc: bool = False
    """Whether `ttir` is one tile, for Triton's `clc=True` to put in a loop."""


@dataclass(frozen=True)
class Wish:
    target: Target
    threads: int
    options: LoopOptions
    chooses_at_launch: bool
    may_wrap_late: bool
    costs: TileCosts | None
    blocks: int = 1
    """Those of one program: `num_ctas`."""
    is_rival: bool = False
    is_frame: bool = False
    is_instrumented: bool = False


def lower(text: str, wish: Wish) -> Lowered:
    """Lower a module of Triton IR in generic form."""
    try:
        with reporting(), wording.in_triton_terms():
            return _lower(ttir.parse(text), wish)
    except splitting.StaysWholeError as reason:
        whole = dataclasses.replace(wish, options=wish.options._replace(split=False))
        return dataclasses.replace(lower(text, whole), whole_reason=str(reason))
    except DiagnosticError as error:
        sources = {it.file: "".join(linecache.getlines(it.file)) for it in error.diagnostics}
        raise DiagnosticError(error.diagnostics, sources) from None


def _lower(module: Module, wish: Wish) -> Lowered:
    target, options = wish.target, wish.options
    kernel = ttir.kernel_in(module)
    needs_workers = markers.raise_markers(module.operation, options)
    has_plan_ops = raise_plan_markers(module.operation, kernel)
    if is_gluon := ttir.is_gluon(kernel):
        partitions.open_up(kernel)
        if not any(map(is_marker, descendants(module.operation))):
            finish_tile(kernel, wish.blocks)
    code = Code(kernel, Callees(module.operation))
    derives = splitting.wants_derived(options, code.own)
    set_up, reason, may_stay_grid, verdict = [], None, False, Verdict()
    if not has_own_loop(code):
        if options.split is None:
            warn_of_stride_loop(code)
        set_up, may_stay_grid = markers.leading_count(code), not needs_workers
        verdict = judge_kernel(code, target, options.strategy, wish.blocks)
    elif options.strategy != PLAIN_GRID.name:
        if options.strategy == AUTO and specializing.needs_stride(code, target):
            options = options._replace(strategy=specializing.STRIDE)
        verdict = judge_written_loop(code, target, options.strategy, wish.blocks)
    if derives:
        splitting.check_may_derive(code.own, verdict)
    is_unedited = may_stay_grid and not (has_plan_ops or derives)
    if verdict.against_auto and stays_plain(verdict, options.strategy, options.max_workers):
        options = LoopOptions(
            PLAIN_GRID.name, split=options.split, batch_invariant=options.batch_invariant
        )
        reason = verdict.against_auto.reason
        if is_unedited:
            return Lowered(plain_reason=reason)
    may_splice = may_stay_grid and wish.may_wrap_late and wish.blocks == 1
    orders_late = may_splice and target.vendor == "nvidia" and not code.called
    wraps_late = may_splice and is_unedited and fits_frame(code, target)
    is_exact = rounds_one_way(code)

    # `launch_pdl` only lets a kernel start early. It promises no wait and no signal.
    helpers = [op for op in children(module.operation) if op.name == ttir.FUNC and op != kernel]
    raise_kernel(kernel, helpers, options._replace(dependent_launch=False), set_up)
    kernel.attributes[_BLOCK_SIZE] = Builder.before(kernel).attribute(f"array<i32: {wish.threads}>")
    splitting.split(kernel, target, wish.blocks, derives)
    analyzed = _analyzed(kernel, wish)
    if overlap := specializing.arrange(analyzed, target, wish.blocks):
        _check_same_bits(wish, is_exact)
        return _lower_overlapped(module, overlap, wish)
    if options.even_tiles and not is_gluon:
        analyzed = flattening.checked(analyzed)

    traits, has_plan = traits_of(analyzed), wants_plan(analyzed)
    wants_loop = options.strategy != AUTO or options.max_workers or analyzed.options.even_tiles
    is_chosen = may_stay_grid and wish.chooses_at_launch and not wants_loop and not reason
    strategy, chosen, _ = choose(PLAIN_GRID.name if is_chosen else AUTO, analyzed, target)
    has_split = any(it.split for it in analyzed.pieces)
    if orders_late and strategy == PLAIN_GRID and has_plan and not has_split:
        if wish.is_frame:
            return _lower_loop(module, analyzed, wish, PLAIN_GRID.name)
        if is_unedited:
            return Lowered(is_spliced=True)
        in_order = analyzed.options._replace(order=GRID_ORDER, swizzle=None)
        tile = _lower_loop(
            module, dataclasses.replace(analyzed, options=in_order), wish, PLAIN_GRID.name
        )
        return dataclasses.replace(tile, is_spliced=True)
    if is_chosen:
        is_as_written = is_unedited and not (has_plan or options.swizzle)
        grid = Lowered() if is_as_written else _lower_loop(module, analyzed, wish, PLAIN_GRID.name)
        return (
            grid if grid.plan or wish.is_instrumented else dataclasses.replace(grid, traits=traits)
        )
    # Such a block has registers to spare, and gains by what Triton hoists out of its loop.
    is_small = traits.is_launch_bound and wish.threads == target.warp_size and is_exact
    if wraps_late and strategy != PLAIN_GRID and not (chosen.even_tiles or is_small or has_plan):
        costs = TileCosts(traits.are_uneven, are_tiny=False, crowd_registers=True)
        loop = chosen._replace(strategy=strategy.name, order=AUTO, split=None), costs
        return Lowered(strategy=strategy.name, is_spliced=True, loop=loop)
    _check_same_bits(wish, is_exact)
    lowered = _lower_loop(module, analyzed, wish, AUTO)
    return dataclasses.replace(lowered, plain_reason=reason) if reason else lowered


def _check_same_bits(wish: Wish, is_exact: bool) -> None:
    if wish.is_rival and not is_exact:
        raise CompileError(
            "Triton would have to compile the kernel anew, which could change the bits"
        )


def _analyzed(kernel: Operation, wish: Wish) -> PersistentKernel:
    callees, warp_size = Callees(kernel.parent), wish.target.warp_size
    loops = [op for op in descendants(kernel) if op.name == LOOP.name]
    roles = partitions.find_roles(kernel, loops, callees, wish.threads // warp_size)
    analyzed = analyze(kernel, callees, warp_size, roles)
    assert analyzed is not None
    return analyzed


def _lower_overlapped(module: Module, overlap: specializing.Overlap, wish: Wish) -> Lowered:
    if overlap.run_marks is not None:
        return _lower_loop(module, overlap.kernel, wish, AUTO, overlap)
    one_tile = _lower_loop(module, overlap.kernel, wish, PLAIN_GRID.name, overlap)
    return dataclasses.replace(one_tile, strategy="clc", takes_their_clc=True)


def _lower_loop(
    module: Module,
    kernel: PersistentKernel,
    wish: Wish,
    strategy: str,
    overlap: specializing.Overlap | None = None,
) -> Lowered:
    inner_loops = [op for op in descendants(kernel.issuer.loop) if op.name == ttir.FOR]
    machine = TritonMachine(kernel.op, wish.target, wish.blocks)
    if overlap and overlap.run_marks is not None:
        machine.run_marks = overlap.run_marks
    may_start_early, language = wish.options.dependent_launch, TritonLanguage(machine.builder)
    watched = aliasing.watched_pairs(kernel, language) if wants_plan(kernel) else ()
    stand_in = ttir.stand_in if wish.is_frame and wish.costs is None else None
    convention = lower_kernel(
        kernel, machine, strategy, wish.costs, may_start_early, language, stand_in
    )
    if kernel.options.even_tiles:
        flattening.keep_bounds_in_order(inner_loops)
    if overlap:
        overlap.finish()
    reason = _take_reason(kernel.op)
    _restore_spelling(kernel.op, machine, convention)
    markers.lower_worker_ids(module.operation)
    partitions.isolate(kernel.op)
    return Lowered(
        ttir.to_text(module), machine.library.llvm_ir(), machine.state_bytes, convention.strategy,
        reason, plan=convention.plan, watched_pairs=watched,
    )  # fmt: skip


def _take_reason(kernel: Operation) -> str | None:
    if (reason := attribute(kernel, PLAIN_REASON)) is None:
        return None
    del kernel.attributes[PLAIN_REASON]
    return reason.value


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
