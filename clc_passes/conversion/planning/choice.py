"""Chooses a kernel's plan, and removes or refuses the plan's ops that are not lowered."""

import dataclasses
from dataclasses import dataclass

from ...analysis.code import KernelCode
from ...analysis.dependence import Dependence
from ...analysis.effects import OP_TABLE, Effect, effects_of
from ...analysis.persistent_kernel import PersistentKernel
from ...contract.options import GRID_ORDER, LONGEST_FIRST
from ...contract.plan import Plan
from ...dialect import plan_ops
from ...dialect.kernel import PLAIN_REASON, is_kernel
from ...dialect.plan_ops import TILE_COST
from ...errors import OpError
from ...ir.bindings import Operation
from ...ir.builder import Builder
from ...ir.traversal import ancestors, descendants, own_name
from ..machines.base import Machine
from .costs import CostModel
from .cuts import TimeModel
from .join import Slot, threads_of
from .language import Language


@dataclass(frozen=True)
class ChosenPlan:
    plan: Plan
    costs: CostModel
    timing: TimeModel


def choose_plan(
    kernel: PersistentKernel, machine: Machine, language: Language
) -> ChosenPlan | None:
    order, splits = kernel.options.order, [it.split for it in kernel.pieces if it.split]
    if not kernel.wants_plan:
        return None
    if wait := kernel.verdict.wait:
        if splits:
            raise wait._replace(fix="join the pieces in place of that wait").error()
        return None  # Its tiles must start in the grid's order.
    if splits and order == GRID_ORDER:
        raise OpError(splits[0], f"needs the order '{LONGEST_FIRST}'", "leave `order` out")
    costs, slot_bytes = CostModel(kernel, language), 0
    for role, pieces in zip(kernel.roles, kernel.pieces, strict=True):
        if pieces.join and role.warps and machine.target.vendor != "nvidia":
            raise OpError(
                pieces.join, "is in a warp role, which has no barrier on AMD", "use one loop"
            )
        if pieces.join and role.warps and machine.cluster_blocks > 1 and language.shares_slots:
            raise OpError(
                pieces.join,
                "is in a partition, which cannot wait for the other blocks of its program",
                "use num_ctas=1, or add each piece's results with atomics in place of the join",
            )
        if pieces.join:
            slot_bytes = Slot(pieces.join, role, machine, language).byte_count
    is_invariant = kernel.options.batch_invariant and bool(splits)
    if is_invariant and not slot_bytes and any(map(_accumulates, kernel.tile)):
        splits = []  # The order in which pieces add to memory would change the bits.
    # The blocks of a cluster might not agree on whether their tile is skipped.
    are_alike = bool(splits) and machine.cluster_blocks == 1 and costs.have_one_range
    sorts = (costs.follow_tile and not are_alike) or kernel.tile_count is not None or is_invariant
    if not (sorts or splits):
        return None
    step = costs.step(threads_of(kernel.roles[0], machine))
    timing = TimeModel(step, slot_bytes // machine.cluster_blocks, is_invariant)
    plan = Plan(sorts, bool(splits), slot_bytes, is_invariant, step.bytes_in_flight * bool(splits))
    return ChosenPlan(plan, costs, timing)


def _accumulates(op: Operation) -> bool:
    access = OP_TABLE.accesses.get(own_name(op))
    return Effect.OBSERVES in effects_of(op) or bool(access and access.kinds)


def with_own_copy(chosen: ChosenPlan) -> ChosenPlan:
    """Take the cost's slices from a copy of the kernel, since the lowering changes the kernel.

    The caller discards the copy.
    """
    kernel, language = chosen.costs.kernel, chosen.costs.language
    twin = Builder.before(kernel.op).copy(kernel.op, [])
    copies = dict(zip(descendants(kernel.op), descendants(twin), strict=True))
    copy = dataclasses.replace(
        kernel,
        op=twin,
        roles=tuple(dataclasses.replace(it, loop=copies[it.loop]) for it in kernel.roles),
        tile_count=copies.get(kernel.tile_count),
        tile=[copies.get(it, it) for it in kernel.tile],
        dependence=Dependence(KernelCode(twin, kernel.code.callees)),
    )
    return dataclasses.replace(chosen, costs=CostModel(copy, language, kernel.op))


def drop_stated_costs(kernel: PersistentKernel) -> None:
    for op in descendants(kernel.op):
        if op.name == TILE_COST.name:
            op.erase()


def check_none_left(root: Operation) -> None:
    """Refuse the plan's ops that no loop has lowered."""
    names = {it.name for it in plan_ops.OPS}
    for op in (it for it in descendants(root) if it.name in names):
        kernel = next(filter(is_kernel, ancestors(op)))
        if PLAIN_REASON in kernel.attributes:
            reason = kernel.attributes[PLAIN_REASON].value
            raise OpError(op, f"needs a loop, but the kernel stays a plain grid: {reason}")
        raise OpError(op, "is in no 'clc.persistent_loop'", "put the tile's code in one")
