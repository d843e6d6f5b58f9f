"""Computes a tile's cost from a slice of its body: its loops' bounds and their guards."""

import functools
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...analysis.dependence import Walk
from ...analysis.effects import Effect
from ...analysis.grid_ids import grid_id
from ...analysis.persistent_kernel import PersistentKernel
from ...analysis.pieces import uncast
from ...analysis.slices import BLOCK_SIZE_READS, FIRST_THREAD_READS, Slices
from ...dialect.kernel import parameters
from ...dialect.loop import LOOP
from ...dialect.plan_ops import SPLIT_RANGE, TILE_COST
from ...errors import OpError
from ...ir.bindings import Block, Operation, Value, unwrapped
from ...ir.builder import Expr, Exprs
from ...ir.traversal import (
    ancestors,
    constant,
    defining_op,
    descendants,
    makers_first,
    ops_of,
    own_name,
)
from .cuts import Step
from .language import Language

_LARGEST_COST = 2**28
_DEEPEST_BRANCHING = 8
_USUAL_STEP_BYTES = 32768
"""This is assumed for a loop whose loads have no results to measure, such as bulk copies."""
_SIZE_READS = ("memref.dim", *BLOCK_SIZE_READS)
_REDUCTIONS = ("tt.reduce", "gpu.all_reduce", "gpu.subgroup_reduce")


