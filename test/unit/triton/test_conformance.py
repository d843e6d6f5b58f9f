"""A sample of the suite that test/gpu/test_triton_conformance.py runs, here in the simulator."""

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("triton")

from triton_conformance import CASES, SIGNATURE, SIZE, TILE_BYTES

import clc_passes as clc
from clc_passes.triton import compile

_GRID, _TILES = (3, 2, 2), 12
_UNWRITTEN = 0xA5
_NUMPY_TYPES = {"fp16": np.float16, "fp32": np.float32, "bf16": ml_dtypes.bfloat16}
_STRATEGIES = {"sm_90": "atomic", "sm_100": "clc"}
_SAMPLE = (
    "block_ops-fp32", "block_ops-int8", "atomics-int32", "dot-bf16", "callees-int32",
    "grid_ids-int32", "early_returns-int32",
)  # fmt: skip


def compiled(case, target, **options):
    kernel, dtype = CASES[case]
    return compile(kernel, SIGNATURE, {"DTYPE": dtype}, target, **options)


def output_of(kernel, case):
    """Two workers run all tiles. The inputs are small and not zero, so every sum is exact."""
    name = CASES[case][1].name
    values = np.random.default_rng(0).integers(1, 8, (2, (_TILES + 16) * SIZE.value))
    values[:, ::3] *= -1
    a, b = values.astype(_NUMPY_TYPES.get(name, name)).view(np.uint8)
    out = np.full((_TILES, TILE_BYTES.value), _UNWRITTEN, np.uint8)
    clc.check(kernel, a, b, out, grid=_GRID, workers=2, schedules=1)
    return out


def plain_output(case, target, num_warps=4):
    out = output_of(compiled(case, target, strategy="grid", num_warps=num_warps), case)
    assert len({tile.tobytes() for tile in out}) == _TILES, "each tile must leave its own mark"
    return out


@pytest.mark.parametrize("target", _STRATEGIES)
@pytest.mark.parametrize("case", _SAMPLE)
def test_gives_the_plain_kernels_bytes(case, target):
    kernel = compiled(case, target)
    assert kernel.metadata.clc_strategy == _STRATEGIES[target]
    np.testing.assert_array_equal(output_of(kernel, case), plain_output(case, target))


@pytest.mark.parametrize("case", _SAMPLE)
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
        np.testing.assert_array_equal(output_of(kernel, case), plain_output(case, target, 8))
