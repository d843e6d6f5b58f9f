"""Cluster Launch Control: a worker cancels clusters that have not started, and runs their tiles."""

from contextlib import nullcontext

from ...ir.builder import Expr
from ..machines import nvvm
from .base import Scheduler, State, origin_state
from .slots import Mailbox, Ring


class ClcScheduler(Scheduler):
    """The issuer reads each response before it asks again.

    So one request is in flight at most, none follows a failure, and none is left at the exit.
    """

    skips_tiles = True

    def configure(self) -> None:
        machine = self.machine
        if Ring.is_needed(machine, self.kernel):
            self.mailbox: Mailbox = Ring(machine, self.kernel, async_writes=True)
        else:
            self.mailbox = Mailbox(machine)
        self.state_bytes = self.mailbox.byte_count
        self.start_barrier = self.mailbox.scope
        self.barrier_after_decode = self.mailbox.needs_block_barrier
        self._claims_early = self.kernel.schedule.claim != "late"
        hearers = machine.cluster_blocks if self.can_multicast() else 1
        self._hearers = range(hearers)
        self._forward_to = range(hearers, machine.cluster_blocks)

    def can_multicast(self) -> bool:
        return self.machine.target.has_clc_multicast

    def issue(self, turn: Expr, hearers: range) -> None:
        nvvm.try_cancel(self.mailbox.slot(turn), self.mailbox.full(turn), len(hearers) > 1)

    def is_success(self, response: Expr) -> Expr:
        return nvvm.is_canceled(response)

    def coordinate(self, response: Expr, axis: int) -> Expr:
        return nvvm.first_cta_id(response, axis)

    def init(self) -> None:
        self.mailbox.init()

    def first(self) -> tuple[Expr | None, State]:
        return None, {**origin_state(self.space.launched_origin()), "turn": self.builder.const(0)}

    def before_tiles(self, state: State) -> State:
        if self._claims_early:
            self._request(state["turn"])
        return {}

    def after_tiles(self, state: State) -> State:
        if not self._claims_early:
            self._request(state["turn"])
        self.mailbox.wait(state["turn"])
        return {}

    def decode(self, state: State) -> tuple[Expr, State]:
        turn = state["turn"]
        response = self.mailbox.load(turn)
        if self._forward_to:
            self.in_issuer(lambda: self._forward(turn, response))

        def on_success() -> list[Expr]:
            self.mailbox.release(turn)
            return [self.coordinate(response, axis) for axis in range(3)]

        success = self.is_success(response)
        origin = self.builder.update_if(success, on_success, [state[axis] for axis in "xyz"])
        return success, {**origin_state(origin), "turn": turn + 1}

    def drain(self, state: State) -> None:
        if self.mailbox.has_remote_readers:
            self.in_issuer(lambda: self.mailbox.drain(state["turn"]))

    def _request(self, turn: Expr) -> None:
        if not self.role.is_issuer:
            return
        # A ring's wait spins, and one lane spinning alone costs more code than its whole warp.
        builder, spins = self.builder, isinstance(self.mailbox, Ring)
        with builder.when(self.is_issuing_warp() if spins else self.is_issuer()):
            self.mailbox.acquire(turn)
            with builder.when(self.leads_role()) if spins else nullcontext():
                self.mailbox.expect(turn, self._hearers)
                self.issue(turn, self._hearers)

    def _forward(self, turn: Expr, response: Expr) -> None:
        self.mailbox.expect(turn, self._forward_to)
        self.mailbox.send(turn, response, self._forward_to)
