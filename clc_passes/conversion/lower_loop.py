"""The pass that lowers `clc.persistent_loop`."""

from dataclasses import dataclass

from ..analysis.grid_ids import grid_id
from ..analysis.persistent_kernel import PersistentKernel
from ..analysis.shared_memory import SharedMemoryUse
from ..analysis.verification import persistent_kernels
from ..contract.convention import LaunchConvention
from ..dialect.attached_target import attached_target
from ..dialect.kernel import cluster_size, record_convention
from ..dialect.loop import LOOP
from ..dialect.verifier import verify_ops
from ..errors import CompileError, OpError
from ..hardware.limits import MAX_TILES
from ..hardware.targets import find_target
from ..ir.bindings import Operation
from ..ir.builder import Expr
from ..ir.pass_base import Pass, option
from ..ir.symbols import symbol_name
from ..ir.traversal import ancestors, children, descendants
from .choice import check_strategy_name, choose_strategy
from .launch_func import rewrite_launch
from .logical_ids import replace_grid_id
from .machines import make_machine, nvvm
from .machines.base import Machine, Scope
from .schedulers import EVEN_SCHEDULERS, SCHEDULERS
from .schedulers.tile_space import TileSpace
from .skeleton import LoopSkeleton
from .stack import settle_allocas


@dataclass(frozen=True)
class LowerPersistentLoop(Pass):
    """Lower clc.persistent_loop to a hardware or software tile scheduler.

    Software strategies add parameters to the kernel, and each `gpu.launch_func` of it is rewritten
    to match. The convention is recorded on the kernel as `clc.launch`.
    """

    name = "clc-lower-persistent-loop"

    strategy: str = option("auto", "auto, clc, atomic, static, grid or clc-standin")
    target: str = option("", "the chip, in place of the one attached to the gpu.module")
    launch_workers: int = option(
        1024, "the workers that a gpu.launch_func starts, where the loop has no max_workers"
    )

    def __post_init__(self) -> None:
        check_strategy_name(self.strategy)
        if self.target:
            find_target(self.target)
        if not 1 <= self.launch_workers <= MAX_TILES:
            raise CompileError(
                f"launch-workers must be from 1 to {MAX_TILES}, found {self.launch_workers}"
            )

    def apply(self, root: Operation) -> None:
        verify_ops(root)
        chosen = find_target(self.target) if self.target else None
        launches = _launches(root)
        for kernel in persistent_kernels(root, chosen.warp_size if chosen else None):
            target = chosen or attached_target(kernel.op)
            convention = lower_kernel(kernel, make_machine(kernel.op, target), self.strategy)
            for launch in launches.get(_symbol_path(kernel.op), ()):
                rewrite_launch(launch, convention, cluster_size(kernel.op), self.launch_workers)


def lower_kernel(kernel: PersistentKernel, machine: Machine, strategy: str) -> LaunchConvention:
    """Lower all loops of one kernel. DSL adapters come in here, with a machine of their own."""
    strategy = choose_strategy(strategy, kernel, machine.target)
    schedule, builder = kernel.schedule, machine.builder
    convention = LaunchConvention(strategy, schedule.max_workers, schedule.dependent_launch)
    tile_barrier = _tile_barrier(kernel, machine)
    needs_grid_wait = _needs_grid_wait(kernel)

    added = convention.parameters
    parameters = machine.add_parameters(added) if added else []
    counter = parameters[3] if convention.takes_counter else None
    space = TileSpace(machine, parameters[:3] or None, _tile_count(kernel, machine))
    scheduler_class = (EVEN_SCHEDULERS if schedule.even_tiles else SCHEDULERS)[strategy]
    schedulers = [scheduler_class(machine, kernel, it, space, counter) for it in kernel.roles]

    with builder.at(machine.entry.operations[0]):
        builder.location = kernel.issuer.loop.location
        if schedulers[0].state_bytes:
            machine.reserve_state(schedulers[0].state_bytes)
        machine.effect("init", schedulers[0].init)
        if schedulers[0].start_barrier == Scope.BLOCK:
            machine.barrier(Scope.BLOCK)
        elif Scope.CLUSTER in (schedulers[0].start_barrier, tile_barrier):
            nvvm.wait_for_cluster_start(builder)
        if needs_grid_wait:
            machine.effect("grid_wait", lambda: nvvm.grid_dependency(builder, "wait"))
    settle_allocas(kernel, machine)

    def epilogue() -> None:
        if schedule.dependent_launch:
            machine.effect("signal", lambda: nvvm.grid_dependency(builder, "launch_dependents"))

    if convention.takes_grid:
        for op in kernel.outside:
            if (found := grid_id(op)) and not found.names_tile:
                replace_grid_id(op, found, machine, space)
        for stale in ("known_grid_size", "gpu.known_grid_size"):
            if stale in kernel.op.attributes:
                del kernel.op.attributes[stale]
    if kernel.tile_count is not None:
        kernel.tile_count.erase()
    for scheduler in schedulers:
        LoopSkeleton(scheduler, tile_barrier).lower(epilogue)
    record_convention(kernel.op, convention)
    return convention


