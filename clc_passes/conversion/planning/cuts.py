"""Into how many pieces a tile is cut. Costs are in steps of the split range."""

from dataclasses import dataclass

from ...contract.plan import FORCE_CUTS
from ...ir.builder import Expr

FORCED_PIECES = 7
_SHARES_FOR_A_FORCED_CUT = 4
_LEAST_STEPS = 4
WHOLE_RANGE = 1024


@dataclass(frozen=True)
class Shares:
    """What the parameter `shares` says."""

    count: Expr
    are_cuts_forced: Expr

    @classmethod
    def of(cls, parameter: Expr) -> "Shares":
        return cls(parameter & FORCE_CUTS - 1, parameter >= FORCE_CUTS)

    @property
    def forced_tiles(self) -> Expr:
        return self.count // _SHARES_FOR_A_FORCED_CUT


def forced_pieces(steps: Expr) -> Expr:
    return steps.min(FORCED_PIECES).max(1)


def pieces_within(cost: Expr, longest: Expr) -> Expr:
    """As many as keep each piece within `longest`, unless that makes them too short to pay."""
    return ((cost + longest - 1) // longest).min(cost // _LEAST_STEPS).max(1)
