"""With `warp_specialize=True`, the loop over tiles lies inside Triton's partitions."""

import re

import pytest

pytest.importorskip("triton")

from gluon_forms import specialized_matmul

import clc_passes as clc
from clc_passes.triton import compile
from clc_passes.triton.version import triton_release

SIGNATURE = dict.fromkeys("abc", "*fp16:16") | dict.fromkeys("kn", "i32:16")
HAS_OWN_CLC = triton_release() >= (3, 9)


def compiled(target, specialize=True, **options):
    return compile(specialized_matmul, SIGNATURE, {"SPECIALIZE": specialize}, target, **options)


def loops_over_tiles(kernel):
    """Whether the partition that loads has a loop around its K loop, or fused with it."""
    parts = re.split(r"\bdefault \{|\bpartition\d\(", kernel.asm["ttgir"])[1:]
    loading = next(it for it in parts if "async_tma_copy_global_to_local" in it)
    return "arith.divui" in loading or "clc_load_result" in loading


@pytest.mark.parametrize(
    ("target", "options"),
    [("sm_90", {"strategy": "static"}), ("sm_100", {"strategy": "atomic", "flatten": True})],
)
def test_runs(target, options):
    assert loops_over_tiles(compiled(target, **options))


@pytest.mark.skipif(not HAS_OWN_CLC, reason="Triton cannot split a loop that asks for tiles")
@pytest.mark.parametrize("options", [{"swizzle": 4}, {"specialize": False, "flatten": True}])
def test_clc(options):
    kernel = compiled("sm_100", **options)
    assert kernel.metadata.clc_strategy == "clc" and loops_over_tiles(kernel)


def test_a_late_claim_keeps_the_tiles_apart():
    kernel = compiled("sm_100", claim="late")
    assert "try_cancel" in kernel.asm["ptx"] and not loops_over_tiles(kernel)


def test_hopper_needs_a_stride():
    with pytest.raises(clc.CompileError, match="only under a stride; use strategy 'static'"):
        compiled("sm_90", strategy="atomic")