def _tile_barrier(kernel: PersistentKernel, machine: Machine) -> Scope:
    """The least barrier that keeps one tile's shared-memory accesses from the next tile's."""
    loop = kernel.issuer.loop
    if kernel.has_warp_roles or "overlap_tiles" in loop.attributes:
        return Scope.NONE
    body = descendants(loop) + kernel.called
    use = SharedMemoryUse(kernel.outside + body)
    if not use.writers(body):
        return Scope.NONE
    return Scope.CLUSTER if machine.cluster_blocks > 1 and use.reaches_other_blocks else Scope.BLOCK


def _is_grid_wait(op: Operation) -> bool:
    return op.name == "nvvm.griddepcontrol" and "wait" in str(op.attributes["kind"])


def _needs_grid_wait(kernel: PersistentKernel) -> bool:
    """Whether the predecessor may still be using the counter or writing our inputs.

    An author's own wait will do, if all threads pass it before any loop.
    """
    for op in kernel.op.regions[0].blocks[0].operations:
        if _is_grid_wait(op.operation):
            return False
        if any(inner.name == LOOP.name for inner in (op.operation, *descendants(op))):
            break
    return kernel.schedule.dependent_launch or any(map(_is_grid_wait, descendants(kernel.op)))


def _tile_count(kernel: PersistentKernel, machine: Machine) -> Expr | None:
    """The operand of `clc.tile_count`, clamped into an i32."""
    if kernel.tile_count is None:
        return None
    builder = machine.builder
    with builder.at(kernel.tile_count):
        (count,) = builder.wrap(kernel.tile_count.operands)
        natural = builder.expr("arith.maxsi", [count, builder.const(0, count.type)], count.type)
        return natural.min(MAX_TILES).to("i32")


def _symbol_path(kernel: Operation) -> tuple[Operation, str, str] | None:
    module = kernel.parent
    if module.name != "gpu.module":
        return None
    return module.parent, symbol_name(module), symbol_name(kernel)


def _launches(root: Operation) -> dict[object, list[Operation]]:
    """The `gpu.launch_func` ops, by the kernel they start."""
    found: dict[object, list[Operation]] = {}
    host = root.parent if root.name == "gpu.module" and root.parent is not None else root
    pending = [host]
    while pending:
        module = pending.pop()
        for child in children(module):
            if child.name == "builtin.module":
                pending.append(child)
            elif child.name != "gpu.module":
                for op in descendants(child):
                    if op.name == "gpu.launch_func":
                        found.setdefault((module, *op.attributes["kernel"].value), []).append(op)
                    elif op.name == LOOP.name and _is_in_launch(op):
                        raise OpError(op, "is in 'gpu.launch'; run --gpu-kernel-outlining first")
    return found


def _is_in_launch(op: Operation) -> bool:
    return any(outer.name == "gpu.launch" for outer in ancestors(op))
