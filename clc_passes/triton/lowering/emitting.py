"""Runs the shared lowering on a kernel's loop, and converts the result back to Triton's IR."""

from ...analysis.grid_ids import grid_id
from ...contract.convention import COUNTER, LaunchConvention
from ...dialect.kernel import parameters
from ...frontend import Draft
from ...ir.bindings import unwrapped
from ...ir.traversal import descendants, replace_op
from . import flattening, markers, partitions, ttir
from .frontend import TritonFrontend
from .machine import TritonMachine
from .records import CompileOptions, Lowered
from .specializing import Overlap


def emit(
    draft: Draft, compile_options: CompileOptions, strategy: str, overlap: Overlap | None = None
) -> Lowered:
    frontend, module = draft.frontend, draft.op.parent
    assert isinstance(frontend, TritonFrontend)
    if overlap:
        draft = draft.with_options(**overlap.options)
        frontend.run_attributes = overlap.run_attributes
    inner_loops = [op for op in descendants(draft.kernel.issuer.loop) if op.name == ttir.FOR]
    watched = _watched_pairs(draft) if draft.kernel.wants_plan else ()
    is_plan_template = compile_options.is_template and compile_options.template_costs is None
    placeholder = ttir.emit_placeholder if is_plan_template else None
    lowered = draft.lower(strategy, compile_options.template_costs, placeholder)
    machine, convention = frontend.used_machine, lowered.convention
    if draft.kernel.options.even_tiles:
        flattening.keep_bounds_in_order(inner_loops)
    if overlap:
        overlap.finish()
    _restore_spelling(machine, convention)
    markers.lower_worker_ids(module)
    partitions.restore_captures(draft.op)
    return Lowered(
        ttir.to_text(module), machine.library.llvm_ir(), machine.state_bytes, convention.strategy,
        lowered.plain_reason, plan=convention.plan, watched_pairs=watched,
    )  # fmt: skip


def _restore_spelling(machine: TritonMachine, convention: LaunchConvention) -> None:
    """Replace the remaining ops and types that Triton does not know."""
    kernel, builder = machine.kernel, machine.builder
    for op in descendants(kernel):
        if found := grid_id(op):
            replace_op(op, [machine.grid_dim(found.axis).value])
    if convention.takes_counter:
        arguments = unwrapped(machine.entry.arguments)
        machine.added[COUNTER].value.set_type(builder.type("!tt.ptr<i64>"))
        signature = builder.ir.FunctionType.get([it.type for it in arguments], [], kernel.context)
        kernel.attributes["function_type"] = builder.ir.TypeAttr.get(signature, kernel.context)


def _watched_pairs(draft: Draft) -> tuple[tuple[int, int], ...]:
    """The pairs of tensors that must not overlap, or the launch cannot use its plan.

    They are those that a split's proof assumes apart, and each source of tile costs with each
    written tensor.
    """
    read, written, _ = draft.cost_sources()
    own = parameters(draft.op)
    tensors = list(enumerate(filter(ttir.is_pointer_or_descriptor, own)))
    assumed = [(own[one], own[other]) for one, other in draft.kernel.apart_parameters]
    return tuple(
        (at, other_at)
        for at, source in tensors
        for other_at, target in tensors
        if (source in read and target in written) or (source, target) in assumed
    )
