"""The number of a Triton kernel's workers, on a mock GPU of 10 SMs."""

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import clc_passes as clc
from clc_passes.hardware.occupancy import blocks_per_sm
from clc_passes.hardware.targets import find_target
from clc_passes.runtime import occupancy
from clc_passes.triton import persistent
from clc_passes.triton.internals.occupancy import resident_programs


@triton.jit
def product(a, b, c, steps, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    total = tl.zeros([SIZE, SIZE], tl.float32)
    for step in range(steps):
        total = tl.dot(tl.load(a + 4096 * step + at), tl.load(b + 4096 * step + at), total)
    tl.store(c + 4096 * tl.program_id(0) + at, total)


@pytest.fixture
def load(gpu, monkeypatch):
    def load(target, drivers_answer):
        gpu.target = target
        monkeypatch.setattr(occupancy, "resident_workers", lambda *_: drivers_answer)
        tensors = [triton.MockTensor(it) for it in (tl.float16, tl.float16, tl.float32)]
        kernel = persistent(product, strategy="static")
        compiled = kernel.warmup(*tensors, 64, 64, grid=(1,), num_stages=1)
        compiled._init_handles()
        return compiled

    return load


def test_programs_share_tensor_memory(load):
    kernel = load(GPUTarget("cuda", 100, 32), 10)
    assert (kernel.metadata.tmem_size, resident_programs(kernel, 0)) == (64, 10 * 8)
    kernel.n_regs = 168
    assert resident_programs(kernel, 0) == 10 * 3


def test_an_answer_of_none_is_worked_out_again_or_refused(load):
    kernel = load(GPUTarget("cuda", 90, 32), 0)
    blocks = blocks_per_sm(find_target("sm_90"), 4, kernel.metadata.shared, kernel.n_regs)
    assert resident_programs(kernel, 0) == 10 * blocks > 10
    kernel.metadata = kernel.metadata._replace(shared=300_000)
    with pytest.raises(clc.LaunchError, match=r"'product' does not fit .* 300000 bytes"):
        resident_programs(kernel, 0)


def test_registers_limit_the_programs_on_amd(load, monkeypatch):
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "0")  # With those, Triton imports torch.
    kernel = load(GPUTarget("hip", "gfx942", 64), None)
    kernel.metadata = kernel.metadata._replace(shared=0)
    waves_on_a_simd = int(kernel.asm["amdgcn"].split("; Occupancy: ")[1].split()[0])
    assert resident_programs(kernel, 0) == 10 * waves_on_a_simd < 80
