"""A counter in global memory, claimed in batches that are sized by measured time."""

from ...builder import Expr, Exprs
from .. import batching, nvvm
from ..counter import worker_count, worker_index
from ..machine import Scope
from ..mailbox import Ring
from .base import RunTile, Scheduler, State
from .row import along_row

_CLAIM_BYTES = 8


class AtomicScheduler(Scheduler):
    """A claim is `count` tiles from index `first`.

    It reaches the other threads through a ring where there are clusters or roles. Otherwise it
    goes through two plain slots in turn, so that one block barrier for each claim is enough.
    """

    def configure(self) -> None:
        machine = self.machine
        self._ring = None
        if Ring.is_needed(machine, self.kernel):
            self._ring = Ring(machine, self.kernel, async_writes=machine.cluster_blocks > 1)
            self.start_barrier = self._ring.scope
        self.state_bytes = self._ring.byte_count if self._ring else 2 * _CLAIM_BYTES
        self.barrier_before_decode = self._ring is None
        self._claims_early = self.kernel.schedule.claim == "early"
        # A dedicated scheduler warp runs no tiles, so it has nothing to time.
        self._batches = not (self.kernel.has_warp_roles and self.kernel.issuer.has_empty_body)

    def init(self) -> None:
        if self._ring:
            self._ring.init()

    def first(self) -> tuple[Expr | None, State]:
        first, one = worker_index(self.machine), self.builder.const(1)
        state = {"first": first, "count": one, "turn": self.builder.const(0)}
        if self._claims_early and self.role.is_issuer:
            state["wanted"] = one
        return first < self.space.size(), state

    def before_tiles(self, state: State) -> State:
        if not self.role.is_issuer:
            return {}
        changes = {"started": self.machine.clock()} if self._batches else {}
        if self._claims_early and self._ring:
            self.in_issuer(lambda: self._claim(state["turn"], state["wanted"]))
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

            return more_rows, [next_index, *along_row(self, first_x, end_x, 1, carried, tile)]

        return builder.repeat([first, *carried], row)[1:]

    def after_tiles(self, state: State) -> State:
        turn, changes = state["turn"], {}
        if not self._claims_early:
            self.in_issuer(lambda: self._claim(turn, self._next_size(state)))
        elif self.role.is_issuer:

            def finish_claim() -> list[Expr]:
                if not self._ring:
                    self._publish(turn, state["drawn"], state["wanted"])
                return [self._next_size(state)]

            (changes["wanted"],) = self.builder.update_if(
                self.is_issuer(), finish_claim, [state["wanted"]]
            )
        if self._ring:
            self._ring.wait(turn)
        return changes

    def decode(self, state: State) -> tuple[Expr, State]:
        turn = state["turn"]
        if self._ring:
            claim = self._ring.load(turn).to("i64")
        else:
            claim = self.builder.expr("llvm.load", [self._slot(turn)], "i64", alignment="8")
        first, count = claim.to("i32"), (claim >> 32).to("i32")
        success = self.first_tile(first) < self.space.size()
        if self._ring:
            with self.builder.when(success):
                self._ring.release(turn)
        return success, {"first": first, "count": count, "turn": turn + 1}

    def first_tile(self, claim: Expr) -> Expr:
        """Where a claim starts. Once that is past the last tile, so it is for all later claims."""
        return claim

    def drain(self, state: State) -> None:
        def sign_off() -> None:
            self.counter.sign_off()
            if self._ring and self._ring.has_remote_readers:
                self._ring.drain(state["turn"])

        self.in_issuer(sign_off)

    def _next_size(self, state: State) -> Expr:
        if not self._batches:
            return self.builder.const(1)
        machine, count = self.machine, state["count"]
        elapsed = machine.clock() - state["started"]
        remaining, workers = self.space.size() - state["first"], worker_count(machine)
        limit = self.kernel.schedule.max_batch or machine.max_batch
        size = batching.next_batch(count, elapsed, machine.batch_ticks, remaining, workers, limit)
        if not machine.claim_ticks:
            return size
        return size.max(batching.least_batch(count, elapsed, workers * machine.claim_ticks, limit))

    def _claim(self, turn: Expr, count: Expr) -> None:
        if self._ring:
            self._ring.acquire(turn)
        self._publish(turn, self.counter.draw(count), count)

    def _publish(self, turn: Expr, first: Expr, count: Expr) -> None:
        claim, ring = first.to("i64") | count.to("i64") << 32, self._ring
        if ring is None:
            self.builder.op("llvm.store", [claim, self._slot(turn)], alignment="8")
        elif ring.scope == Scope.CLUSTER:
            everyone = range(self.machine.cluster_blocks)
            ring.expect(turn, everyone)
            ring.send(turn, claim.to("i128"), everyone)
        else:
            ring.store(turn, claim.to("i128"))
            nvvm.arrive(ring.full(turn), Scope.BLOCK)

    def _slot(self, turn: Expr) -> Expr:
        return self.builder.offset(self.machine.state_address(), (turn & 1) * _CLAIM_BYTES)
