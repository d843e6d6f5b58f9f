"""Lowers the loops of one kernel, once the driver has checked it."""

import dataclasses

from ..analysis.cost_hints import CostHints, find_cost_hints
from ..analysis.effects import Effect
from ..analysis.grid_ids import grid_id
from ..analysis.persistent_kernel import PersistentKernel
from ..analysis.shared_memory import SharedMemoryUse
from ..contract.convention import COUNTER, GRID, TILES, LaunchConvention
from ..contract.strategies import AUTO
from ..dialect.kernel import PLAIN_REASON, record_convention, record_plain_reason
from ..dialect.loop import options_of
from ..ir.builder import Expr
from .choice import choose
from .dependent_launch import needs_grid_wait
from .logical_ids import replace_grid_id
from .machines import nvvm
from .machines.base import STATE_ALIGNMENT, Machine, Scope
from .orders import choose_order
from .planning.choice import choose_plan, drop_stated_costs, with_own_copy
from .planning.language import Language
from .planning.memory import PlanMemory
from .planning.units import PlannedOrder, Units
from .recompute import keep_in_tile
from .renewal import MbarrierRenewal
from .schedulers import scheduler_class
from .schedulers.base import Scheduler, SchedulerSetting
from .schedulers.batching import choose_batch_policy
from .schedulers.tile_space import TileSpace, clamped_count
from .skeleton import LoopSkeleton, StandIn
from .stack import settle_allocas


def lower_kernel(
    kernel: PersistentKernel,
    machine: Machine,
    requested_strategy: str = AUTO,
    costs: CostHints | None = None,
    may_start_early: bool = False,
    language: Language | None = None,
    stand_in: StandIn | None = None,
) -> LaunchConvention:
    """Lower the kernel's loops, and return how to launch it.

    If given, `stand_in` emits a body in place of the kernel's own, and `costs` describe the real
    body. `may_start_early` says that a launch may overlap the stream's previous kernel.
    """
    costs = costs or find_cost_hints(kernel.dependence, kernel.tile)
    strategy, options, reason = choose(requested_strategy, kernel, machine.target)
    kernel, builder = dataclasses.replace(kernel, options=options), machine.builder
    language = language or Language(builder)
    chosen = choose_plan(kernel, machine, language)
    chosen = chosen and with_own_copy(chosen)
    plan = chosen.plan if chosen else None
    convention = LaunchConvention.of(
        strategy.name, options.max_workers, options.dependent_launch, plan
    )
    repeats = scheduler_class(strategy, options).repeats
    renewal = MbarrierRenewal(kernel, machine) if repeats and kernel.verdict.renewed else None
    tile_barrier = _tile_barrier(kernel, machine, is_required=renewal is not None)
    needs_proxy_fence = bool(tile_barrier and kernel.code.having(Effect.BULK_IN, kernel.tile))
    waits_for_grid = needs_grid_wait(kernel, convention, may_start_early)

    first_op = machine.entry.operations[0]
    added = machine.add_parameters(convention.parameters)
    grid = [added[it] for it in GRID] if convention.takes_grid else None
    tiles = TileSpace(
        machine, [added[it] for it in TILES] if plan else grid, _tile_count(kernel, machine)
    )
    space = TileSpace(machine, grid, None) if plan else tiles
    if plan:  # Batches would undo its order.
        options = options._replace(max_batch=1)
    batch_policy = choose_batch_policy(options, machine.target, costs)
    setting = SchedulerSetting(machine, kernel, space, added.get(COUNTER), batch_policy, costs)
    schedulers = [scheduler_class(strategy, options)(setting, role) for role in kernel.roles]

    issuer = next(it for it in schedulers if it.role.is_issuer)
    order, state_bytes, units = choose_order(options, tiles), issuer.state_bytes, None
    if chosen:
        memory = PlanMemory(machine, chosen.plan, added)
        offset = state_bytes + -state_bytes % STATE_ALIGNMENT
        units = Units(kernel, chosen, machine, memory, order, issuer.repeats, offset)
        state_bytes = units.state_end

    with builder.at(first_op):
        builder.location = kernel.issuer.loop.location
        if waits_for_grid:
            machine.effect("grid_wait", lambda: nvvm.grid_dependency(builder, "wait"))
        if state_bytes:
            machine.reserve_state(state_bytes)
        _start_worker(issuer, tile_barrier)
    if renewal:
        renewal.note_set_ups()
    settle_allocas(kernel, machine)

    def epilogue() -> None:
        if options.dependent_launch:
            machine.effect("signal", lambda: nvvm.grid_dependency(builder, "launch_dependents"))

    drop_stated_costs(kernel)
    if convention.takes_grid or plan:
        _use_logical_grid(kernel, machine, tiles)
    if kernel.tile_count is not None:
        kernel.tile_count.erase()
    # A warp role's author has shared out the registers by hand.
    if schedulers[0].repeats and machine.can_recompute and not kernel.has_warp_roles:
        keep_in_tile(kernel.issuer.loop, kernel.op)
    for scheduler, pieces in zip(schedulers, kernel.pieces, strict=True):
        own_order = PlannedOrder(units, scheduler.role, pieces) if units else order
        LoopSkeleton(
            scheduler, own_order, tile_barrier, needs_proxy_fence, stand_in, renewal
        ).lower(epilogue)
    if chosen:
        language.discard([chosen.costs.kernel.op])
    record_convention(kernel.op, convention)
    if reason:
        record_plain_reason(kernel.op, reason)
    elif PLAIN_REASON in kernel.op.attributes:
        del kernel.op.attributes[PLAIN_REASON]
    return convention


def _start_worker(scheduler: Scheduler, tile_barrier: Scope) -> None:
    machine = scheduler.machine
    machine.effect("init", scheduler.init)
    if scheduler.start_barrier == Scope.BLOCK:
        machine.barrier(Scope.BLOCK)
    elif Scope.CLUSTER in (scheduler.start_barrier, tile_barrier):
        machine.wait_for_cluster_start()


def _use_logical_grid(kernel: PersistentKernel, machine: Machine, space: TileSpace) -> None:
    """Make reads of the grid's size outside the loops give the logical grid, not the workers'."""
    for op in kernel.outside:
        if (found := grid_id(op)) and not found.names_tile:
            replace_grid_id(op, found, machine, space)
    for stale in ("known_grid_size", "gpu.known_grid_size"):
        if stale in kernel.op.attributes:
            del kernel.op.attributes[stale]


def _tile_barrier(kernel: PersistentKernel, machine: Machine, is_required: bool) -> Scope:
    """The narrowest barrier that separates one tile's shared-memory accesses from the next's."""
    loop = kernel.issuer.loop
    if kernel.has_warp_roles or (options_of(loop).overlap_tiles and not is_required):
        return Scope.NONE
    use = SharedMemoryUse(kernel.code)
    if not use.writers(kernel.tile):
        return Scope.NONE
    return Scope.CLUSTER if machine.cluster_blocks > 1 and use.reaches_other_blocks else Scope.BLOCK


def _tile_count(kernel: PersistentKernel, machine: Machine) -> Expr | None:
    if kernel.tile_count is None:
        return None
    with machine.builder.at(kernel.tile_count):
        return clamped_count(machine.builder.wrap(kernel.tile_count.operands)[0])
