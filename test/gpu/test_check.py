"""`clc.check` gives the outputs that the GPU does."""

import numpy as np
import ptx_cases
import pytest

import clc_passes as clc

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402
from triton_conformance import CASES, SIZE, TILE_BYTES  # noqa: E402

from clc_passes.triton import persistent  # noqa: E402

_THREADS = 640


@pytest.fixture(autouse=True)
def _needs_hopper(target_for):
    target_for("grid", needs_clusters=True)


@triton.jit
def _instructions(words, out, ASSEMBLY: tl.constexpr, COUNT: tl.constexpr):
    threads = tl.program_id(0) * 128 + tl.arange(0, 128)
    addresses = [(words + 3 * threads).to(tl.int64), (out + COUNT * threads).to(tl.int64)]
    tl.inline_asm_elementwise(ASSEMBLY, "=r,l,l", addresses, tl.int32, is_pure=False, pack=1)


def test_each_instruction_gives_the_same_bits(torch):
    cases, words = ptx_cases.CASES, ptx_cases.inputs(_THREADS)
    ours = np.zeros((_THREADS, len(cases)), np.uint64)
    on_gpu = [torch.from_numpy(it.view(np.int64)).cuda() for it in (words, ours)]
    assembly = ptx_cases.assembly(cases, "$1", "$2") + "\nmov.b32 $0, 0;"
    compiled = _instructions[(_THREADS // 128,)](*on_gpu, assembly, len(cases))
    theirs = on_gpu[1].cpu().numpy().view(np.uint64)
    clc.check(compiled, words, ours, grid=_THREADS // 128, schedules=1)
    wrong = []
    for index, case in enumerate(cases):
        if len(rows := np.flatnonzero(ptx_cases.differing(case, ours[:, index], theirs[:, index]))):
            numbers = [*words[rows[0]], theirs[rows[0], index], ours[rows[0], index]]
            wrong.append(f"{case}: {len(rows)} rows; a, b, c, GPU, CPU: {list(map(hex, numbers))}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("case", ["block_ops-int32", "atomics-fp32", "early_returns-int32"])
def test_a_persistent_kernel_gives_the_same_bits(case, torch):
    kernel, dtype = CASES[case]
    # Powers of two, so that an approximate quotient is exact.
    values = np.random.default_rng(0).choice([-4, -1, 1, 2, 8], (2, 6 * SIZE.value))
    a, b = values.astype(dtype.name.replace("fp", "float")).view(np.uint8)
    ours = np.zeros((6, TILE_BYTES.value), np.uint8)
    on_gpu = [torch.from_numpy(it).cuda() for it in (a, b, ours)]
    compiled = persistent(kernel, strategy="atomic", max_workers=2)[(3, 2)](*on_gpu, dtype)
    clc.check(compiled, a, b, ours, grid=(3, 2), schedules=1)
    assert ours.any()
    np.testing.assert_array_equal(ours, on_gpu[2].cpu().numpy())


@triton.jit
def _transpose(source, target):
    row, column = tl.program_id(0) * 32, tl.program_id(1) * 64
    target.store([column, row], source.load([row - 8, column]).T * 3)


def test_tensor_copies_swizzle_and_clip_alike(torch):
    x = np.random.default_rng(0).normal(size=(72, 104)).astype(np.float16)
    ours = np.ones((104, 72), np.float16)
    source, target = torch.from_numpy(x).cuda(), torch.from_numpy(ours).cuda()
    maps = [TensorDescriptor.from_tensor(*it) for it in ((source, [32, 64]), (target, [64, 32]))]
    clc.check(_transpose[(3, 2)](*maps), x, ours, grid=(3, 2), schedules=1)
    np.testing.assert_array_equal(ours, target.cpu().numpy())
