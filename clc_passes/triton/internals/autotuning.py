"""Which forms of a wrapped kernel are worth a try, and which of them has won.

A plain grid balances its blocks as well as any scheduler, and has no loop to pay for. So a loop
can only win where tiles are so short that starting their blocks takes much of the time. Another
order can only win where some tiles must wait for a place.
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
"""The hardware starts a block in about 0.6 ns, so it starts fewer than these in 5 us."""

_MOST_ORDERED_TILES = 32768
"""The order's cost grows with the tiles, and what a late start can cost does not."""
_SMALL_TILE_BYTES = 3072
"""Even the L2 cache takes longer to move more than this than a block takes to start."""
_SHORT_TILE_NS = 5000
_PROBING_LAUNCHES = 2
_ROUNDS = 3
_CLEAR_GAIN = 1.15
_ORDER_COST_NS, _ORDER_COST_NS_PER_WAVE, _ORDER_COST_SHARE = 3000, 300, 0.005
"""The most that an order costs tiles that turn out to be even, with the noise of a timing."""
_MARGIN = 1.04
_MARGIN_OF_ORDER = 1.02
_MARGIN_OF_UNEVEN_STRIDE = 1.12
"""A stride's time depends most on the data, which may change."""
_PLAIN = PLAIN_GRID.name
ALIKE_AND_LARGE = "its tiles are alike, and too large to gain"
_MAY_DIFFER = "tiles may differ in length, and the order costs little where they do not"


class FormChoice(NamedTuple):
    form: str
    """A strategy, or `longest-first` for a plain grid in that order."""
    why: str
    in_graphs: str | None = None
    """The form for a capture, if that differs. A graph keeps it whatever the data becomes."""


Autotuning: TypeAlias = Generator[list[str], list[float], FormChoice]
"""Yields the forms for the next launches, and is sent their times for a tile, in ns."""


def options_of(form: str) -> dict[str, Any]:
    named = {"strategy": _PLAIN, "order": form} if form == LONGEST_FIRST else {"strategy": form}
    return {**named, "split": False}


def least_tiles(traits: Traits, resident_blocks: int) -> int:
    """A smaller grid has no candidate."""
    if traits.can_order:
        return min(resident_blocks + 1, LEAST_TILES)
    return LEAST_TILES if _may_be_short(traits) else MAX_TILES + 1


def first_guess(traits: Traits, other_forms: list[str]) -> FormChoice:
    if traits.is_launch_bound and "static" in other_forms:
        return FormChoice("static", f"a tile moves only {traits.tile_bytes} bytes")
    if LONGEST_FIRST in other_forms:
        return FormChoice(LONGEST_FIRST, _MAY_DIFFER)
    return FormChoice(_PLAIN, "no other form has been timed as faster")


def candidates(traits: Traits, target: Target, tiles: int) -> list[str]:
    found = [LONGEST_FIRST] if traits.can_order and tiles <= _MOST_ORDERED_TILES else []
    if tiles >= LEAST_TILES and _may_be_short(traits):
        if target.has_clc and traits.are_uneven:
            found.append("clc")
        found += ["atomic", "static"]
    return found


def _may_be_short(traits: Traits) -> bool:
    """A large tile's block is short only if it may leave early."""
    return traits.tile_bytes <= _SMALL_TILE_BYTES or traits.are_uneven


def suits_any_data(traits: Traits, choice: FormChoice) -> bool:
    """Whether other data cannot make the choice a bad one. A stride does not adapt to the data."""
    return not (traits.are_uneven and "static" in (choice.form, choice.in_graphs))


def autotune(
    traits: Traits, other_forms: list[str], tiles: int, resident_blocks: int
) -> Autotuning:
    if not traits.is_launch_bound:
        # A first launch is slow, so the order must win in spite of going first.
        probes = [it for it in other_forms if it == LONGEST_FIRST] + [_PLAIN] * _PROBING_LAUNCHES
        times = yield probes
        plain = min(times[-_PROBING_LAUNCHES:])
        if plain * resident_blocks > _SHORT_TILE_NS:
            other_forms = [it for it in other_forms if it == LONGEST_FIRST]
        if other_forms == [LONGEST_FIRST] and plain / times[0] > _CLEAR_GAIN:
            return _won(LONGEST_FIRST, plain / times[0])
        if not other_forms:
            lifetime = plain * resident_blocks / 1000
            return FormChoice(_PLAIN, f"a block lasts {lifetime:.0f} us, far more than its start")
    # The forms take turns, so that a change in the caches or the data reaches them all alike.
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
    # The next launch may have other lengths, so the order stays unless it has a real cost.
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
    """`gains` are the forms' speeds beside the plain kernel's."""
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
