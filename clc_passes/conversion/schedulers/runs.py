"""The software schedulers under `even_tiles`, where a claim is a run of tiles in one `scf.for`.

Think of the tiles' indices as a table with a column for each worker. A run is part of a column, so
the tiles that run at one time are neighbours, as they are in a plain grid.
"""

from collections.abc import Callable

from ...ir.builder import Expr, Exprs
from .base import RunTile, Scheduler, State
from .counter import worker_count, worker_index
from .counter_scheduler import CounterScheduler

_LONGEST_SHIFT = 31


class WholeColumnScheduler(Scheduler):
    """`static`: worker w runs all of column w."""

    repeats = False

    def first(self) -> tuple[Expr | None, State]:
        return None, {"index": worker_index(self.machine)}

    def run_tiles(self, state: State, carried: Exprs, run_tile: RunTile) -> Exprs:
        return _loop_over_column(self, state["index"], self.space.size(), carried, run_tile)


class HalvingScheduler(CounterScheduler):
    """`atomic`: the counter gives tickets, in rounds that have one for each column.

    A worker starts on its tile of the first row, so one that starts late holds up only that tile.
    Each later round covers half of the rows that are left.
    """

    def first(self) -> tuple[Expr | None, State]:
        ticket = worker_index(self.machine)
        return ticket < self.space.size(), {"ticket": ticket, "claim_number": self.builder.const(0)}

    def run_tiles(self, state: State, carried: Exprs, run_tile: RunTile) -> Exprs:
        first, end = self._run(state["ticket"])
        # An early claim waits for the run's last tile. Any sooner, it would balance badly.
        is_early = self.role.is_issuer and self.kernel.options.claim != "late"
        before_last = (lambda: self._draw_ticket(state)) if is_early else None
        return _loop_over_column(
            self, first, end.min(self.space.size()), carried, run_tile, before_last
        )

    def after_tiles(self, state: State) -> State:
        if self.kernel.options.claim == "late":
            self._draw_ticket(state)
        if self.ring:
            self.ring.wait(state["claim_number"])
        return {}

    def decode(self, state: State) -> tuple[Expr, State]:
        claim_number = state["claim_number"]
        if self.ring:
            ticket = self.ring.load(claim_number).to("i32")
        else:
            ticket = self.builder.expr("llvm.load", [self._slot(claim_number)], "i32")
        # Once a run starts past the last tile, so do those of all later tickets.
        success = self._run(ticket)[0] < self.space.size()
        if self.ring:
            with self.builder.when(success):
                self.ring.release(claim_number)
        return success, {"ticket": ticket, "claim_number": claim_number + 1}

    def _draw_ticket(self, state: State) -> None:
        claim_number = state["claim_number"]

        def draw() -> None:
            if self.ring:
                self.ring.acquire(claim_number)
            ticket = self.counter.draw(self.builder.const(1)) + worker_count(self.machine)
            if self.ring:
                self.send(claim_number, ticket.to("i128"))
            else:
                self.builder.op("llvm.store", [ticket, self._slot(claim_number)])

        self.in_issuer(draw)

    def _slot(self, claim_number: Expr) -> Expr:
        """Two slots are used in turn, so that one barrier for each claim is enough."""
        return self.builder.offset(self.machine.state_address(), (claim_number & 1) * 4)

    def _run(self, ticket: Expr) -> tuple[Expr, Expr]:
        """The index of a ticket's first tile, and of the row after its last."""
        workers = self.stride()
        last_row, round_ = (self.space.size() - 1) // workers, ticket // workers

        def row_after(round_: Expr) -> Expr:
            return last_row + 1 - (last_row >> round_.min(_LONGEST_SHIFT))

        first_row = round_.ne(0).select(row_after(round_ - 1), 0)
        return first_row * workers + ticket % workers, row_after(round_) * workers


def _loop_over_column(
    scheduler: Scheduler,
    first: Expr,
    end: Expr,
    carried: Exprs,
    run_tile: RunTile,
    before_last: Callable[[], None] | None = None,
) -> Exprs:
    """Emit a loop over one column from `first` to `end`. `before_last` precedes its last tile."""
    builder, machine, space = scheduler.builder, scheduler.machine, scheduler.space
    stride = scheduler.stride()
    # It counts rows, since the bound is signed and an index past the last tile may not fit.
    count = (end + stride - 1 - first) // stride
    bounds = builder.const(0), count, builder.const(1)
    types = [it.type for it in carried]
    loop = builder.op(
        "scf.for", [*bounds, *carried], types, regions=1, extra=machine.run_attributes
    )
    with builder.at(body := builder.block(loop, ["i32", *types])):
        row, *values = builder.wrap(body.arguments)
        if before_last is not None:
            # The condition stays outside the step: a pipeliner can predicate an `if`, not a call.
            with builder.when((row + 1).eq(count)):
                machine.effect("before_last", before_last)
        origin = space.origin(space.position(first + row * stride))
        builder.op("scf.yield", run_tile(origin, values, lambda: row + 1 < count))
    return builder.wrap(loop.results)
