"""Cuts the tiles of a *padded* grid, which all have one range, though some return before it."""

from dataclasses import dataclass

from ...ir.builder import Expr, Exprs
from ..machines.base import Machine
from ..orders import TileOrder
from .costs import CostModel, Evaluation
from .cuts import FORCED_TILES
from .last_wave import Unit

_PROBED_TILES = 64


@dataclass(frozen=True)
class Padding:
    machine: Machine
    costs: CostModel
    order: TileOrder

    def adjust(self, unit: Unit, are_cuts_forced: Expr) -> Unit:
        """`unit` was planned as if no tile were skipped. A skipped tile must run once, whole."""
        machine, builder = self.machine, self.machine.builder
        is_rotated = are_cuts_forced & unit.pieces.ne(0)
        (tile,) = builder.update_if(is_rotated, lambda: [self._rotated(unit.tile)], [unit.tile])
        (is_skipped,) = builder.update_if(
            unit.pieces > 1,
            lambda: machine.step("is_skipped", lambda: [self._is_skipped(tile)]),
            [builder.const(0, "i1")],
        )
        pieces = is_skipped.select(unit.piece.eq(0).to("i32"), unit.pieces)
        return unit._replace(tile=tile, pieces=pieces, cut=is_skipped.eq(0).select(unit.cut, 0))

    def _is_skipped(self, tile: Expr) -> Expr:
        space = self.order.space
        own = self.order.tile_of(space.position(tile))
        return Evaluation(self.costs, own, space.grid_dim).cost().eq(0)

    def _rotated(self, tile: Expr) -> Expr:
        """Cuts are forced on the last tiles, so renumber those to start at one that has work."""
        builder, tiles = self.machine.builder, self.order.space.size()
        stride = tiles // _PROBED_TILES + 1

        def probe(values: Exprs) -> tuple[Expr, Exprs]:
            (first,) = values
            goes_on = self._is_skipped(first) & (first + stride < tiles)
            return goes_on, [goes_on.select(first + stride, first)]

        zero = builder.const(0)
        (first,) = self.machine.step("first_with_work", lambda: builder.repeat([zero], probe))
        return (tile + (first + tiles.min(FORCED_TILES)) % tiles) % tiles
