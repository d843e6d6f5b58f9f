"""What the engine needs from a front end, which turns a kernel into something that it can run."""

from collections.abc import Callable, Sequence
from typing import Protocol

from .grid import Grid, Pointers, RunConfig, Tenant
from .layout import Variable
from .sites import Site
from .threads import Cluster, Thread, Warp


class Runner(Protocol):
    def run_alone(self, slot: int, tenant: Tenant) -> bool:
        """Try to run a cluster natively, with no `Thread` objects. Returns whether it finished."""

    def start(self, cluster: Cluster) -> None:
        """Go on with a cluster that `run_alone` did not finish, by giving its warps turns."""

    def take_turn(self, warp: Warp) -> None: ...

    def close(self) -> None: ...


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
    def has_fixed_rounding(self) -> bool:
        """Whether some ops still round to nearest when the others round at random."""

    @property
    def waits_for_blocks(self) -> bool:
        """Whether a thread may wait, on global memory, for another block."""

    def pointers(self, config: RunConfig) -> Pointers: ...

    def bind(self, grid: Grid, retire: Callable[[Thread], None]) -> Runner:
        """What runs the threads of `grid`, and calls `retire` with each as it exits.

        It calls a model for each op that is more than arithmetic, and counts its work on
        `grid.events.meter`.
        """
