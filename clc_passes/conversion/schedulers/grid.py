"""One tile for each block: an ordinary launch."""

from ...ir.builder import Expr
from .base import Scheduler, State, origin_state


class GridScheduler(Scheduler):
    repeats = False
    skips_tiles = True

    def first(self) -> tuple[Expr | None, State]:
        return None, origin_state(self.space.launched_origin())


SCHEDULER = GridScheduler
