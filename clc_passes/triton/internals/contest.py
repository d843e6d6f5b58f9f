"""Which forms of a wrapped kernel are worth a try, and which of them has won.

A plain grid balances its blocks as well as any scheduler, and has no loop to pay for. So a loop
can only win where tiles are so short that starting their blocks takes much of the time. Another
order can only win where some tiles must wait for a place.
"""

import statistics
from collections.abc import Generator
from typing import NamedTuple, TypeAlias

from ...contract.options import LONGEST_FIRST
from ...contract.strategies import PLAIN_GRID
from ...hardware.targets import Target
from ..lowering.traits import Traits

LEAST_TILES = 8192
"""The hardware starts a block in about 0.6 ns, so it starts fewer than these in 5 us."""

_MOST_ORDERED_TILES = 32768
"""A planner's time grows with the tiles, and what a late start can cost does not."""
_SMALL_TILE_BYTES = 16384
_SHORT_TILE_NS = 5000
_GAUGING_LAUNCHES = 2
_ROUNDS = 3
_CLEAR_GAIN = 1.15
_MARGIN = 1.04
_MARGIN_OF_ORDER = 1.02
_MARGIN_OF_UNEVEN_STRIDE = 1.12
"""A stride's time depends most on the data, which may change."""
_PLAIN = PLAIN_GRID.name


class Choice(NamedTuple):
    form: str
    """A strategy, or `longest-first` for a plain grid in that order."""
    why: str


Contest: TypeAlias = Generator[list[str], list[float], Choice]
"""Yields the forms for the next launches, and is sent their times for a tile, in ns."""


def options_of(form: str) -> dict[str, str]:
    return {"strategy": _PLAIN, "order": form} if form == LONGEST_FIRST else {"strategy": form}


def least_tiles(traits: Traits, resident_blocks: int) -> int:
    """A smaller grid has no rival."""
    return min(resident_blocks + 1, LEAST_TILES) if traits.can_order else LEAST_TILES


def first_guess(traits: Traits, tiles: int) -> Choice:
    if traits.is_launch_bound and tiles >= LEAST_TILES:
        return Choice("static", f"a tile moves only {traits.tile_bytes} bytes")
    return Choice(_PLAIN, "no other form has been timed as faster")


def rivals(traits: Traits, target: Target, tiles: int) -> list[str]:
    dynamic = ["clc"] * (target.has_clc and traits.are_uneven) + ["atomic"]
    loops = [*dynamic, "static"] * (tiles >= LEAST_TILES)
    return [LONGEST_FIRST] * (traits.can_order and tiles <= _MOST_ORDERED_TILES) + loops


def likely(traits: Traits, others: list[str]) -> list[str]:
    """Those rivals that are compiled with the plain kernel, and not in the middle of a run."""
    return [it for it in others if it == LONGEST_FIRST or traits.tile_bytes <= _SMALL_TILE_BYTES]


def contest(traits: Traits, others: list[str], resident_blocks: int) -> Contest:
    if not traits.is_launch_bound:
        # A first launch is slow, so the order must win in spite of going first.
        gauging = [LONGEST_FIRST] * (LONGEST_FIRST in others) + [_PLAIN] * _GAUGING_LAUNCHES
        times = yield gauging
        plain = min(times[-_GAUGING_LAUNCHES:])
        if plain * resident_blocks > _SHORT_TILE_NS:
            others = [it for it in others if it == LONGEST_FIRST]
        if others == [LONGEST_FIRST] and plain / times[0] > _CLEAR_GAIN:
            return _won(LONGEST_FIRST, plain / times[0])
        if not others:
            lifetime = plain * resident_blocks / 1000
            return Choice(_PLAIN, f"a block lasts {lifetime:.0f} us, far more than its start")
    return (yield from _rounds(traits, [_PLAIN, *others]))


def _rounds(traits: Traits, forms: list[str]) -> Contest:
    """The forms take turns, so that a change in the caches or the data reaches them all alike."""
    times = yield forms * _ROUNDS
    rounds = [times[at : at + len(forms)] for at in range(0, len(times), len(forms))]
    gains = {
        name: statistics.median(it[0] / it[at] for it in rounds) for at, name in enumerate(forms)
    }
    margins = {_PLAIN: 1, LONGEST_FIRST: _MARGIN_OF_ORDER}
    if traits.are_uneven:
        margins["static"] = _MARGIN_OF_UNEVEN_STRIDE
    best = max(forms, key=lambda name: gains[name] / margins.get(name, _MARGIN))
    if best == _PLAIN:
        return Choice(_PLAIN, "no other form was timed as clearly faster")
    return _won(best, gains[best])


def _won(form: str, gain: float) -> Choice:
    return Choice(form, f"it was timed at {gain:.2f} times the plain kernel's speed")
