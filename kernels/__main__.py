"""Compiles an example kernel, runs it in the simulator and checks the result against NumPy."""

import argparse
import sys

import numpy as np

import clc_passes as clc

from . import EXAMPLES
from .example import Example, simulate

_TILES = 40
_WORKERS = 4


def _run(example: Example, target: str, strategy: str) -> None:
    kernel = example.compile(target, strategy)
    print(
        f"compiled  kernels/{example.name}.mlir for {target} with strategy '{kernel.strategy}': "
        f"{len(kernel.cubin)} bytes of cubin"
    )
    tiles = (_TILES, 1, 1)
    problem = example.problem(tiles)
    results = simulate(kernel, problem, tiles, workers=_WORKERS, early_failure_rate=0.1)
    print(f"simulated {_TILES} tiles on {_WORKERS} workers")
    problem.check(results)
    for index, expected in problem.expected.items():
        found = results[index].astype(np.float64).ravel()
        start = ", ".join(f"{it:.5g}" for it in found[:4])
        error = np.abs(found - expected.ravel()).max()
        print(f"result    [{start}, ...] matches NumPy (largest error {error:.1e})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kernels", description=__doc__)
    parser.add_argument("name", nargs="?", default="segment_sum", choices=EXAMPLES)
    parser.add_argument("--target", default="sm_100a", help="an NVIDIA chip (default: sm_100a)")
    parser.add_argument("--strategy", default="auto", help="auto, clc, atomic, static or grid")
    options = parser.parse_args()
    try:
        _run(EXAMPLES[options.name], options.target, options.strategy)
    except (clc.CompileError, clc.LaunchError, clc.SimulationError) as error:
        sys.exit(str(error))
    except AssertionError as mismatch:
        sys.exit(f"error: the result differs from NumPy's{mismatch}")


if __name__ == "__main__":
    main()
