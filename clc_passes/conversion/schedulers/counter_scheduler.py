"""What the `atomic` schedulers share: one thread draws from the counter, and tells the others."""

from ...hardware.limits import RESPONSE_BYTES
from ...ir.builder import Expr
from ..machines import nvvm
from ..machines.base import Scope
from .base import Scheduler, State
from .slots import Ring


class CounterScheduler(Scheduler):
    """Claims go through a ring where there are clusters or roles. Otherwise they go through the
    first `RESPONSE_BYTES` of the state, and a block barrier."""

    def configure(self) -> None:
        machine = self.machine
        self.ring = None
        if Ring.is_needed(machine, self.kernel):
            self.ring = Ring(machine, self.kernel, async_writes=machine.cluster_blocks > 1)
            self.start_barrier = self.ring.scope
        self.state_bytes = self.ring.byte_count if self.ring else RESPONSE_BYTES
        self.barrier_before_decode = self.ring is None

    def init(self) -> None:
        self.in_issuer(lambda: self.counter.init(self.space.unlimited().size()))
        if self.ring:
            self.ring.init()

    def drain(self, state: State) -> None:
        def sign_off() -> None:
            self.counter.sign_off()
            if self.ring and self.ring.has_remote_readers:
                self.ring.drain(state["claim_number"])

        self.in_issuer(sign_off)

    def send(self, claim_number: Expr, message: Expr) -> None:
        """In the issuer: put an i128 in the ring's slot, which it has acquired."""
        ring = self.ring
        assert ring is not None
        if ring.scope == Scope.CLUSTER:
            everyone = range(self.machine.cluster_blocks)
            ring.expect(claim_number, everyone)
            ring.send(claim_number, message, everyone)
        else:
            ring.store(claim_number, message)
            nvvm.arrive(ring.full(claim_number), Scope.BLOCK)
