"""Times uncached compiles of `persistent` Triton kernels against plain ones. Needs no GPU."""

import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from clc_passes.triton import compile
from kernels.triton import attention, grouped_gemm, matmul

from . import triton_peers as peers

_RUNS = 11
_SIZES = ("size", "m", "n", "k")
_DESCRIBED_BLOCKS: dict[str, dict[str, list[int]]] = {
    "add": {},
    "matmul": {"a": [128, 64], "b": [64, 256]},
    "grouped GEMM": {"x": [128, 64], "weights": [64, 256]},
    "attention": {name: [128, 128] for name in "qkv"},
}

# The plain kernel, the persistent one, and their constexprs and options.
KERNELS: dict[str, tuple[Any, Any, dict[str, int]]] = {
    "add": (peers.add, peers.add, {"BLOCK": 1024}),
    "matmul": (peers.matmul_plain, matmul.matmul_kernel, matmul.CONFIG),
    "grouped GEMM": (
        peers.grouped_plain,
        grouped_gemm.grouped_gemm_kernel,
        matmul.CONFIG | {"GROUPS": 16},
    ),
    "attention": (
        peers.attention_plain,
        attention.attention_kernel,
        attention.CONFIG | {"HEADS": 16, "DIM": 128},
    ),
}


def compilers(name: str, sm: int) -> list[Callable[[], Any]]:
    """For the plain kernel and the persistent one, with every argument a multiple of 16."""
    plain, ours, config = KERNELS[name]
    constexprs = {key: value for key, value in config.items() if key.isupper()}
    options = {key: value for key, value in config.items() if key.islower()}
    types = {key: _type_of(key, name) for key in plain.arg_names if key not in constexprs}
    scalars = [key for key in types if key not in _DESCRIBED_BLOCKS[name]]
    aligned = {(plain.arg_names.index(key),): [["tt.divisibility", 16]] for key in scalars}
    source = triton.compiler.ASTSource(plain, types, constexprs, aligned)
    hinted = types | {key: f"{types[key]}:16" for key in scalars}
    return [
        functools.partial(triton.compile, source, GPUTarget("cuda", sm, 32), options),
        functools.partial(compile, ours, hinted, constexprs, f"sm_{sm}", **options),
    ]


def _type_of(parameter: str, kernel: str) -> str:
    blocks = _DESCRIBED_BLOCKS[kernel]
    if parameter in blocks:
        return f"tensordesc<fp16{blocks[parameter]}>"
    return "i32" if parameter in _SIZES else "*i32" if parameter == "offsets" else "*fp16"


def _milliseconds(compile_once: Callable[[], Any]) -> float:
    start = time.perf_counter()
    compile_once()
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    print(f"Triton {triton.__version__}; median of {_RUNS}, after a first compile in the process")
    print(f"{'':14}{'target':>8}{'plain, ms':>11}{'ours, ms':>10}{'ratio':>7}")
    for sm in (90, 100):
        for name in KERNELS:
            both = compilers(name, sm)
            runs = [[_milliseconds(it) for it in both] for _ in range(1 + _RUNS)]
            plain, ours = map(statistics.median, zip(*runs[1:], strict=True))
            # Round by round, since the host's speed drifts.
            ratio = statistics.median(second / first for first, second in runs[1:])
            print(f"{name:14}{f'sm_{sm}':>8}{plain:11.0f}{ours:10.0f}{ratio:7.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_ALWAYS_COMPILE="1")
        main()
