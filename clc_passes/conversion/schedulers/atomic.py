"""The `atomic` strategy: workers claim batches of tiles from a counter in global memory."""

from ...ir.builder import Expr, Exprs
from .base import MoreFollow, RunTile, State
from .batch_cursor import BatchCursor, Segment, single_tile
from .counter import worker_count, worker_index
from .counter_scheduler import CounterScheduler
from .row import loop_over_row
from .runs import HalvingScheduler
from .shared_words import WORD_BYTES, SharedWords

_SEGMENT_BYTES = WORD_BYTES * len(Segment._fields)


class AtomicScheduler(CounterScheduler):
    """The issuer does all the arithmetic, and hands the other threads one `Segment` at a time.

    Without a ring, segments go to two slots in turn, so that one barrier for each is enough. But
    where a tile needs its registers, the segment stays *in place* in one slot while it runs, and is
    replaced between two barriers. A thread then keeps only `x`.
    """

    def configure(self) -> None:
        super().configure()
        kernel = self.kernel
        self._claims_early = kernel.options.claim == "early"
        self._in_place = self.ring is None and self.setting.costs.crowd_registers
        self.barrier_after_begin, self.barrier_before_claim = self.ring is None, self._in_place
        self.state_bytes = self.ring.byte_count if self.ring else 2 * _SEGMENT_BYTES
        # An issuer that runs ahead of the tiles has nothing to time.
        is_dedicated = kernel.has_warp_roles and kernel.issuer.has_empty_body
        self._cursor = None
        if not (self._claims_early or is_dedicated):
            self._cursor = BatchCursor(self.machine, self.setting.batch_policy, self.state_bytes)
            self.state_bytes = self._cursor.state_end

    def first(self) -> tuple[Expr | None, State]:
        index = worker_index(self.machine)
        state = {} if self._in_place else {"claim_number": self.builder.const(0)}
        if self.ring:
            state |= single_tile(self.space, index)._asdict()
        return index < self.space.size(), state

    def begin(self) -> None:
        def start() -> None:
            if self.ring is None:
                first = single_tile(self.space, worker_index(self.machine))
                self._slot({}).store(**first._asdict())
            if self._cursor:
                self._cursor.start(self.space, self.counter)

        self.in_issuer(start)

    def before_tiles(self, state: State) -> State:
        if not self._claims_early:
            return {}
        if self.ring:
            self.in_issuer(lambda: self._claim(state))
            return {}
        # Storing it now would stall the warp until the atomic returns.
        one = self.builder.const(1)
        (drawn,) = self.builder.update_if(self.is_issuer(), lambda: [self.counter.draw(one)], [one])
        return {"drawn": drawn}

    def run_tiles(self, state: State, carried: Exprs, run_tile: RunTile) -> Exprs:
        def read(*names: str) -> Exprs:
            if self.ring:
                return [state[name] for name in names]
            return self.machine.step("read", lambda: [self._read(state, it) for it in names])

        held = None if self._in_place else read("end", "y", "z")

        def tile(x: Expr, carried: Exprs, more: MoreFollow | None) -> Exprs:
            y, z = held[1:] if held else read("y", "z")
            return run_tile(self.space.origin([x, y, z]), carried, more)

        (first,) = read("x")
        if self._cursor is None or self.setting.batch_policy.max_batch == 1:
            return tile(first, carried, None)
        stride = self._cursor.stride
        return loop_over_row(self, first, lambda: (held or read("end"))[0], stride, carried, tile)

    def after_tiles(self, state: State) -> State:
        if not (self.ring and self._claims_early):
            self.in_issuer(lambda: self._claim(state))
        if self.ring:
            self.ring.wait(state["claim_number"])
        return {}

    def decode(self, state: State) -> tuple[Expr, State]:
        if self.ring is None:
            following = _following(state)
            return self._read(following, "end").ne(0), following
        message = self.ring.load(state["claim_number"])
        segment = Segment(*((message >> 32 * word).to("i32") for word in range(4)))
        with self.builder.when(success := segment.end.ne(0)):
            self.ring.release(state["claim_number"])
        return success, segment._asdict() | _following(state)

    def _slot(self, state: State) -> SharedWords:
        offset = (state.get("claim_number", 0) & 1) * _SEGMENT_BYTES
        return SharedWords(self.machine, offset, Segment._fields)

    def _read(self, state: State, name: str) -> Expr:
        word = self._slot(state).load(name, afresh=self._in_place)
        return self.machine.warp_uniform(word) if self._in_place else word

    def _claim(self, state: State) -> None:
        """In the issuer: find the next segment, and publish it."""
        if self.ring:
            self.ring.acquire(state["claim_number"])
        if self._cursor:
            segment = self._cursor.advance(self.counter)
        else:
            drawn = state["drawn"] if "drawn" in state else self.counter.draw(self.builder.const(1))
            segment = single_tile(self.space, drawn + worker_count(self.machine))
        if self.ring:
            x, end, y, z = (it.to("i128") << 32 * word for word, it in enumerate(segment))
            self.send(state["claim_number"], x | end | y | z)
        else:
            self._slot(_following(state)).store(**segment._asdict())


def _following(state: State) -> State:
    return {"claim_number": state["claim_number"] + 1} if "claim_number" in state else {}


SCHEDULER = AtomicScheduler
EVEN_SCHEDULER = HalvingScheduler
