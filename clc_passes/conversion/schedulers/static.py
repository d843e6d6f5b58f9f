"""A fixed stride: of W workers, worker w runs tiles w, w + W, w + 2W and so on."""

from ...ir.builder import Expr, Exprs
from .base import MoreFollow, RunTile, Scheduler, State
from .counter import worker_count, worker_index
from .row import loop_over_row
from .runs import WholeColumnScheduler


class StaticScheduler(Scheduler):
    """A claim is the worker's tiles in one row, from `index` on."""

    def first(self) -> tuple[Expr | None, State]:
        index = worker_index(self.machine)
        return index < self.space.size(), {"index": index}

    def run_tiles(self, state: State, carried: Exprs, run_tile: RunTile) -> Exprs:
        space = self.space
        first_x, y, z = space.position(state["index"])
        stride = self.stride()

        def tile(x: Expr, carried: Exprs, _: MoreFollow) -> Exprs:
            return run_tile(space.origin([x, y, z]), carried, None)

        return loop_over_row(self, first_x, lambda: space.extent(0), stride, carried, tile)

    def decode(self, state: State) -> tuple[Expr, State]:
        space, stride = self.space, worker_count(self.machine)
        rest_of_row = space.extent(0) - space.position(state["index"])[0]
        index = state["index"] + (rest_of_row + stride - 1) // stride * stride
        return index < space.size(), {"index": index}


SCHEDULER = StaticScheduler
EVEN_SCHEDULER = WholeColumnScheduler
