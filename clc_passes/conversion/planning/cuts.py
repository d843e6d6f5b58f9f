"""Into how many pieces a tile is cut. Costs are in steps of the split range."""

from dataclasses import dataclass

from ...contract.plan import EXTRA_UNITS_PER_SHARE, FORCE_CUTS
from ...ir.builder import Expr

FORCED_PIECES = 7
"""More than one level of any join takes."""
_SHARES_FOR_A_FORCED_CUT = 4
_LEAST_STEPS = 4
_START_STEPS = 3
_BYTES_LIKE_A_STEP = 65536
"""Writing or reading so much of a piece's results takes about as long as a step."""
_TRIED_COUNTS = (2, 3, 4, 5, 6, 8, 11, 16, 22, 32, 48, 64, 128, 256, 512, 1024, 2048)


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


def pieces_of_last_wave(steps: Expr, tiles: Expr, shares: Expr, slot_bytes: int) -> Expr:
    """For `tiles` alike, which fill only part of a wave: as many as fill one wave, or else two."""
    join_steps = 1 + slot_bytes // _BYTES_LIKE_A_STEP
    # Each piece saves less than the one before, and adds as much to the join.
    most = steps.builder.const(1)
    for count in _TRIED_COUNTS:
        most = (steps >= min(count * count * join_steps, 2**31)).select(
            most.builder.const(count), most
        )
    in_one_wave = shares // tiles
    waves = (in_one_wave > 1).select(most.builder.const(1), EXTRA_UNITS_PER_SHARE)
    pieces = (shares * waves // tiles).min(most)
    time = waves * (steps // pieces + (_START_STEPS + join_steps)) + pieces * join_steps
    return (time < steps - steps // 16).select(pieces, 1)


def pieces_within(cost: Expr, longest: Expr) -> Expr:
    """As many as keep each piece within `longest`, unless that makes them too short to pay."""
    return ((cost + longest - 1) // longest).min(cost // _LEAST_STEPS).max(1)
