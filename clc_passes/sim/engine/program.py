"""What the engine needs from a front end, which turns a kernel into something that it can run."""

from collections.abc import Callable, Sequence
from typing import Protocol

from .grid import Grid
from .layout import Variable
from .sites import Site
from .threads import Thread


class Program(Protocol):
    @property
    def site(self) -> Site:
        """The kernel itself, for errors that belong to none of its ops."""

    @property
    def variables(self) -> Sequence[Variable]:
        """The kernel's globals and allocas, which the engine gives their addresses."""

    @property
    def sites(self) -> Sequence[Site | None]:
        """The ops that may touch global memory, by number. Number 0 stands for any other."""

    @property
    def has_float_atomics(self) -> bool:
        """Whether the order of atomics can change how sums are rounded."""

    @property
    def waits_for_blocks(self) -> bool:
        """Whether a thread may wait, on global memory, for another block."""

    def bind(self, grid: Grid) -> Callable[[Thread], None]:
        """A function that runs one thread of `grid` to its end.

        It calls a model for each op that is more than arithmetic, and counts its work on
        `grid.events.meter`.
        """
