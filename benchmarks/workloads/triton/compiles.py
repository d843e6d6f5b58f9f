"""Compiles each Triton workload without a GPU, as a plain kernel and as a persistent one."""

import functools
from collections.abc import Callable
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from clc_passes.triton import compile
from kernels.triton import attention, grouped_gemm, matmul

from . import peers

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
