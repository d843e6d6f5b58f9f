"""A launch's memory is torch's, and goes when its graph goes. These tests need the GPU alone."""

import gc
import os
import time

import numpy as np
import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from cuda.bindings import driver as cuda  # noqa: E402
from overlapping import capture  # noqa: E402

from benchmarks.harness import timing  # noqa: E402
from clc_passes.runtime import DeviceArray  # noqa: E402
from clc_passes.triton import persistent  # noqa: E402

pytestmark = pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU alone")

MIB = 2**20


@triton.jit
def products(a, b, offsets, out):
    group, row, depth = tl.program_id(0), tl.arange(0, 128), tl.arange(0, 64)
    total = tl.zeros([128, 128], tl.float32)
    for first in range(tl.load(offsets + group), tl.load(offsets + group + 1), 64):
        left = tl.load(a + (first + depth)[None, :] * 128 + row[:, None])
        total = tl.dot(left, tl.load(b + (first + depth)[:, None] * 128 + row[None, :]), total)
    tl.store(out + group * 16384 + row[:, None] * 128 + row[None, :], total)


class Products:
    def __init__(self):
        self.split = persistent(products, split=True)
        self.offsets = torch.tensor([0, 2**10, 2**16, 2**17], device="cuda", dtype=torch.int32)
        self.ones = torch.ones(2**17, 128, device="cuda", dtype=torch.float16)
        self.out = torch.empty(3, 128, 128, device="cuda")
        self.launch(products)
        torch.cuda.reset_peak_memory_stats()
        self.launch(self.split)
        self.workspace = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    def launch(self, kernel):
        return kernel[(3,)](self.ones, self.ones, self.offsets, self.out, num_warps=8)

    def check(self):
        assert (self.out == self.offsets.diff()[:, None, None]).all()


@pytest.fixture(scope="module")
def work():
    return Products()


def used_bytes():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free


def test_a_workspace_shows_in_torchs_figures(work):
    assert work.workspace > 4 * MIB


def test_100_graphs_in_one_pool_take_one_workspace_and_give_it_back(work):
    def held_and_left(kernel):
        before, pool, graphs = used_bytes(), torch.cuda.graph_pool_handle(), []
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(100):
                graphs.append(torch.cuda.CUDAGraph())
                graphs[-1].capture_begin(pool)
                work.launch(kernel)
                graphs[-1].capture_end()
        work.out.zero_()
        graphs[50].replay()
        work.check()
        held = used_bytes() - before
        graphs.clear()
        return held, used_bytes() - before

    plain, ours = held_and_left(products), held_and_left(work.split)
    print(
        f"MiB held and left: plain {[it / MIB for it in plain]}, ours {[it / MIB for it in ours]}"
    )
    assert ours[0] <= plain[0] + work.workspace + 10 * MIB
    assert ours[1] <= plain[1] + 4 * MIB


def test_32_streams_take_one_workspace_each(work):
    streams = [torch.cuda.Stream() for _ in range(32)]
    before = used_bytes()
    for _ in range(20):
        for stream in streams:
            with torch.cuda.stream(stream):
                work.launch(work.split)
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    print(f"MiB: one workspace {work.workspace / MIB}, 32 streams {(total - free - before) / MIB}")
    assert total - free - before <= 32 * (work.workspace + 2 * MIB)
    assert used_bytes() - before <= 8 * MIB


def test_a_graph_that_torch_does_not_know_keeps_its_own_workspace(work):
    compiled, stream = work.launch(work.split)[3, 1, 1], timing.new_stream()
    arguments, before = (work.ones, work.ones, work.offsets, work.out), used_bytes()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        graph = capture(lambda it: compiled(*arguments, stream=it), stream)
    assert used_bytes() - before > work.workspace // 2
    cuda.cuGraphDestroy(graph)
    for _ in range(100):  # The driver reports a graph's end from a thread of its own.
        work.launch(work.split)
        torch.cuda.synchronize()
    assert used_bytes() - before <= 4 * MIB


def test_memory_may_be_freed_during_a_capture(work):
    """Each capture takes back the workspace of the graph before it."""
    compiled, stream = work.launch(work.split)[3, 1, 1], timing.new_stream()
    arguments, before = (work.ones, work.ones, work.offsets, work.out), used_bytes()

    def launch(stream):
        arrays.clear()
        compiled(*arguments, stream=stream)

    for _ in range(20):
        arrays = [DeviceArray(np.zeros(2**20))]
        cuda.cuGraphDestroy(capture(launch, stream))
        time.sleep(0.01)  # The driver reports a graph's end from a thread of its own.
    assert used_bytes() - before < 3 * work.workspace


@triton.jit
def add_one(x):
    places = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(x + places, tl.load(x + places) + 1)


def test_kernels_run_when_torchs_cache_holds_all_memory(work):
    kernel, x = persistent(add_one), torch.zeros(2**23, device="cuda")
    kernel[(64,)](x), x.zero_().eq(20).all(), work.check()
    held, size = [], 2**34
    while size >= 2**19:
        try:
            held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            size //= 2
    held.clear()
    for _ in range(20):
        kernel[(2**16,)](x)
        work.launch(work.split)
    torch.cuda.empty_cache()
    assert x.eq(20).all()
    work.check()
