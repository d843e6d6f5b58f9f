"""A counter in global memory, claimed in batches that are sized by measured time."""

from ...ir.builder import Expr, Exprs
from .base import RunTile, State
from .counter import worker_count
from .counter_scheduler import CounterScheduler
from .row import loop_over_row
from .runs import HalvingScheduler


class AtomicScheduler(CounterScheduler):
    """The counter's values are the tiles' indices."""

    def configure(self) -> None:
        super().configure()
        self._claims_early = self.kernel.options.claim == "early"
        # A dedicated scheduler warp runs no tiles, so it has nothing to time.
        self._batches = not (self.kernel.has_warp_roles and self.kernel.issuer.has_empty_body)

    def first(self) -> tuple[Expr | None, State]:
        has_tile, state = super().first()
        if self._claims_early and self.role.is_issuer:
            state["wanted"] = state["count"]
        return has_tile, state

    def before_tiles(self, state: State) -> State:
        if not self.role.is_issuer:
            return {}
        changes = {"started": self.machine.clock()} if self._batches else {}
        if self._claims_early and self.ring:
            self.in_issuer(lambda: self.claim(state["claim_number"], state["wanted"]))
        elif self._claims_early:
            # Storing it now would stall the warp until the atomic returns.
            (changes["drawn"],) = self.builder.update_if(
                self.is_issuer(), lambda: [self.counter.draw(state["wanted"])], [state["first"]]
            )
        return changes

    def run_tiles(self, state: State, carried: Exprs, run_tile: RunTile) -> Exprs:
        """A row at a time, so that the innermost loop only counts x."""
        builder, space, first = self.builder, self.space, state["first"]
        if not self._batches:
            return run_tile(space.origin(space.position(first)), carried, None)
        end = (first + state["count"]).min(space.size())

        def row(values: Exprs) -> tuple[Expr, Exprs]:
            index, *carried = values
            first_x, y, z = space.position(index)
            length = (end - index).min(space.extent(0) - first_x)
            end_x, next_index = first_x + length, index + length
            more_rows = next_index < end

            def tile(x: Expr, carried: Exprs, more: Expr) -> Exprs:
                return run_tile(space.origin([x, y, z]), carried, more | more_rows)

            return more_rows, [next_index, *loop_over_row(self, first_x, end_x, 1, carried, tile)]

        return builder.repeat([first, *carried], row)[1:]

    def after_tiles(self, state: State) -> State:
        claim_number, changes = state["claim_number"], {}
        if not self._claims_early:
            self.in_issuer(lambda: self.claim(claim_number, self._next_size(state)))
        elif self.role.is_issuer:

            def finish_claim() -> list[Expr]:
                if not self.ring:
                    self.publish(claim_number, state["drawn"], state["wanted"])
                return [self._next_size(state)]

            (changes["wanted"],) = self.builder.update_if(
                self.is_issuer(), finish_claim, [state["wanted"]]
            )
        self.await_claim(claim_number)
        return changes

    def _next_size(self, state: State) -> Expr:
        if not self._batches:
            return self.builder.const(1)
        machine, count = self.machine, state["count"]
        elapsed = machine.clock() - state["started"]
        remaining, workers = self.space.size() - state["first"], worker_count(machine)
        wanted = self.setting.batch_policy.next_batch(count, elapsed, remaining, workers)
        return self.counter.limit(wanted)


SCHEDULER = AtomicScheduler
EVEN_SCHEDULER = HalvingScheduler
