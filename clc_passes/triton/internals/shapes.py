"""Groups launches into shapes, each of which is autotuned once.

Launches have the same shape if their grids and integer arguments have the same bit lengths.
"""

import operator
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from ...hardware.limits import Dim3


def integers_of(kernel: Any) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """Return a function that picks the integers out of a launch's arguments."""
    types = enumerate(kernel.src.signature.values())
    places = [at for at, it in types if isinstance(it, str) and it[0] in "iu"]
    # The first is repeated because `itemgetter` gives a tuple only for two or more places.
    return operator.itemgetter(*places, places[0]) if places else lambda _: ()


def magnitudes_of(grid: Dim3, integers: Sequence[Any]) -> tuple[int, ...]:
    """The bit lengths that identify a launch's shape."""
    return tuple(map(int.bit_length, map(index, (grid[0] * grid[1] * grid[2], *grid, *integers))))
