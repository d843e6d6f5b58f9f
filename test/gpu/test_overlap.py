"""Executions that overlap in every way that CUDA allows still run all of their tiles."""

import contextlib

import pytest
from cuda.bindings import driver as cuda
from overlapping import capture, instantiate, overlap_executables

from benchmarks.harness import timing
from clc_passes.runtime.device import check, current_device

TILES = 300
ROUNDS = 10_000


@pytest.fixture(scope="module")
def green_contexts():
    timing.gpu_target()
    device = check(cuda.cuDeviceGet(current_device().ordinal))
    sms = cuda.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = check(cuda.cuDeviceGetDevResource(device, sms))
    parts = check(cuda.cuDevSmResourceSplitByCount(2, whole, 0, 8))
    descriptions = [check(cuda.cuDevResourceGenerateDesc([it], 1)) for it in parts[:2]]
    greens = [check(cuda.cuGreenCtxCreate(it, device, 1)) for it in descriptions]
    return [check(cuda.cuCtxFromGreenCtx(it)) for it in greens]


@contextlib.contextmanager
def inside(context):
    check(cuda.cuCtxPushCurrent(context))
    yield
    cuda.cuCtxPopCurrent()


@pytest.fixture(params=["atomic", "clc-standin", "triton"])
def counting(request, census):
    """A function that launches on a stream, and one that checks a number of launches."""
    if request.param != "triton":
        counter = census(request.param, "max_workers = 4 : i32")
        arguments = counter.arguments((TILES, 1, 1))

        def launch(stream):
            counter.kernel.launch(*arguments, grid=TILES, stream=stream)

        return launch, lambda launches: counter.check(arguments, launches)

    torch, triton = request.getfixturevalue("torch"), pytest.importorskip("triton")
    import triton.language as tl

    from clc_passes.triton import persistent

    @persistent(max_workers=4)
    @triton.jit
    def count(hits):
        tl.atomic_add(hits + tl.program_id(0), 1)

    hits = torch.zeros(TILES, dtype=torch.int32, device="cuda")
    compiled = count.warmup(hits, grid=(TILES,))[TILES, 1, 1]

    def check_hits(launches):
        assert hits.tolist() == [launches] * TILES

    return lambda stream: compiled(hits, stream=stream), check_hits


def test_executables_clones_streams_and_green_contexts(counting, green_contexts):
    launch, check_launches = counting
    streams = [timing.new_stream() for _ in range(4)]
    graph = capture(launch, streams[0])
    executables = [instantiate(it) for it in (graph, graph, check(cuda.cuGraphClone(graph)))]
    for round_ in range(ROUNDS):
        for index, executable in enumerate(executables):
            check(cuda.cuGraphLaunch(executable, streams[(index + round_) % 3]))
        launch(streams[3])
        for context in green_contexts:
            with inside(context):
                launch(0)
    timing.synchronize()
    check_launches(6 * ROUNDS)


def test_more_executables_than_seats(counting):
    launch, check_launches = counting
    check_launches(overlap_executables(launch, executables=12, rounds=200))


def test_a_launch_stays_in_the_current_green_context(census, green_contexts):
    counter = census("atomic")
    arguments = counter.arguments((TILES, 1, 1))
    counter.kernel.launch(*arguments, grid=TILES)
    timing.synchronize()
    with inside(green_contexts[0]):
        timing.delay(0, 200_000)
        counter.kernel.launch(*arguments, grid=TILES)
        assert cuda.cuStreamQuery(0)[0] == cuda.CUresult.CUDA_ERROR_NOT_READY
        check(cuda.cuStreamSynchronize(0))
    counter.check(arguments, launches=2)
