"""A fixed stride: of W workers, worker w runs tiles w, w + W, w + 2W and so on."""

from ...builder import Expr, Exprs
from ..counter import worker_count, worker_index
from .base import RunTile, Scheduler, State


class StaticScheduler(Scheduler):
    def first(self) -> tuple[Expr | None, State]:
        index = worker_index(self.machine)
        return index < self.space.size(), {"index": index}

    def run_tiles(self, state: State, carried: Exprs, run_tile: RunTile) -> Exprs:
        return run_tile(self.space.origin(self.space.position(state["index"])), carried, None)

    def decode(self, state: State) -> tuple[Expr, State]:
        index = state["index"] + worker_count(self.machine)
        return index < self.space.size(), {"index": index}
