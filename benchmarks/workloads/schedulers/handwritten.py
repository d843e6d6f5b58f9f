"""Builds handwritten.cu, and launches its kernels as clc-passes launches its own."""

import dataclasses
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility

from clc_passes.contract.convention import LaunchConvention
from clc_passes.contract.signature import (
    MemrefParameter,
    Parameter,
    PointerParameter,
    ScalarParameter,
    Signature,
)
from clc_passes.hardware.targets import find_target
from clc_passes.runtime import DeviceArray, Launcher

# Each hand-written scheduler, and the strategy whose launch convention it follows.
SCHEDULERS = {
    "grid": "grid",
    "static": "static",
    "atomic": "atomic",
    "early": "atomic",
    "timed": "atomic",
}

_POINTER, _COUNT = PointerParameter("!llvm.ptr", 1), ScalarParameter("i64")
_UTILITY_BLOCKS = 1024


@functools.cache
def _cubin(target: str) -> bytes:
    nvcc = find_nvidia_binary_utility("nvcc") or "nvcc"
    source = Path(__file__).with_suffix(".cu")
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "handwritten.cubin")
        command = [nvcc, "-O3", "-std=c++17", f"-arch={target}", "-cubin", source, "-o", cubin]
        if subprocess.run(command).returncode:
            sys.exit(f"error: nvcc could not build {source}; it needs a host C++ compiler")
        return cubin.read_bytes()


def twin_of(signature: Signature, scheduler: str, target: str) -> Launcher:
    """The CUDA kernel that does what the MLIR kernel does. It takes pointers for memrefs."""
    twin = dataclasses.replace(
        signature,
        name=f"{signature.name}_{scheduler}",
        parameters=tuple(
            _POINTER if isinstance(it, MemrefParameter) else it for it in signature.parameters
        ),
        convention=LaunchConvention(SCHEDULERS[scheduler]),
    )
    return Launcher(twin, find_target(target), _cubin(target))


def _run_utility(name: str, target: str, words: DeviceArray, *outputs: DeviceArray) -> None:
    parameters: tuple[Parameter, ...] = (_POINTER, _COUNT, *(_POINTER for _ in outputs))
    signature = Signature(name, parameters, (256, 1, 1), (1, 1, 1), 0, LaunchConvention())
    launcher = Launcher(signature, find_target(target), _cubin(target))
    launcher(words, words.shape[0], *outputs, grid=_UTILITY_BLOCKS)


def fill(words: DeviceArray, target: str) -> None:
    _run_utility("fill", target, words)


def checksum(words: DeviceArray, target: str) -> int:
    total = DeviceArray(np.zeros(1, np.uint64))
    _run_utility("checksum", target, words, total)
    return int(total.numpy()[0])
