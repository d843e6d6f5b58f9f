"""Launches that may overlap never share a tile counter, and counters are not lost."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda.bindings import driver as cuda

from benchmarks.harness import timing
from clc_passes.runtime.allocators import DriverAllocator


@pytest.fixture(params=["atomic", "clc-standin"])
def counter(request, census):
    timing.gpu_target()
    return census(request.param, "max_workers = 2 : i32")


@pytest.fixture
def allocations(monkeypatch):
    """The sizes that the library has asked of the driver."""
    sizes, allocate = [], DriverAllocator.allocate
    monkeypatch.setattr(
        DriverAllocator, "allocate", lambda own, size: sizes.append(size) or allocate(own, size)
    )
    return sizes


def _tensors(torch, counter, tiles):
    tensors = counter.arguments((tiles, 1, 1), to_device=lambda it: torch.from_numpy(it).cuda())
    torch.cuda.synchronize()
    return tensors


def _captured(torch, counter, arguments, tiles):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter.kernel.launch(*arguments, grid=tiles)
    return graph


def test_interleaved_streams(counter):
    jobs = [(tiles, timing.new_stream(), counter.arguments((tiles, 1, 1))) for tiles in (50, 70)]
    for _, stream, _ in jobs:
        timing.delay(stream, 20_000)
    for _ in range(200):
        for tiles, stream, arguments in jobs:
            counter.kernel.launch(*arguments, grid=tiles, stream=stream)
    for _, _, arguments in jobs:
        counter.check(arguments, launches=200)


@pytest.mark.parametrize("stream", ["own", "shared", "per-thread"])
def test_threads(counter, stream):
    def work(tiles, handle):
        arguments = counter.arguments((tiles, 1, 1))
        for _ in range(300):
            counter.kernel.launch(*arguments, grid=tiles, stream=handle)
        counter.check(arguments, launches=300)

    handles = {
        "own": [timing.new_stream() for _ in range(8)],
        "shared": [timing.new_stream()] * 8,
        "per-thread": [int(cuda.CU_STREAM_PER_THREAD)] * 8,
    }
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(500, 508), handles[stream]))


def test_graph_replays_with_an_eager_launch_between(torch, counter):
    in_graph, eager = _tensors(torch, counter, 10), _tensors(torch, counter, 7)
    graph = _captured(torch, counter, in_graph, 10)  # also the kernel's first launch
    for _ in range(3):
        graph.replay()
        counter.kernel.launch(*eager, grid=7)
    counter.check(in_graph, launches=3)
    counter.check(eager, launches=3)


def test_graphs_from_one_stream_replay_concurrently(torch, counter):
    sizes = (3000, 3001, 3002)
    arguments = [_tensors(torch, counter, tiles) for tiles in sizes]
    graphs = [_captured(torch, counter, *it) for it in zip(arguments, sizes, strict=True)]
    streams = [torch.cuda.Stream() for _ in graphs]
    for turn in range(30):
        for index, graph in enumerate(graphs):
            with torch.cuda.stream(streams[(index + turn) % 3]):
                graph.replay()
    torch.cuda.synchronize()
    for tensors in arguments:
        counter.check(tensors, launches=30)


def test_destroyed_graphs_give_their_counters_back(torch, counter, allocations):
    arguments = _tensors(torch, counter, 10)
    gc.collect()  # Torch spoils a capture if it destroys another test's graph during it.
    for _ in range(60):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(600):
                counter.kernel.launch(*arguments, grid=10)
        graph.replay()
        torch.cuda.synchronize()
        del graph
        gc.collect()
    counter.check(arguments, launches=60 * 600)
    assert len(allocations) <= 1


def test_short_lived_streams(counter, allocations):
    arguments = counter.arguments((300, 1, 1))
    for _ in range(3000):
        stream = timing.new_stream()
        counter.kernel.launch(*arguments, grid=300, stream=stream)
        cuda.cuStreamDestroy(stream)  # The kernel may still be running.
    counter.check(arguments, launches=3000)
    assert len(allocations) <= 1


def test_100000_launches_take_no_more_counters(census, allocations):
    counter, stream = census("atomic"), timing.new_stream()
    arguments = counter.arguments((10, 1, 1))
    counter.kernel.launch(*arguments, grid=10, stream=stream)
    allocations.clear()
    for _ in range(99_999):
        counter.kernel.launch(*arguments, grid=10, stream=stream)
    counter.check(arguments, launches=100_000)
    assert not allocations
