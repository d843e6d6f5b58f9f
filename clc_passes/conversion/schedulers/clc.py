"""Cluster Launch Control: a worker cancels clusters that have not started, and runs their tiles."""

from contextlib import AbstractContextManager, nullcontext

from ...dialect.kernel import states_cluster
from ...ir.builder import Expr
from ..machines import nvvm
from .base import Scheduler, State, origin_state
from .slots import Ring, SingleSlot


class ClcScheduler(Scheduler):
    """The issuer reads each response before it asks again.

    So one request is in flight at most, none follows a failure, and none is left at the exit.

    A request cancels a whole cluster. So if a kernel that states no cluster finds itself in one,
    each block makes no request, and runs its own tile alone.
    """

    skips_tiles = True

    def configure(self) -> None:
        machine = self.machine
        if Ring.is_needed(machine, self.kernel):
            self.slots: SingleSlot = Ring(machine, self.kernel, async_writes=True)
        else:
            self.slots = SingleSlot(machine)
        self.state_bytes = self.slots.byte_count
        self.start_barrier = self.slots.scope
        self.barrier_after_decode = self.slots.needs_block_barrier
        asks_hardware = self.setting.counter_address is None
        self._checks_cluster = asks_hardware and not states_cluster(self.kernel.op)
        self._claims_early = self.kernel.options.claim != "late"
        receivers = machine.cluster_blocks if self.can_multicast() else 1
        self._receivers = range(receivers)
        self._forward_to = range(receivers, machine.cluster_blocks)

    def can_multicast(self) -> bool:
        return self.machine.target.has_clc_multicast

    def issue(self, claim_number: Expr, receivers: range) -> None:
        nvvm.try_cancel(
            self.slots.slot(claim_number), self.slots.full(claim_number), len(receivers) > 1
        )

    def is_success(self, response: Expr) -> Expr:
        return nvvm.is_canceled(response)

    def coordinate(self, response: Expr, axis: int) -> Expr:
        return self.machine.as_block_id(nvvm.first_cta_id(response, axis), axis)

    def init(self) -> None:
        self.slots.init()

    def first(self) -> tuple[Expr | None, State]:
        return None, {
            **origin_state(self.space.launched_origin()),
            "claim_number": self.builder.const(0),
        }

    def before_tiles(self, state: State) -> State:
        if self._claims_early:
            self._request(state["claim_number"])
        return {}

    def after_tiles(self, state: State) -> State:
        if not self._claims_early:
            self._request(state["claim_number"])
        with self._if_shape_is_known():
            self.slots.wait(state["claim_number"])
        return {}

    def decode(self, state: State) -> tuple[Expr, State]:
        if not self._checks_cluster:
            return self._decode(state)

        def decoded() -> list[Expr]:
            success, changes = self._decode(state)
            return [success, *(changes[name] for name in state)]

        stop = [self.builder.const(0, "i1"), *state.values()]
        success, *values = self.builder.update_if(self._is_alone(), decoded, stop)
        return success, dict(zip(state, values, strict=True))

    def _is_alone(self) -> Expr:
        return nvvm.register(self.builder, "cluster.nctarank").eq(1)

    def _if_shape_is_known(self) -> AbstractContextManager[None]:
        return self.builder.when(self._is_alone()) if self._checks_cluster else nullcontext()

    def _decode(self, state: State) -> tuple[Expr, State]:
        claim_number = state["claim_number"]
        response = self.slots.load(claim_number)
        if self._forward_to:
            self.in_issuer(lambda: self._forward(claim_number, response))

        def on_success() -> list[Expr]:
            self.slots.release(claim_number)
            return [self.coordinate(response, axis) for axis in range(3)]

        success = self.is_success(response)
        origin = self.builder.update_if(success, on_success, [state[axis] for axis in "xyz"])
        return success, {**origin_state(origin), "claim_number": claim_number + 1}

    def drain(self, state: State) -> None:
        if self.slots.has_remote_readers:
            self.in_issuer(lambda: self.slots.drain(state["claim_number"]))

    def _request(self, claim_number: Expr) -> None:
        if not self.role.is_issuer:
            return
        # A ring's wait spins, and one lane spinning alone costs more code than its whole warp.
        builder, spins = self.builder, isinstance(self.slots, Ring)
        asks = self.is_issuing_warp() if spins else self.is_issuer()
        with builder.when(asks & self._is_alone() if self._checks_cluster else asks):
            self.slots.acquire(claim_number)
            with builder.when(self.leads_role()) if spins else nullcontext():
                self.slots.expect(claim_number, self._receivers)
                self.issue(claim_number, self._receivers)

    def _forward(self, claim_number: Expr, response: Expr) -> None:
        self.slots.expect(claim_number, self._forward_to)
        self.slots.send(claim_number, response, self._forward_to)


SCHEDULER = ClcScheduler
