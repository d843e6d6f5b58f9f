"""What an example kernel is: its source, and inputs with the results that it must give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import clc_passes as clc
from clc_passes.hardware.limits import Dim3
from clc_passes.runtime import DeviceArray


@dataclass(frozen=True)
class Problem:
    """One set of arguments. Pure outputs start as NaN, so that a skipped tile shows."""

    arguments: Sequence[Any]
    expected: dict[int, np.ndarray]
    """The NumPy reference for each argument that the kernel writes."""
    tolerance: float = 1e-4

    def check(self, arguments: Sequence[Any]) -> None:
        for index, expected in self.expected.items():
            found = np.asarray(arguments[index], np.float64)
            tolerance = self.tolerance if expected.dtype.kind not in "iu" else 0
            np.testing.assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)


@dataclass(frozen=True)
class Example:
    name: str
    """The kernel is in `<name>.mlir`."""
    make_problem: Callable[[np.random.Generator, int], Problem]
    """Takes the number of tiles: blocks, or clusters if the kernel has them."""
    needs_clusters: bool = False
    """Whether it uses what came with sm_90: clusters, bulk copies, mbarrier transactions."""

    def compile(self, target: str, strategy: str = "auto") -> Any:
        path = Path(__file__).with_name(f"{self.name}.mlir")
        return clc.compile(path.read_text("utf-8"), target, strategy, filename=str(path))

    def problem(self, tiles: Dim3, seed: int = 0) -> Problem:
        return self.make_problem(np.random.default_rng(seed), tiles[0] * tiles[1] * tiles[2])


def grid_of(kernel: Any, tiles: Dim3) -> Dim3:
    """Convert a grid of tiles to the logical grid, which counts blocks."""
    x, y, z = kernel.signature.cluster
    return tiles[0] * x, tiles[1] * y, tiles[2] * z


def simulate(kernel: Any, problem: Problem, tiles: Dim3, **options: Any) -> list[Any]:
    """Runs on copies of the arguments, in the simulator, and returns the copies."""
    arguments = [it.copy() if isinstance(it, np.ndarray) else it for it in problem.arguments]
    kernel.simulate(*arguments, grid=grid_of(kernel, tiles), **options)
    return arguments


def launch(kernel: Any, problem: Problem, tiles: Dim3, **options: Any) -> list[Any]:
    """Like `simulate`, but on the GPU."""
    arguments = [DeviceArray(it) if isinstance(it, np.ndarray) else it for it in problem.arguments]
    kernel.launch(*arguments, grid=grid_of(kernel, tiles), **options)
    return [it.numpy() if isinstance(it, DeviceArray) else it for it in arguments]
