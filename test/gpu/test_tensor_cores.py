"""The checker's `mma` and `wgmma` give the bits that the GPU does."""

import numpy as np
import pytest

import clc_passes as clc

pytest.importorskip("triton")

from tensor_core_cases import BLOCKS, CASES, run_case


@pytest.mark.parametrize("name", CASES)
def test_the_same_bits(name, torch, target):
    if not target.startswith("sm_90"):
        pytest.skip("needs sm_90")
    words, ours = CASES[name].arrays()
    on_gpu = [torch.from_numpy(it).cuda() for it in (words, ours)]
    compiled = run_case[(BLOCKS,)](*on_gpu, **CASES[name].constants())
    clc.check(compiled, words, ours, grid=BLOCKS, schedules=1)
    theirs = on_gpu[1].cpu().numpy()
    if ".f64" in name:  # A NaN's payload is not modelled.
        ours, theirs = ours.view(np.float64), theirs.view(np.float64)
    np.testing.assert_array_equal(ours, theirs)
