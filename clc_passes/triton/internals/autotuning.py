"""Decides which forms of a kernel are worth timing, and which is fastest.

A plain grid balances its blocks as well as any scheduler, and pays for no loop. So a loop can only
win where tiles are so short that starting their blocks takes much of the time. Reordering can only
win where there is more than one wave of tiles.
"""

import operator
import statistics
from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias

from ...contract.options import LONGEST_FIRST
from ...contract.strategies import PLAIN_GRID
from ...hardware.limits import MAX_TILES
from ...hardware.targets import Target
from ..lowering.traits import Traits

LEAST_TILES = 8192
"""The smallest grid for a loop. A block starts in about 0.6 ns, so fewer take under 5 us."""

_MOST_ORDERED_TILES = 32768
"""Beyond this, sorting the tiles costs more than a long tile that starts late."""
_SMALL_TILE_BYTES = 3072
"""A tile that moves more bytes takes longer than its block's start, even from the L2 cache."""
_SHORT_TILE_NS = 5000
_PROBING_LAUNCHES = 2
_ROUNDS = 3
_CLEAR_GAIN = 1.15
_ORDER_COST_NS, _ORDER_COST_NS_PER_WAVE, _ORDER_COST_SHARE = 3000, 300, 0.005
"""Upper bounds for what reordering costs when tiles turn out even, including timing noise."""
_MARGIN, _MARGIN_OF_ORDER, _MARGIN_OF_UNEVEN_STRIDE = 1.04, 1.02, 1.12
"""Each is the speed-up that a form needs to win. A stride's speed varies most with the data."""
_PLAIN = PLAIN_GRID.name
ALIKE_AND_LARGE = "its tiles are alike, and too large to gain"
_MAY_DIFFER = "tiles may differ in length, and the order costs little where they do not"


class FormChoice(NamedTuple):
    form: str
    """A strategy, or `longest-first` for a plain grid in that order."""
    why: str
    in_graphs: str | None = None
    """The form for captured launches, if it differs. A graph keeps it for all later data."""


Autotuning: TypeAlias = Generator[list[str], list[float], FormChoice]
"""Yields the forms to launch next, is sent their times in ns per tile, and returns the winner."""


def options_of(form: str) -> dict[str, Any]:
    named = {"strategy": _PLAIN, "order": form} if form == LONGEST_FIRST else {"strategy": form}
    return {**named, "split": False}


def least_tiles(traits: Traits, resident_blocks: int) -> int:
    """The smallest grid for which some other form is worth timing."""
    if traits.can_order:
        return min(resident_blocks + 1, LEAST_TILES)
    return LEAST_TILES if _may_be_short(traits) else MAX_TILES + 1


def first_guess(traits: Traits, other_forms: list[str]) -> FormChoice:
    """The form to use until timings are in."""
    if traits.is_launch_bound and "static" in other_forms:
        return FormChoice("static", f"a tile moves only {traits.tile_bytes} bytes")
    if LONGEST_FIRST in other_forms:
        return FormChoice(LONGEST_FIRST, _MAY_DIFFER)
    return FormChoice(_PLAIN, "no other form has been timed as faster")


def candidates(traits: Traits, target: Target, tiles: int) -> list[str]:
    """The forms that are worth timing on a grid of so many tiles."""
    found = [LONGEST_FIRST] if traits.can_order and tiles <= _MOST_ORDERED_TILES else []
    if tiles >= LEAST_TILES and _may_be_short(traits):
        if target.has_clc and traits.are_uneven:
            found.append("clc")
        found += ["atomic", "static"]
    return found


def _may_be_short(traits: Traits) -> bool:
    """A tile that moves many bytes can be short only if it may end early."""
    return traits.tile_bytes <= _SMALL_TILE_BYTES or traits.are_uneven


def suits_any_data(traits: Traits, choice: FormChoice) -> bool:
    """Whether the choice stays good when the data changes. A fixed stride does not adapt to it."""
    return not (traits.are_uneven and "static" in (choice.form, choice.in_graphs))


def autotune(
    traits: Traits, other_forms: list[str], tiles: int, resident_blocks: int
) -> Autotuning:
    if not traits.is_launch_bound:
        # The first launch is slow. The reordered form takes it, so that it cannot win by that.
        probes = [it for it in other_forms if it == LONGEST_FIRST] + [_PLAIN] * _PROBING_LAUNCHES
        times = yield probes
        plain = min(times[-_PROBING_LAUNCHES:])
        if plain * resident_blocks > _SHORT_TILE_NS:
            other_forms = [it for it in other_forms if it == LONGEST_FIRST]
        # One pair proves nothing if lengths come from memory: a warm-up may have dummy ones.
        is_clear = not traits.loads_costs and plain / times[0] > _CLEAR_GAIN
        if other_forms == [LONGEST_FIRST] and is_clear:
            return _won(LONGEST_FIRST, plain / times[0])
        if not other_forms:
            lifetime = plain * resident_blocks / 1000
            return FormChoice(_PLAIN, f"a block lasts {lifetime:.0f} us, far more than its start")
    # The forms take turns, so that a change in the caches or the data affects them all alike.
    forms = [_PLAIN, *other_forms]
    times = yield forms * _ROUNDS
    plain_times = times[:: len(forms)]
    gains = {
        name: statistics.median(map(operator.truediv, plain_times, times[at :: len(forms)]))
        for at, name in enumerate(forms)
    }
    best = fastest(traits, gains)
    if not traits.loads_costs:
        return best
    # Later launches may have uneven lengths, so keep the order unless it is clearly slower.
    plain = statistics.median(plain_times) * tiles
    allowed = max(
        _ORDER_COST_NS + _ORDER_COST_NS_PER_WAVE * tiles / resident_blocks,
        _ORDER_COST_SHARE * plain,
    )
    if LONGEST_FIRST in gains and plain / gains[LONGEST_FIRST] - plain <= allowed:
        kept = FormChoice(LONGEST_FIRST, _MAY_DIFFER)
        return kept if best.form == _PLAIN else best._replace(in_graphs=LONGEST_FIRST)
    return best._replace(in_graphs=_PLAIN) if best.form == "static" else best


def fastest(traits: Traits, gains: dict[str, float]) -> FormChoice:
    """`gains` gives each form's speed, relative to the plain kernel's."""
    gains = {_PLAIN: 1.0} | gains
    margins = {_PLAIN: 1, LONGEST_FIRST: _MARGIN_OF_ORDER}
    if traits.are_uneven:
        margins["static"] = _MARGIN_OF_UNEVEN_STRIDE
    best = max(gains, key=lambda name: gains[name] / margins.get(name, _MARGIN))
    if best == _PLAIN:
        return FormChoice(_PLAIN, "no other form was timed as clearly faster")
    return _won(best, gains[best])


def _won(form: str, gain: float) -> FormChoice:
    return FormChoice(form, f"it was timed at {gain:.2f} times the plain kernel's speed")
