"""The loop that all schedulers share. Each fills in its own steps."""

from collections.abc import Callable
from typing import TypeAlias

from ..analysis.grid_ids import grid_id
from ..dialect.loop import YIELD
from ..ir.bindings import unwrapped
from ..ir.builder import Expr, Exprs
from ..ir.traversal import descendants, ops_of, replace_op, terminator
from .logical_ids import replace_grid_id
from .machines import nvvm
from .machines.base import Scope
from .orders import TileOrder
from .renewal import MbarrierRenewal
from .schedulers.base import MoreFollow, Scheduler, State

StandIn: TypeAlias = Callable[[Exprs, Exprs], None]
"""Emits something in place of the loop's body, from the tile and the logical grid."""


class LoopSkeleton:
    """Replaces one `clc.persistent_loop` by:

    has_tile = first(); begin()
    if has_tile:
        do: before_tiles(); run_tiles(); after_tiles()
        while decode()
    drain()
    """

    def __init__(
        self, scheduler: Scheduler, order: TileOrder, tile_barrier: Scope, needs_proxy_fence: bool,
        stand_in: StandIn | None = None, renewal: MbarrierRenewal | None = None,
    ) -> None:  # fmt: skip
        self._scheduler, self._stand_in, self._renewal = scheduler, stand_in, renewal
        self._machine = scheduler.machine
        self._builder = scheduler.builder
        self._role = scheduler.role
        self._order = order
        self._tile_barrier = tile_barrier
        self._needs_proxy_fence = needs_proxy_fence

    def lower(self, epilogue: Callable[[], None]) -> None:
        """Replace the loop. `epilogue` emits what the role's threads do after their last tile."""
        builder, loop = self._builder, self._role.loop
        builder.location = loop.location
        initial = builder.wrap(loop.operands)

        def run() -> Exprs:
            results = self._all_tiles(initial)
            epilogue()
            return results

        with builder.at(loop):
            results = self._only_if(self._is_in_role(), run, initial)
        replace_op(loop, [result.value for result in results])

    def _only_if(
        self, condition: Expr | None, build: Callable[[], Exprs], otherwise: Exprs
    ) -> Exprs:
        return (
            build() if condition is None else self._builder.update_if(condition, build, otherwise)
        )

    def _is_in_role(self) -> Expr | None:
        warps, machine = self._role.warps, self._machine
        if warps is None or not self._role.needs_guard:
            return None
        (thread,) = machine.step("thread_index", lambda: [machine.thread_index()])
        return thread // machine.target.warp_size - warps.start < len(warps)

    def _step(
        self, build: Callable[[], tuple[Expr | None, State]], name: str
    ) -> tuple[Expr | None, State]:
        """Emit a step that gives a state, and perhaps a flag."""
        names: list[str] = []

        def flattened() -> Exprs:
            flag, state = build()
            names.extend(state)
            return [*state.values(), *([] if flag is None else [flag])]

        values = self._machine.step(name, flattened)
        flag = values[-1] if len(values) > len(names) else None
        return flag, dict(zip(names, values, strict=False))

    def _all_tiles(self, initial: Exprs) -> Exprs:
        scheduler = self._scheduler
        has_tile, first = self._step(scheduler.first, "first")
        self._machine.effect("begin", scheduler.begin)
        if scheduler.barrier_after_begin:
            self._machine.barrier(Scope.BLOCK)
        if not scheduler.repeats:
            return scheduler.run_tiles(first, initial, self._run_tile)

        def split(values: Exprs) -> tuple[State, Exprs]:
            return dict(zip(first, values, strict=False)), values[len(first) :]

        def claim(values: Exprs) -> tuple[Expr, Exprs]:
            again, state, carried = self._one_claim(*split(values))
            return again, [*(state[name] for name in first), *carried]

        start = [*first.values(), *initial]
        last, results = split(
            self._only_if(has_tile, lambda: self._builder.repeat(start, claim), start)
        )
        self._machine.effect("drain", lambda: scheduler.drain(last))
        return results

    def _one_claim(self, state: State, carried: Exprs) -> tuple[Expr, State, Exprs]:
        scheduler = self._scheduler
        state |= self._step(lambda: (None, scheduler.before_tiles(state)), "before_tiles")[1]
        carried = scheduler.run_tiles(state, carried, self._run_tile)
        if scheduler.barrier_before_claim:
            self._machine.barrier(Scope.BLOCK)
        state |= self._step(lambda: (None, scheduler.after_tiles(state)), "after_tiles")[1]
        if scheduler.barrier_before_decode:
            self._machine.barrier(Scope.BLOCK)
        again, changes = self._step(lambda: scheduler.decode(state), "decode")
        if scheduler.barrier_after_decode:
            self._machine.barrier(Scope.BLOCK)
        assert again is not None
        return again, state | changes, carried

    def _run_tile(self, granted: Exprs, carried: Exprs, more_in_batch: MoreFollow | None) -> Exprs:
        scheduler, space = self._scheduler, self._scheduler.space
        origin = space.whole_origin(granted)
        exists, tile = self._order.locate(origin)

        def run() -> Exprs:
            results = self._move_body(space.own_block(tile(), granted), carried)
            self._end_tile(more_in_batch)
            return results

        if scheduler.skips_tiles and space.count is not None:
            exists = origin[0] < space.count
        return self._only_if(exists, run, carried)

    def _end_tile(self, more_in_batch: MoreFollow | None) -> None:
        scheduler = self._scheduler
        if self._renewal:
            self._renewal.invalidate(self._tile_barrier)
        if self._needs_proxy_fence:
            # The next tile's bulk copies must not overtake this one's loads and stores.
            self._machine.effect("fence", lambda: nvvm.fence_async_proxy(self._builder))
        if not (scheduler.barrier_before_decode or scheduler.barrier_after_decode):
            self._machine.barrier(self._tile_barrier)
        elif more_in_batch is not None and self._tile_barrier:
            with self._builder.when(more_in_batch()):
                self._machine.barrier(self._tile_barrier)

    def _move_body(self, tile: Exprs, carried: Exprs) -> Exprs:
        """Move the loop's body here, to run on `tile`."""
        builder, loop = self._builder, self._role.loop
        if self._stand_in:
            self._stand_in(tile, [self._order.space.grid_dim(axis) for axis in range(3)])
            return carried
        for op in descendants(loop):
            if found := grid_id(op):
                replace_grid_id(op, found, self._machine, self._order.space, tile)
        entry, *others = loop.regions[0].blocks
        for argument, value in zip(unwrapped(entry.arguments), [*tile, *carried], strict=True):
            if any(True for _ in argument.uses):
                same_type = value if value.type == argument.type else value.to(argument.type)
                argument.replace_all_uses_with(same_type.value)
        if not others and terminator(entry).name == YIELD.name:
            *ops, end = ops_of(entry)
            builder.move_here(ops)
            return builder.wrap(end.operands)

        region = builder.op("scf.execute_region", [], [it.type for it in carried], regions=1)
        with builder.at(builder.block(region)):
            builder.move_here(ops_of(entry))
        for block in others:
            block.append_to(region.regions[0])
        ends = [it for it in map(terminator, region.regions[0].blocks) if it.name == YIELD.name]
        # Upstream's bufferization refuses a region that yields in several places.
        exit_ = builder.block(region, [it.type for it in carried]) if len(ends) > 1 else None
        for end in ends:
            with builder.at(end):
                if exit_ is None:
                    builder.op("scf.yield", unwrapped(end.operands))
                else:
                    builder.op("cf.br", unwrapped(end.operands), successors=[exit_])
            end.erase()
        if exit_ is not None:
            with builder.at(exit_):
                builder.op("scf.yield", unwrapped(exit_.arguments))
        return builder.wrap(region.results)
