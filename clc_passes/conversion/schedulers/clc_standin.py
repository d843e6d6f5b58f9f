"""The `clc` protocol on Hopper: the same slots, barriers and fences, fed by a counter."""

from ...hardware.limits import RESPONSE_BYTES
from ...ir.builder import Expr
from ...ir.llvm_enums import Ordering
from .base import State, origin_state
from .clc import ClcScheduler
from .counter import worker_count, worker_index

_SUCCESS_WORD = 3


class StandInScheduler(ClcScheduler):
    """A response is four words: the origin's x, y and z, and whether it is valid."""

    def can_multicast(self) -> bool:
        # As on Blackwell, the plain target forwards: both paths get to run on Hopper.
        return self.machine.target.suffix != ""

    def init(self) -> None:
        self.in_issuer(lambda: self.counter.init(self.space.unlimited().size()))
        super().init()

    def first(self) -> tuple[Expr | None, State]:
        valid, origin = self._tile(worker_index(self.machine))
        return valid, {**origin_state(origin), "claim_number": self.builder.const(0)}

    def issue(self, claim_number: Expr, receivers: range) -> None:
        builder = self.builder
        valid, origin = self._tile(self.counter.draw(builder.const(1)) + worker_count(self.machine))
        response = valid.to("i128") << 32 * _SUCCESS_WORD
        for axis, coordinate in enumerate(origin):
            response |= coordinate.to("i128") << 32 * axis
        if len(receivers) > 1:
            self.slots.send(claim_number, response, receivers)
            return
        self.slots.store(claim_number, response)
        builder.op("llvm.fence", ordering=str(Ordering.RELEASE), syncscope=builder.string("block"))
        landed = [self.slots.full(claim_number), builder.const(RESPONSE_BYTES)]
        builder.op("nvvm.mbarrier.complete_tx", landed)

    def is_success(self, response: Expr) -> Expr:
        return self.coordinate(response, _SUCCESS_WORD).ne(0)

    def coordinate(self, response: Expr, axis: int) -> Expr:
        return (response >> 32 * axis).to("i32")

    def drain(self, state: State) -> None:
        super().drain(state)
        self.in_issuer(self.counter.sign_off)

    def _tile(self, index: Expr) -> tuple[Expr, list[Expr]]:
        """Like the hardware, it knows nothing of `clc.tile_count`."""
        space = self.space.unlimited()
        valid = index < space.size()
        nowhere = [self.builder.const(0)] * 3
        return valid, self.builder.update_if(
            valid, lambda: space.origin(space.position(index)), nowhere
        )


SCHEDULER = StandInScheduler
