"""Runs the passes on a module that CuTe DSL has traced, with CuTe DSL's own MLIR package."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..dialect.kernel import is_kernel
from ..dialect.loop import TILE_COUNT
from ..dialect.plan_ops import SPLIT_RANGE
from ..errors import CompileError, OpError
from ..frontend import Form, lower
from ..hardware.targets import Target, find_target
from ..ir.bindings import Operation, bindings_of
from ..ir.symbols import symbol_name
from ..ir.traversal import children, descendants
from . import idioms
from .errors import located
from .frontend import CuteFrontend
from .host.launch import HostLaunch, launches_by_kernel
from .marker import MARKER, replace_marker

PENDING = "clc_pending"
"""The attribute of a module whose clc ops are still to be lowered."""


def lower_module(module: Operation, chip: str) -> None:
    del module.attributes[PENDING]
    launches = None
    for device_module in (op for op in children(module) if op.name == "gpu.module"):
        for kernel in list(filter(is_kernel, children(device_module))):
            clc_ops = [op for op in descendants(kernel) if op.name.startswith("clc.")]
            if not clc_ops:
                continue
            location = clc_ops[0].location
            try:
                with _discarding_stray_ops(module):
                    launches = launches or launches_by_kernel(module)
                    _lower_kernel(
                        kernel, clc_ops, launches.get(symbol_name(kernel), []), find_target(chip)
                    )
            except CompileError as error:
                raise located(error, location) from None


@contextmanager
def _discarding_stray_ops(module: Operation) -> Iterator[None]:
    """Send the ops that CuTe DSL emits on its own to a scratch module, and then erase them.

    It emits such stray ops whenever Python reads a tensor value from an op.
    """
    ir = bindings_of(module).ir
    with module.context, ir.Location.unknown():
        scratch = ir.Module.create()
        try:
            with ir.InsertionPoint(scratch.body):
                yield
        finally:
            for op in reversed(list(scratch.body.operations)):
                op.erase()


def _lower_kernel(
    kernel: Operation, clc_ops: list[Operation], launches: list[HostLaunch], target: Target
) -> None:
    names = {op.name for op in clc_ops}
    if SPLIT_RANGE.name in names or any("split" in op.attributes for op in clc_ops):
        idioms.bypass_unchanged(kernel)
    for marker in [op for op in clc_ops if op.name == MARKER]:
        replace_marker(marker)
    if names & {MARKER, TILE_COUNT.name}:
        _lower_loops(kernel, launches, target)
    else:  # The kernel has only helper ops.
        lower(kernel, CuteFrontend(), Form(target, wrap=False))


def _lower_loops(kernel: Operation, launches: list[HostLaunch], target: Target) -> None:
    shapes = {(launch.cluster(), launch.preferred_cluster()) for launch in launches}
    if len(shapes) != 1:
        raise OpError(
            kernel,
            "needs one cluster shape",
            "launch it from the @cute.jit function being compiled",
        )
    ((cluster, preferred),) = shapes
    idioms.normalize(kernel, cluster)
    early = any(launch.may_start_early() for launch in launches)
    form = Form(
        target, cluster=cluster, preferred_cluster=preferred, may_start_early=early, wrap=False
    )
    location = next(op.location for op in descendants(kernel) if op.name.startswith("clc."))
    lowered = lower(kernel, CuteFrontend(location), form)
    if lowered.cluster != preferred:
        _use_only_fallback_cluster(kernel, launches)
    for launch in launches:
        launch.follow(lowered.convention, target)
    if lowered.convention.parameters:
        _remove_constant_grid(kernel)


def _use_only_fallback_cluster(kernel: Operation, launches: list[HostLaunch]) -> None:
    if "preferred_cluster_shape" in kernel.attributes:
        del kernel.attributes["preferred_cluster_shape"]
    for launch in launches:
        launch.drop_preferred_cluster()


def _remove_constant_grid(kernel: Operation) -> None:
    """CuTe DSL notes a constant grid on the kernel, and that is no longer the one launched."""
    if "cutlass_launch_facts" in kernel.attributes:
        facts = kernel.attributes["cutlass_launch_facts"]
        entries = [facts[index] for index in range(len(facts))]
        kept = {it.name: it.attr for it in entries if it.name != "exact_grid_dim"}
        kernel.attributes["cutlass_launch_facts"] = type(facts).get(kept)
