"""Lowers a kernel. The passes and every front end go through this driver."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..analysis.code import KernelCode
from ..analysis.cost_hints import CostHints
from ..analysis.persistent_kernel import PersistentKernel, analyze
from ..analysis.undescribed_ops import check_ops_are_described
from ..analysis.verification import judge_ordinary
from ..contract.convention import LaunchConvention
from ..contract.grid import Size
from ..contract.launch import LaunchSteps, Memory
from ..contract.strategies import PLAIN_GRID
from ..dialect import kernel as kernel_ops
from ..dialect.kernel import LAUNCH, PLAIN_REASON, WHOLE_REASON
from ..dialect.loop import LOOP, option_attributes
from ..dialect.verifier import verify_ops
from ..errors import OpError
from ..hardware.limits import Dim3
from ..ir.bindings import UPSTREAM, Operation, bindings_of
from ..ir.builder import Builder
from ..ir.symbols import Callees
from ..ir.traversal import attribute, descendants
from ..transforms.derive_split import derive_split, reason_of
from ..transforms.make_persistent import make_persistent
from ..transforms.structure import structure
from .choice import ChosenStrategy, choose, stays_plain
from .frontend import Form, Frontend
from .launch_func import rewrite_launch
from .lower_helpers import lower_helpers
from .lower_kernel import lower_kernel
from .machines.base import Machine
from .planning.aliasing import CostSources, cost_sources
from .planning.choice import check_none_left, choose_plan
from .planning.costs import CostModel
from .respelling import respell
from .skeleton import StandIn

_BLOCK_SIZE, _CLUSTER_SIZE = "gpu.known_block_size", "known_cluster_size"


@dataclass(frozen=True)
class Lowered:
    """What a front end gets back: how to launch the kernel."""

    convention: LaunchConvention
    cluster: Dim3
    """The shape to launch. Where a preferred shape cannot be used, it is the other."""
    plain_reason: str | None = None
    """The line and the cause, where the kernel is a plain grid because a loop would be unsafe."""
    whole_reason: str | None = None
    """The line and the cause, where tiles stay whole under `split=True`."""

    @property
    def strategy(self) -> str:
        return self.convention.strategy

    def steps(self, grid: Sequence[Size], workers: Size, force_cuts: bool = False) -> LaunchSteps:
        """How to launch a logical grid, on a GPU that holds `workers` at once."""
        return self.convention.steps((*grid, 1, 1)[:3], self.cluster, workers, int(force_cuts))

    def rewrite(self, launch: Operation, workers: int, memory: Memory | None = None) -> None:
        """Make a `gpu.launch_func` follow the steps. Without `memory`, it uses `gpu.alloc`."""
        rewrite_launch(launch.operation, self.convention, self.cluster, workers, memory)


def lower(kernel: Operation, frontend: Frontend, form: Form) -> Lowered:
    """Give a kernel its loop, and lower every `clc.*` op in it. Raises `CompileError`."""
    kernel = kernel.operation
    with frontend.wording():
        if not kernel_ops.is_kernel(kernel):
            raise OpError(kernel, "is no kernel", "pass a function that `kernels_in` finds")
        if not kernel.context.allow_unregistered_dialects:  # In a pass, MLIR aborts on any write.
            kernel.context.allow_unregistered_dialects = True
        verify_ops(kernel)
        return prepare(kernel, frontend, form).lower()


def prepare(
    kernel: Operation, frontend: Frontend, form: Form, callees: Callees | None = None
) -> "Draft":
    """The first half of `lower`, for a front end that picks a form from what the analysis finds."""
    with frontend.wording():
        callees, warp_size = callees or Callees(kernel.parent), form.target.warp_size
        stated = _state_shapes(kernel, form)
        if form.wrap:
            if form.options.split:
                structure(kernel)
            make_persistent(kernel, callees, form.options)
        builder = Builder.before(kernel)
        loops = [op for op in descendants(kernel) if op.name == LOOP.name]
        for loop in loops:
            for name, value in option_attributes(builder, form.options).items():
                loop.attributes[name] = value
        if not loops and PLAIN_REASON in kernel.attributes:
            verdict = judge_ordinary(KernelCode(kernel, callees))
            stays_plain(verdict, form.strategy, form.options.max_workers)
        if WHOLE_REASON not in kernel.attributes:
            _split(kernel, frontend, warp_size)
        analysis = analyze(kernel, callees, warp_size, frontend.roles(kernel))
        return Draft(kernel, frontend, form, analysis, stated)


def _split(kernel: Operation, frontend: Frontend, warp_size: int) -> None:
    builder = Builder.before(kernel)
    try:
        refusal = derive_split(kernel, warp_size, frontend.language(builder))
    except ModuleNotFoundError as error:
        cause = f"has a split whose proof needs the package '{error.name}'"
        raise OpError(kernel, cause, "install that") from None
    if refusal:
        frontend.stays_whole(frontend.reworded(refusal))
        kernel.attributes[WHOLE_REASON] = builder.string(reason_of(refusal))


def _state_shapes(kernel: Operation, form: Form) -> tuple[str, ...]:
    """Put the form's shapes on the kernel for the analyses. Returns the attributes that it
    added."""
    own_cluster = kernel_ops.cluster_size(kernel) if kernel_ops.states_cluster(kernel) else None
    added = []
    for name, what, given, own in (
        (_BLOCK_SIZE, "block", form.block, kernel_ops.block_size(kernel)),
        (_CLUSTER_SIZE, "cluster", form.cluster, own_cluster),
    ):
        if given and own and given != own:
            cause = f"states the {what} shape {own}, but its form has {given}"
            raise OpError(kernel, cause, "make them agree")
        if given and not own:
            _set_shape(kernel, name, given)
            added.append(name)
    return tuple(added)


def _check_package_takes(kernel: Operation) -> None:
    """Verify the result in a vendored MLIR, which may have changed an op that we emit."""
    if (bindings := bindings_of(kernel)) == UPSTREAM:
        return
    try:
        kernel.verify()
    except bindings.ir.MLIRError as error:
        found = next((it.message for it in error.error_diagnostics), error.message)
        cause = f"is not valid in the MLIR package '{bindings.package}' once it is lowered: {found}"
        raise OpError(kernel, cause, "check that it was before, and upgrade clc-passes") from None


def _set_shape(kernel: Operation, name: str, shape: Dim3) -> None:
    ir = Builder.before(kernel).ir
    kernel.attributes[name] = ir.DenseI32ArrayAttr.get(shape, kernel.context)


@dataclass(frozen=True)
class Draft:
    """A kernel whose loop and split are in place and checked, but not yet lowered."""

    op: Operation
    frontend: Frontend
    form: Form
    _analysis: PersistentKernel | None
    _stated: tuple[str, ...]

    @property
    def kernel(self) -> PersistentKernel:
        """The analysis of a kernel that has a loop."""
        assert self._analysis is not None
        return self._analysis

    def with_options(self, **options: Any) -> "Draft":
        return replace(self, _analysis=self.kernel.with_options(**options))

    def choice(self, strategy: str | None = None) -> ChosenStrategy:
        """The strategy and the options that `lower` would take."""
        return choose(strategy or self.form.strategy, self.kernel, self.form.target)

    def costs_follow_tile(self) -> bool:
        return self._costs.follow_tile

    def cost_sources(self) -> CostSources:
        return cost_sources(self._costs)

    @functools.cached_property
    def _costs(self) -> CostModel:
        return CostModel(self.kernel, self.frontend.language(Builder.before(self.op)))

    def lower(
        self, strategy: str | None = None, costs: CostHints | None = None,
        stand_in: StandIn | None = None,
    ) -> Lowered:  # fmt: skip
        """Lower every `clc` op in the kernel.

        If given, `stand_in` emits a body in place of the kernel's own, and `costs` describe the
        real body.
        """
        op = self.op
        with self.frontend.wording():
            lowered = self.lower_loops(strategy, costs, stand_in)
            lower_helpers(op, self.form.target, self.frontend.lacks)
        for name in (*self._stated, LAUNCH, PLAIN_REASON, WHOLE_REASON):
            if name in op.attributes:
                del op.attributes[name]
        return lowered

    def lower_loops(
        self, strategy: str | None = None, costs: CostHints | None = None,
        stand_in: StandIn | None = None,
    ) -> Lowered:  # fmt: skip
        """Lower the loops but not the helper ops, and record the result in attributes."""
        op, form, strategy = self.op, self.form, strategy or self.form.strategy
        convention = kernel_ops.convention_of(op)
        if self._analysis is not None:
            chosen, options, _ = self.choice(strategy)
            if chosen != PLAIN_GRID or options.swizzle or self.kernel.wants_plan:
                check_ops_are_described(self.kernel.code)
            machine = self._machine(strategy)
            language = self.frontend.language(machine.builder)
            convention = lower_kernel(
                self.kernel, machine, strategy, costs, form.may_start_early, language, stand_in
            )
            respell(op, self.frontend.lacks, form.target)
            _check_package_takes(op)
        check_none_left(op)
        reasons = (getattr(attribute(op, it), "value", None) for it in (PLAIN_REASON, WHOLE_REASON))
        return Lowered(convention, kernel_ops.cluster_size(op), *reasons)

    def _machine(self, strategy: str) -> Machine:
        """Only Blackwell mixes two cluster shapes, and only with no counter and no plan."""
        target, preferred = self.form.target, self.form.preferred_cluster
        machine = self.frontend.machine(self.op, target)
        if preferred is None or preferred == machine.cluster or not target.has_clc:
            return machine
        plan = choose_plan(self.kernel, machine, self.frontend.language(machine.builder))
        if plan or self.choice(strategy).strategy.takes_grid:
            return machine
        _set_shape(self.op, _CLUSTER_SIZE, preferred)
        machine = self.frontend.machine(self.op, target)
        machine.cluster_may_shrink = True
        return machine
