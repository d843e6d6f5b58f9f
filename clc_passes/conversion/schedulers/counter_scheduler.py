"""What the `atomic` schedulers share: one thread draws from the counter, and tells the others."""

from ...ir.builder import Expr
from ..machines import nvvm
from ..machines.base import Scope
from .base import Scheduler, State
from .counter import worker_index
from .slots import Ring

_CLAIM_BYTES = 8


class CounterScheduler(Scheduler):
    """A claim is `count` values of the counter, from `first` on.

    It reaches the other threads through a ring where there are clusters or roles. Otherwise it
    goes through two plain slots in turn, so that one block barrier for each claim is enough.
    """

    def configure(self) -> None:
        machine = self.machine
        self.ring = None
        if Ring.is_needed(machine, self.kernel):
            self.ring = Ring(machine, self.kernel, async_writes=machine.cluster_blocks > 1)
            self.start_barrier = self.ring.scope
        self.state_bytes = self.ring.byte_count if self.ring else 2 * _CLAIM_BYTES
        self.barrier_before_decode = self.ring is None

    def init(self) -> None:
        self.in_issuer(self.counter.init)
        if self.ring:
            self.ring.init()

    def first(self) -> tuple[Expr | None, State]:
        first = worker_index(self.machine)
        state = {
            "first": first,
            "count": self.builder.const(1),
            "claim_number": self.builder.const(0),
        }
        return first < self.space.size(), state

    def decode(self, state: State) -> tuple[Expr, State]:
        claim_number = state["claim_number"]
        if self.ring:
            claim = self.ring.load(claim_number).to("i64")
        else:
            claim = self.builder.expr("llvm.load", [self._slot(claim_number)], "i64", alignment="8")
        first, count = claim.to("i32"), (claim >> 32).to("i32")
        success = self.first_tile(first) < self.space.size()
        if self.ring:
            with self.builder.when(success):
                self.ring.release(claim_number)
        return success, {"first": first, "count": count, "claim_number": claim_number + 1}

    def drain(self, state: State) -> None:
        def sign_off() -> None:
            self.counter.sign_off()
            if self.ring and self.ring.has_remote_readers:
                self.ring.drain(state["claim_number"])

        self.in_issuer(sign_off)

    def first_tile(self, drawn: Expr) -> Expr:
        """Where a claim starts. Once that is past the last tile, so it is for all later claims."""
        return drawn

    def claim(self, claim_number: Expr, count: Expr) -> None:
        """In the issuer: draw, and publish."""
        if self.ring:
            self.ring.acquire(claim_number)
        self.publish(claim_number, self.counter.draw(count), count)

    def publish(self, claim_number: Expr, first: Expr, count: Expr) -> None:
        claim, ring = first.to("i64") | count.to("i64") << 32, self.ring
        if ring is None:
            self.builder.op("llvm.store", [claim, self._slot(claim_number)], alignment="8")
        elif ring.scope == Scope.CLUSTER:
            everyone = range(self.machine.cluster_blocks)
            ring.expect(claim_number, everyone)
            ring.send(claim_number, claim.to("i128"), everyone)
        else:
            ring.store(claim_number, claim.to("i128"))
            nvvm.arrive(ring.full(claim_number), Scope.BLOCK)

    def await_claim(self, claim_number: Expr) -> None:
        """Wait until the claim is published. Without a ring, a block barrier does that."""
        if self.ring:
            self.ring.wait(claim_number)

    def _slot(self, claim_number: Expr) -> Expr:
        return self.builder.offset(self.machine.state_address(), (claim_number & 1) * _CLAIM_BYTES)
