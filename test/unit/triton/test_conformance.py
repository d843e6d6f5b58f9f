"""A sample of the suite that test/gpu/test_triton_conformance.py runs, here in the simulator."""

import math

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("triton")

from triton_conformance import CASES, SIGNATURE, SIZE, TILE_BYTES

import clc_passes as clc
from clc_passes.triton import compile

_FEW_TILES, _ALL_BRANCHES = (2, 1, 2), (5, 3, 2)
_UNWRITTEN = 0xA5
_NUMPY_TYPES = {"fp16": np.float16, "fp32": np.float32, "bf16": ml_dtypes.bfloat16}
_STRATEGIES = {"sm_90": "atomic", "sm_100": "clc"}
_SAMPLE = [
    ("block_ops-fp32", "sm_90", _FEW_TILES),
    ("block_ops-int8", "sm_100", _FEW_TILES),
    ("atomics-int32", "sm_90", _FEW_TILES),
    ("dot-bf16", "sm_100", _FEW_TILES),
    ("callees-int32", "sm_100", _ALL_BRANCHES),
    ("grid_ids-int32", "sm_90", _ALL_BRANCHES),
    ("early_returns-int32", "sm_100", _ALL_BRANCHES),
]


def compiled(case, target, **options):
    kernel, dtype = CASES[case]
    return compile(kernel, SIGNATURE, {"DTYPE": dtype}, target, **options)


def output_of(kernel, case, grid):
    """The inputs are small integers, so that every sum is exact, and none is zero."""
    name, tiles = CASES[case][1].name, math.prod(grid)
    values = np.random.default_rng(0).integers(1, 8, (2, (tiles + 16) * SIZE.value))
    values[:, ::3] *= -1
    a, b = values.astype(_NUMPY_TYPES.get(name, name)).view(np.uint8)
    out = np.full((tiles, TILE_BYTES.value), _UNWRITTEN, np.uint8)
    clc.check(kernel, a, b, out, grid=grid, workers=2, schedules=1)
    return out


def check_against_plain(kernel, case, target, grid):
    plain = compiled(case, target, strategy="grid", num_warps=kernel.metadata.num_warps)
    expected = output_of(plain, case, grid)
    assert len({it.tobytes() for it in expected}) == len(expected), "each tile must leave its mark"
    np.testing.assert_array_equal(output_of(kernel, case, grid), expected)


@pytest.mark.parametrize(("case", "target", "grid"), _SAMPLE, ids=[it[0] for it in _SAMPLE])
def test_gives_the_plain_kernels_bytes(case, target, grid):
    kernel = compiled(case, target)
    assert kernel.metadata.clc_strategy == _STRATEGIES[target]
    check_against_plain(kernel, case, target, grid)


@pytest.mark.parametrize("case", [it[0] for it in _SAMPLE])
def test_compiles_for_amd(case, monkeypatch):
    # Triton's AMD back end fails on atomic_xchg as a buffer op, in plain kernels too.
    monkeypatch.setenv("AMDGCN_USE_BUFFER_ATOMICS", "0")
    kernel = compiled(case, "gfx942")
    assert kernel.metadata.clc_strategy == "atomic" and "s_memrealtime" in kernel.asm["amdgcn"]
    assert kernel.kernel.startswith(b"\x7fELF")


@pytest.mark.parametrize("target", [*_STRATEGIES, "gfx942"])
@pytest.mark.parametrize("case", ["dot-fp16", "one_dot-fp16"])
def test_compiles_flattened(case, target):
    kernel = compiled(case, target, strategy="atomic", flatten=True, num_warps=8)
    assert "tt.flatten" in kernel.asm["ttir"] and "atomicrmw add" in kernel.asm["llir"]
    if target in _STRATEGIES:  # The simulator runs only NVIDIA's code.
        check_against_plain(kernel, case, target, _FEW_TILES)
