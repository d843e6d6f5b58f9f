"""The suite that test/gpu/test_triton_conformance.py runs, compiled for three chips."""

import pytest

pytest.importorskip("triton")

from triton_conformance import CASES, SIGNATURE

from clc_passes.triton import compile

_SCHEDULERS = {
    "sm_90": ("atomic", "ptx", "%clock"),
    "sm_100": ("clc", "ptx", "clusterlaunchcontrol.try_cancel"),
    "gfx942": ("atomic", "amdgcn", "s_memrealtime"),
}


@pytest.mark.parametrize("target", _SCHEDULERS)
@pytest.mark.parametrize("case", CASES)
def test_compiles_with_its_scheduler(case, target, monkeypatch):
    # Triton's AMD back end fails on atomic_xchg as a buffer op, in plain kernels too.
    monkeypatch.setenv("AMDGCN_USE_BUFFER_ATOMICS", "0")
    kernel, dtype = CASES[case]
    strategy, format, instruction = _SCHEDULERS[target]
    compiled = compile(kernel, SIGNATURE, {"DTYPE": dtype}, target)
    assert compiled.metadata.clc_strategy == strategy
    assert instruction in compiled.asm[format]
    assert compiled.kernel.startswith(b"\x7fELF")


@pytest.mark.parametrize("target", _SCHEDULERS)
@pytest.mark.parametrize("case", ["dot-fp16", "one_dot-fp16"])
def test_compiles_flattened(case, target):
    kernel, dtype = CASES[case]
    options = {"strategy": "atomic", "flatten": True, "num_warps": 8}
    compiled = compile(kernel, SIGNATURE, {"DTYPE": dtype}, target, **options)
    assert "tt.flatten" in compiled.asm["ttir"] and "atomicrmw add" in compiled.asm["llir"]
