"""A kernel's plan, as the loop's skeleton sees it: which tile and piece each unit is."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...analysis.persistent_kernel import PersistentKernel
from ...analysis.pieces import Pieces
from ...analysis.roles import Role
from ...contract.convention import SHARES, TABLE, WORKSPACE, AddedParameter
from ...contract.options import GRID_ORDER, LONGEST_FIRST
from ...contract.plan import ROW_BYTES, Plan
from ...dialect import plan_ops
from ...dialect.kernel import PLAIN_REASON, is_kernel
from ...dialect.plan_ops import PIECE_ID, TILE_COST
from ...errors import OpError
from ...ir.bindings import Operation
from ...ir.builder import Expr, Exprs
from ...ir.traversal import ancestors, descendants, replace_op
from ..machines.base import Machine
from ..orders import Located, TileOrder
from ..schedulers.tile_space import TileSpace
from . import cuts
from .costs import Costs, Evaluation
from .join import Join, Piece, Slot
from .language import Language, pointer
from .last_wave import LastWave
from .split import lower_split


def wants_plan(kernel: PersistentKernel) -> bool:
    return kernel.options.order == LONGEST_FIRST or any(it.split for it in kernel.pieces)


def choose_plan(
    kernel: PersistentKernel, machine: Machine, language: Language
) -> tuple[Plan, Costs] | None:
    order, splits = kernel.options.order, [it.split for it in kernel.pieces if it.split]
    if not wants_plan(kernel):
        return None
    if wait := kernel.verdict.wait:
        if splits:
            raise wait._replace(fix="join the pieces in place of that wait").error()
        return None  # Its tiles must start in the grid's order.
    if splits and order == GRID_ORDER:
        raise OpError(splits[0], f"needs the order '{LONGEST_FIRST}'; leave `order` out")
    costs, slot_bytes = Costs(kernel, language), 0
    for role, pieces in zip(kernel.roles, kernel.pieces, strict=True):
        if pieces.join and role.warps and machine.target.vendor != "nvidia":
            raise OpError(
                pieces.join, "is in a warp role, which has no barrier on AMD; use one loop"
            )
        if pieces.join and role.warps and machine.cluster_blocks > 1 and language.shares_slots:
            raise OpError(
                pieces.join,
                "is in a partition, which cannot wait for the other blocks of its program; "
                "use num_ctas=1, or add each piece's results with atomics in place of the join",
            )
        if pieces.join:
            slot_bytes = Slot(pieces.join, role, machine, language).byte_count
    has_planner = costs.follow_tile or kernel.tile_count is not None
    return (Plan(has_planner, bool(splits), slot_bytes), costs) if has_planner or splits else None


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
        raise OpError(op, "is in no 'clc.persistent_loop'; put the tile's code in one")


@dataclass(frozen=True)
class Planned:
    """What the roles of a kernel with a plan share."""

    plan: Plan
    machine: Machine
    language: Language
    added: Mapping[AddedParameter, Expr]
    steps: Expr | None
    """Of each tile's range, where all tiles are alike."""


def steps_of_any_tile(costs: Costs, machine: Machine, space: TileSpace) -> Expr:
    first = [machine.builder.const(0)] * 3
    evaluation = Evaluation(costs.steps, first, space.grid_dim)
    return machine.step("steps", lambda: [evaluation.cost()])[0]


class PlannedOrder(TileOrder):
    """For one role. The scheduler's tiles are the plan's units."""

    def __init__(self, within: TileOrder, planned: Planned, role: Role, pieces: Pieces) -> None:
        """`within` is the order of the logical grid, which tiles of like cost keep."""
        super().__init__(within.space)
        self._within, self._planned, self._role, self._pieces = within, planned, role, pieces
        self._plan, self._added = planned.plan, planned.added
        self._machine, self._builder = planned.machine, planned.machine.builder

    def locate(self, origin: Exprs) -> Located:
        machine, space, language = self._machine, self.space, self._planned.language
        unit = origin[0] // machine.cluster[0]
        find = self._from_table if self._plan.has_planner else self._from_last_wave
        found = machine.step("unit", lambda: find(unit, cuts.Shares.of(self._added[SHARES])))
        if self._plan.has_planner:
            tile, packed = found
            piece, cut = Piece(packed & 0xFFFF, packed >> 16, unit), None
        else:
            tile, index, count, slot, cut = found
            piece = Piece(index, count, slot)
        for op in descendants(self._role.loop):
            if op.name == PIECE_ID.name:
                replace_op(op, [(piece.count > 1).select(piece.slot, -1).value])
        if split := self._pieces.split:
            lower_split(split, self._pieces.advances, piece, cut, language)
        if join := self._pieces.join:
            Join(join, self._role, machine, language, self._added[WORKSPACE]).lower(piece)
        return Located(
            piece.count.ne(0), lambda: self._within.tile_at(space.origin(space.position(tile)))
        )

    def _from_table(self, unit: Expr, shares: cuts.Shares) -> Exprs:
        """A row's two words. With no shares there is no table, and nothing is cut."""

        def read() -> Exprs:
            address = pointer(self._added[TABLE] + unit.to("i64") * ROW_BYTES)
            row = self._builder.expr("llvm.load", [address], "i64", alignment=str(ROW_BYTES))
            return [row.to("i32"), (row >> 32).to("i32")]

        whole = [unit, (unit < self.space.size()).to("i32") << 16]
        return self._builder.update_if(shares.count.ne(0), read, whole)

    def _from_last_wave(self, unit: Expr, shares: cuts.Shares) -> Exprs:
        steps = self._planned.steps
        assert steps is not None
        tiles, has_clusters = self.space.size(), self._machine.cluster_blocks > 1
        return LastWave(tiles, shares, steps, self._plan.slot_bytes, has_clusters).unit(unit)
