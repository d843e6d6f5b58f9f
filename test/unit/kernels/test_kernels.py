"""The example kernels assemble for every chip, and are right in the simulator."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import clc_passes as clc
from clc_passes.contract.signature import ArrayView
from clc_passes.hardware.targets import find_target
from kernels import EXAMPLES
from kernels.example import grid_of, simulate

ROOT = Path(__file__).parents[3]
CHIPS = ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_100a", "sm_103a", "sm_120", "sm_121a"]
SCHEDULERS = [
    ("sm_100a", "clc"),
    ("sm_120", "clc"),
    ("sm_90a", "clc-standin"),
    ("sm_90a", "atomic"),
    ("sm_90a", "static"),
    ("sm_90a", "grid"),
]
# None, one, fewer than there are workers, and more, in three dimensions.
TILES = [(0, 1, 1), (1, 1, 1), (2, 1, 1), (3, 2, 2)]


@functools.cache
def compiled(name, target, strategy):
    return EXAMPLES[name].compile(target, strategy)


def test_every_file_is_listed():
    assert {path.stem for path in (ROOT / "kernels").glob("*.mlir")} == set(EXAMPLES)


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_assembles(name, target):
    chip = find_target(target)
    if EXAMPLES[name].needs_clusters and not chip.has_clusters:
        with pytest.raises(clc.CompileError, match="sm_90"):
            _ = compiled(name, target, "auto").cubin
        return
    kernel = compiled(name, target, "auto")
    assert kernel.cubin.startswith(b"\x7fELF")
    assert ("clusterlaunchcontrol.try_cancel" in kernel.ptx) == chip.has_clc


@pytest.mark.parametrize(("target", "strategy"), SCHEDULERS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_matches_numpy_in_the_simulator(name, target, strategy):
    kernel = compiled(name, target, strategy)
    for seed, tiles in enumerate(TILES):
        problem = EXAMPLES[name].problem(tiles, seed)
        problem.check(
            simulate(kernel, problem, tiles, workers=3, seed=seed, early_failure_rate=0.2)
        )


@pytest.mark.parametrize("name", [it for it in EXAMPLES if not it.endswith("_split")])
def test_the_ptx_matches_numpy_too(name):
    """The simulator of MLIR cannot see what LLVM does, such as making an access wider."""
    kernel, problem = compiled(name, "sm_90a", "atomic"), EXAMPLES[name].problem((3, 1, 1))
    words, memory = [], {}
    for parameter, given in zip(kernel.signature.parameters, problem.arguments, strict=True):
        if isinstance(given, np.ndarray):
            memory[f"array {len(memory)}"] = given
            strides = tuple(it // given.itemsize for it in given.strides)
            words += parameter.check(
                ArrayView(given.ctypes.data, given.dtype.name, given.shape, strides)
            )
        else:
            words.append(parameter.check(given))
    words += [*grid_of(kernel, (3, 1, 1)), np.zeros(1, np.int64)]
    clc.check(kernel.ptx, *words, grid=kernel.signature.cluster, memory=memory, schedules=1)
    problem.check(problem.arguments)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_check_notices_a_kernel_that_did_nothing(name):
    problem = EXAMPLES[name].problem((3, 1, 1))
    with pytest.raises(AssertionError):
        problem.check(problem.arguments)


def test_the_check_is_exact_for_integers():
    problem = EXAMPLES["histogram"].problem((2000, 1, 1))
    with pytest.raises(AssertionError):
        problem.check([None, problem.expected[1] + (np.arange(256) == 1)])


def run_module(*arguments):
    command = [sys.executable, "-m", "kernels", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def test_first_command():
    result = run_module()
    assert result.returncode == 0, result.stderr
    assert "for sm_100a with strategy 'clc'" in result.stdout
    assert "matches NumPy" in result.stdout


def test_first_command_with_a_wrong_target():
    result = run_module("--target", "sm_100x")
    assert result.returncode == 1
    assert "unknown target 'sm_100x'" in result.stderr
    assert "Traceback" not in result.stderr