def step_count(lo: Expr, hi: Expr, step: Expr) -> Expr:
    """The trip count of a loop with signed bounds."""
    builder = lo.builder
    runs = lo.is_below_signed(hi) & builder.const(0, step.type).is_below_signed(step)
    return runs.select((hi - lo - 1) // step.max(1) + 1, 0)


def capped_steps(lo: Expr, hi: Expr, step: Expr) -> Expr:
    """The trip count as an i64, capped at `_LARGEST_COST`."""
    return step_count(lo, hi, step).to("i64").min(_LARGEST_COST)


class CostModel:
    """Finds the ops of a kernel that count towards a tile's cost."""

    def __init__(
        self, kernel: PersistentKernel, language: Language, original: Operation | None = None,
        in_steps: bool = False,
    ) -> None:  # fmt: skip
        """If `kernel` is a copy, its slices are emitted into the `original`. With `in_steps`, the
        cost is the steps of the split range, whatever is stated."""
        self.arguments = dict(
            zip(parameters(kernel.op), parameters(original or kernel.op), strict=True)
        )
        self.kernel, self.language = kernel, language
        self.slices = slices = Slices(kernel.dependence, language.can_copy)
        splits = [op for op in kernel.tile if op.name == SPLIT_RANGE.name]
        stated = [op for op in kernel.tile if op.name == TILE_COST.name]
        for op in (*splits, *stated, *filter(None, [kernel.tile_count])):
            self._require(op)
        chosen = (splits if in_steps else stated or splits)[:1]
        is_stated = stated and splits and not in_steps
        self.steps = CostModel(kernel, language, original, True) if is_stated else self
        """This model counts the split range's steps, which limit a tile's number of pieces."""
        loops = [op for op in kernel.code.own if own_name(op) == "scf.for" and op in kernel.tile]
        self.counted = chosen or [it for it in loops if slices.allow(*self._needed(it))]
        self._around = {it for op in self.counted for it in ancestors(op)}
        roles = [it.loop for it in kernel.roles if it.loop in self._around]
        self.loop = max(roles, key=lambda it: len(descendants(it)), default=kernel.issuer.loop)
        """The loop of the role whose work represents the tile's cost."""

    def _needed(self, op: Operation) -> list[Value]:
        """A step that is the block's size needs no slice, since the plan runs in such a block."""
        read = defining_op(uncast(_bounds(op)[2])) if len(op.operands) > 2 else None
        is_block_size = read is not None and read.name.startswith(BLOCK_SIZE_READS)
        return _bounds(op)[:2] if is_block_size else _bounds(op)

    def _require(self, op: Operation) -> None:
        obstacles = map(self.slices.obstacle, self._needed(op))
        if obstacle := next(filter(None, obstacles), None) or self.slices.guard_obstacle(op.block):
            raise OpError(
                op,
                f"depends on '{own_name(obstacle)}', which a plan cannot work out beforehand",
                "use only the tile, the arguments, and scalar loads ahead of any write",
            )

    @functools.cached_property
    def _sources(self) -> Walk:
        """The ops and values that an `Evaluation` of the cost, or of the steps, may compute."""
        counted, dependence = [*self.counted, *self.steps.counted], self.kernel.dependence
        blocks = [op.block for op in counted]
        values = [it for op in counted for it in _bounds(op)]
        values += [it for block in blocks for it in self._guards(block)]
        return dependence.trace(Walk(), [it for it in values if self.slices.allow(it)])

    def _guards(self, block: Block) -> list[Value]:
        found: list[Value] = []
        pending, seen = [block], {block}
        while pending:
            for control in self.kernel.dependence.flow.controls(pending.pop()):
                if control.op.name != LOOP.name:
                    found += control.conditions
                    pending += {control.within} - seen
                    seen.add(control.within)
        return found

    @functools.cached_property
    def axes(self) -> set[int]:
        """The axes of the grid along which the cost may differ."""
        return self._axes_of(self._sources)

    def _axes_of(self, sources: Walk) -> set[int]:
        reads = filter(None, map(grid_id, sources.ops))
        return {it.axis for it in reads if it.names_tile} | {
            axis
            for role in self.kernel.roles
            for axis, index in enumerate(unwrapped(role.loop.regions[0].blocks[0].arguments)[:3])
            if index in sources.values
        }

    @property
    def follow_tile(self) -> bool:
        return bool(self.axes)

    @functools.cached_property
    def have_one_range(self) -> bool:
        """Whether the tiles differ only in whether they reach the split, as in a padded grid.

        The range is then computed outside its guards, so that must not be able to fault.
        """
        if [it.name for it in self.counted] != [SPLIT_RANGE.name]:
            return False
        bounds = self.kernel.dependence.trace(Walk(), _bounds(self.counted[0]))
        is_straight = all(
            defining_op(it) in bounds.ops or it in self.arguments for it in bounds.values
        )
        return is_straight and all(map(_cannot_fault, bounds.ops)) and not self._axes_of(bounds)

    @property
    def loads(self) -> list[Operation]:
        """The loads that the cost depends on."""
        return self.kernel.code.having(Effect.READS, list(self._sources.ops))

    def step(self, threads: int) -> Step:
        """Describe one iteration of the loop that loads the most from global memory."""
        code, memory = self.kernel.code, self.kernel.dependence.memory
        by_loop: Counter[Operation] = Counter()
        for op in code.having(Effect.READS, self.kernel.tile):
            loop = next((it for it in ancestors(op) if own_name(it) == "scf.for"), None)
            if loop is not None and memory.reads_global(op):
                by_loop[loop] += self.language.bytes_loaded(op, threads)
        if not by_loop.total():
            return Step(_USUAL_STEP_BYTES)
        ((loop, byte_count),) = by_loop.most_common(1)
        names = list(map(own_name, descendants(loop)))
        reductions = sum(it.endswith(_REDUCTIONS) for it in names)
        return Step(byte_count, reductions, any(it.startswith("tt.dot") for it in names))

    def holds_any(self, op: Operation) -> bool:
        return op in self._around


def _bounds(op: Operation) -> list[Value]:
    return unwrapped(op.operands)[:3]


def _cannot_fault(op: Operation) -> bool:
    name = own_name(op)
    if not name.startswith("arith."):
        return name.startswith(_SIZE_READS) or bool(grid_id(op))
    if "div" not in name and "rem" not in name:
        return True
    divisor = unwrapped(op.operands)[1]
    maker = defining_op(divisor)
    floors = unwrapped(maker.operands) if maker and own_name(maker) == "arith.maxui" else [divisor]
    return any((constant(it) or 0) > 0 for it in floors)


class Evaluation:
    """Emits slices for one tile, at the builder's place."""

    def __init__(self, costs: CostModel, tile: Exprs, grid_dim: Callable[[int], Expr]) -> None:
        self._costs, self._language, self._builder = costs, costs.language, costs.language.builder
        self._tile, self._grid_dim = tile, grid_dim
        self._values: ChainMap[Value, Expr] = ChainMap()

    def cost(self) -> Expr:
        """The tile's cost, as an i32. A tile that returns before its first loop costs 0."""
        return self._of_block(self._costs.loop.regions[0].blocks[0], ()).to("i32")

    def range_steps(self) -> Expr:
        """The steps of the split range as an i32, whether or not the tile reaches it."""
        return self._of_op(self._costs.counted[0]).to("i32")

    def value(self, wanted: Value) -> Expr:
        for value in makers_first(wanted, lambda it: it in self._values):
            op = defining_op(value)
            if op is not None:
                self._copy(op)
            elif value in self._costs.arguments:
                self._values[value] = self._language.slice_input(self._costs.arguments[value])
            else:
                axis = unwrapped(value.owner.arguments).index(value)
                self._values[value] = self._tile[axis].to(value.type)
        return self._values[wanted]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._values = self._values.new_child()
        yield
        self._values = self._values.parents

    def _copy(self, op: Operation) -> None:
        builder, results = self._builder, unwrapped(op.results)
        if found := grid_id(op):
            read = self._tile[found.axis] if found.names_tile else self._grid_dim(found.axis)
            copies: Operation | Exprs = [read.to(results[0].type)]
        elif op.name.startswith(FIRST_THREAD_READS):
            copies = [builder.const(0, results[0].type)]
        elif extent := self._costs.slices.block_extent(op):
            copies = [builder.const(extent, results[0].type)]
        else:
            copies = self._language.copy(op, list(map(self.value, unwrapped(op.operands))))
        for index, region in enumerate(op.regions):
            for block in region.blocks:
                types = [self._language.slice_type(it.type) for it in block.arguments]
                with builder.at(new := builder.block(copies, types, index)), self._scope():
                    arguments = zip(
                        unwrapped(block.arguments), builder.wrap(new.arguments), strict=True
                    )
                    self._values.update(arguments)
                    for inner in ops_of(block):
                        self._copy(inner)
        values = copies if isinstance(copies, list) else builder.wrap(copies.results)  # type: ignore[union-attr]
        self._values.update(zip(results, values, strict=True))

    def _of_block(self, block: Block, before: tuple[Block, ...]) -> Expr:
        """The block's cost, as an i64 of at most `_LARGEST_COST`."""
        total, (*ops, end) = self._builder.const(0, "i64"), ops_of(block)
        for op in ops:
            if op in self._costs.counted or self._costs.holds_any(op):
                total = (total + self._of_op(op)).min(_LARGEST_COST)
        path = (*before, block)
        arms = [it if it not in path else None for it in end.successors]
        if arms and len(path) < _DEEPEST_BRANCHING:
            total = (total + self._of_branch(end, arms, path)).min(_LARGEST_COST)
        return total

    def _of_op(self, op: Operation) -> Expr:
        name, builder = own_name(op), self._builder
        if op.name == TILE_COST.name:
            stated = self.value(_bounds(op)[0])
            is_positive = builder.const(0, stated.type).is_below_signed(stated)
            return is_positive.select(stated, 0).to("i64").min(_LARGEST_COST)
        blocks = [region.blocks[0] if len(region.blocks) else None for region in op.regions]
        if name == "scf.if":
            return self._of_branch(op, blocks, ())
        if op not in self._costs.counted:
            return builder.const(0, "i64")
        trips = capped_steps(*map(self.value, _bounds(op)))
        return trips if op.name == SPLIT_RANGE.name else trips * (self._of_block(blocks[0], ()) + 1)

    def _of_branch(self, op: Operation, arms: list[Block | None], path: tuple[Block, ...]) -> Expr:
        """If the condition is unknown, take the costlier branch."""
        builder, zero = self._builder, self._builder.const(0, "i64")
        conditions = unwrapped(op.operands)[:1]
        is_test = own_name(op).endswith((".if", ".cond_br"))
        condition = (
            self.value(conditions[0]) if is_test and self._costs.slices.allow(*conditions) else None
        )
        cost = zero
        for index, arm in enumerate(arms):
            if arm is not None:
                is_taken = builder.const(1, "i1") if condition is None else condition.eq(1 - index)
                with self._scope():
                    measure = functools.partial(self._of_arm, arm, path)
                    (own,) = builder.update_if(is_taken, measure, [zero])
                cost = cost.max(own)
        return cost

    def _of_arm(self, arm: Block, path: tuple[Block, ...]) -> Exprs:
        return [self._of_block(arm, path)]
