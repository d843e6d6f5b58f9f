"""What one run has done to global memory, so that it can be undone and compared."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from .cpu_memory import cpu_bytes, cpu_view

Bounds: TypeAlias = tuple[int, int]


class Changes:
    """The contents before and after a run of the pages that it has touched."""

    def __init__(self) -> None:
        self.before: dict[Bounds, bytes] = {}
        self._after: dict[Bounds, bytes] | None = None
        self._owners: dict[int, object] = {}

    def save(self, start: int, end: int, owner: object) -> None:
        """Note what some bytes hold at first. `owner` keeps them alive."""
        if (start, end) not in self.before:
            self.before[start, end] = cpu_view(start, end - start).tobytes()
            self._owners[id(owner)] = owner

    def after(self, bounds: Bounds) -> bytes:
        """What some of the saved bytes held when the run ended."""
        if self._after is not None:
            return self._after[bounds]
        return cpu_view(bounds[0], bounds[1] - bounds[0]).tobytes()

    def keep(self) -> None:
        """Copy the results, which can then be read and redone after an `undo`."""
        if self._after is None:
            found = ((it, self.after(it)) for it in self.before)
            self._after = {
                it: self.before[it] if now == self.before[it] else now for it, now in found
            }

    def undo(self) -> None:
        _write(self.before)

    def redo(self) -> None:
        assert self._after is not None
        _write(self._after)


def _write(contents: dict[Bounds, bytes]) -> None:
    for (start, end), data in contents.items():
        cpu_bytes(start, end - start)[:] = np.frombuffer(data, np.uint8)
