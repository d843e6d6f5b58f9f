"""Runs the passes on a module that CuTe DSL has traced, with CuTe DSL's own MLIR package."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..analysis.effects import MEANINGS
from ..analysis.persistent_kernel import analyze
from ..contract.convention import COUNTER, AddedParameter
from ..contract.strategies import AUTO
from ..conversion.choice import choose
from ..conversion.lower_helpers import LOWERINGS, LowerHelpers
from ..conversion.lower_kernel import lower_kernel
from ..conversion.machines import nvvm
from ..conversion.planning.choice import check_none_left, choose_plan
from ..conversion.planning.language import Language
from ..dialect.kernel import LAUNCH, is_kernel
from ..dialect.loop import TILE_COUNT
from ..dialect.plan_ops import SPLIT_RANGE
from ..dialect.verifier import verify_ops
from ..errors import CompileError, OpError
from ..hardware.targets import Target, find_target
from ..ir.bindings import Operation, bindings_of
from ..ir.builder import Builder, Expr
from ..ir.symbols import Callees, symbol_name
from ..ir.traversal import children, descendants
from ..transforms.derive_split import derive_split
from . import idioms
from .errors import located, warn_of_whole_tiles
from .host import counters
from .host.launch import HostLaunch, launches_by_kernel
from .legalize import legalize
from .marker import MARKER, replace_marker
from .op_rows import CUTE_ROWS

MEANINGS.add(CUTE_ROWS)

PENDING = "clc_pending"
"""Marks a module that has clc ops in it."""

_CLUSTER_SIZE = "known_cluster_size"


def lower_module(module: Operation, chip: str) -> None:
    del module.attributes[PENDING]
    launches = None
    for device_module in (op for op in children(module) if op.name == "gpu.module"):
        for kernel in list(filter(is_kernel, children(device_module))):
            ours = [op for op in descendants(kernel) if op.name.startswith("clc.")]
            if not ours:
                continue
            location = ours[0].location
            try:
                with _discarding_stray_ops(module):
                    launches = launches or launches_by_kernel(module)
                    _lower(kernel, ours, launches.get(symbol_name(kernel), []), find_target(chip))
            except CompileError as error:
                raise located(error, location) from None


@contextmanager
def _discarding_stray_ops(module: Operation) -> Iterator[None]:
    """CuTe DSL wraps each tensor that is read from an op, and emits ops of its own to do so."""
    ir = bindings_of(module).ir
    with module.context, ir.Location.unknown():
        scratch = ir.Module.create()
        try:
            with ir.InsertionPoint(scratch.body):
                yield
        finally:
            for op in reversed(list(scratch.body.operations)):
                op.erase()


def _lower(
    kernel: Operation, ours: list[Operation], launches: list[HostLaunch], target: Target
) -> None:
    names = {op.name for op in ours}
    if SPLIT_RANGE.name in names or any("split" in op.attributes for op in ours):
        idioms.bypass_unchanged(kernel)
    for marker in [op for op in ours if op.name == MARKER]:
        replace_marker(marker)
    if names & {MARKER, TILE_COUNT.name}:
        _lower_loops(kernel, launches, target)
    check_none_left(kernel)
    if names & LOWERINGS.keys():
        LowerHelpers(target=target.name).apply(kernel)
    legalize(kernel)


def _lower_loops(kernel: Operation, launches: list[HostLaunch], target: Target) -> None:
    shapes = {(launch.cluster(), launch.preferred_cluster()) for launch in launches}
    if len(shapes) != 1:
        raise OpError(
            kernel, "needs one cluster shape; launch it from the @cute.jit function being compiled"
        )
    ((cluster, preferred),) = shapes
    location = next(op.location for op in descendants(kernel) if op.name.startswith("clc."))
    builder = Builder.at_start(kernel.regions[0].blocks[0], kernel.location)
    kernel.attributes[_CLUSTER_SIZE] = builder.ir.DenseI32ArrayAttr.get(cluster)
    idioms.normalize(kernel, cluster)
    verify_ops(kernel)
    if refusal := derive_split(kernel, target.warp_size, _CuteLanguage(builder)):
        warn_of_whole_tiles(refusal, location)
    found = analyze(kernel, Callees(kernel.parent), target.warp_size)
    assert found is not None

    machine = _CuteMachine(kernel, target)
    language = _CuteLanguage(machine.builder)
    planned = choose_plan(found, machine, language)
    if preferred != cluster:
        if planned or not target.has_clc or choose(AUTO, found, target).strategy.takes_grid:
            _keep_to_fallback(kernel, launches)
        else:
            kernel.attributes[_CLUSTER_SIZE] = builder.ir.DenseI32ArrayAttr.get(preferred)
            machine = _CuteMachine(kernel, target)
            machine.cluster_may_shrink, language = True, _CuteLanguage(machine.builder)
    may_start_early = any(launch.may_start_early() for launch in launches)
    convention = lower_kernel(found, machine, may_start_early=may_start_early, language=language)
    for launch in launches:
        launch.follow(convention, target)

    del kernel.attributes[_CLUSTER_SIZE], kernel.attributes[LAUNCH]
    if convention.parameters:
        _forget_grid(kernel)


def _keep_to_fallback(kernel: Operation, launches: list[HostLaunch]) -> None:
    """A counter or a plan has units of one size, and only Blackwell mixes two cluster shapes."""
    if "preferred_cluster_shape" in kernel.attributes:
        del kernel.attributes["preferred_cluster_shape"]
    for launch in launches:
        launch.drop_preferred_cluster()


def _forget_grid(kernel: Operation) -> None:
    """CuTe DSL notes a constant grid on the kernel, and that is no longer the one launched."""
    if "cutlass_launch_facts" in kernel.attributes:
        facts = kernel.attributes["cutlass_launch_facts"]
        entries = [facts[index] for index in range(len(facts))]
        kept = {it.name: it.attr for it in entries if it.name != "exact_grid_dim"}
        kernel.attributes["cutlass_launch_facts"] = type(facts).get(kept)


class _CuteLanguage(Language):
    def discard(self, ops: Sequence[Operation]) -> None:
        """Stray ops may use their results, so they join those, and are erased after them."""
        builder = self.builder
        strays = builder.ir.InsertionPoint.current.block
        Builder.at_start(strays, builder.location).move_here(ops)


class _CuteMachine(nvvm.NvidiaMachine):
    def add_parameters(self, added: Sequence[AddedParameter]) -> dict[AddedParameter, Expr]:
        """The host passes a handle in place of the counter's address."""
        handle = COUNTER._replace(type="i64")
        values = super().add_parameters([handle if it == COUNTER else it for it in added])
        if handle in values:
            values[COUNTER] = counters.counter_address(values.pop(handle), self.kernel)
        return values
