"""Which forms of a wrapped kernel are worth a try, and which of them has won.

A plain grid balances its blocks as well as any scheduler, and has no loop to pay for. So a loop
can only win where tiles are so short that starting their blocks takes much of the time.
"""

import statistics
from collections.abc import Generator
from typing import NamedTuple, TypeAlias

from ...contract.strategies import PLAIN_GRID
from ...hardware.targets import Target
from ..lowering.traits import Traits

LEAST_TILES = 8192
"""The hardware starts a block in about 0.6 ns, so it starts fewer than these in 5 us."""

_SMALL_TILE_BYTES = 16384
_SHORT_TILE_NS = 5000
_GAUGING_LAUNCHES = 2
_ROUNDS = 3
_MARGIN = 1.04
_MARGIN_OF_UNEVEN_STRIDE = 1.12
"""A stride's time depends most on the data, which may change."""


class Choice(NamedTuple):
    strategy: str
    why: str


Contest: TypeAlias = Generator[list[str], list[float], Choice]
"""Yields the strategies for the next launches, and is sent their times for a tile, in ns."""


def first_guess(traits: Traits) -> Choice:
    if traits.is_launch_bound:
        return Choice("static", f"a tile moves only {traits.tile_bytes} bytes")
    return Choice(PLAIN_GRID.name, "no other form has been timed as faster")


def rivals(traits: Traits, target: Target) -> list[str]:
    dynamic = ["clc"] * target.has_clc + ["atomic"]
    return [*dynamic, "static"] if traits.are_uneven else ["static"]


def looks_short(traits: Traits) -> bool:
    """If so, the rivals are compiled with the plain kernel, and not in the middle of a run."""
    return traits.tile_bytes <= _SMALL_TILE_BYTES


def contest(traits: Traits, others: list[str], resident_blocks: int) -> Contest:
    plain = PLAIN_GRID.name
    if first_guess(traits).strategy == plain:
        lifetime = min((yield [plain] * _GAUGING_LAUNCHES)) * resident_blocks
        if lifetime > _SHORT_TILE_NS:
            return Choice(plain, f"a block lasts {lifetime / 1000:.0f} us, far more than its start")
    # The forms take turns, so that a change in the caches or the data reaches them all alike.
    forms = [plain, *others]
    times = yield forms * _ROUNDS
    rounds = [times[at : at + len(forms)] for at in range(0, len(times), len(forms))]
    gains = {
        name: statistics.median(it[0] / it[at] for it in rounds) for at, name in enumerate(forms)
    }

    def score(name: str) -> float:
        if name == "static" and traits.are_uneven:
            return gains[name] / _MARGIN_OF_UNEVEN_STRIDE
        return gains[name] / (1 if name == plain else _MARGIN)

    best = max(forms, key=score)
    if best == plain:
        return Choice(plain, "no other form was timed as clearly faster")
    return Choice(best, f"it was timed at {gains[best]:.2f} times the plain kernel's speed")
