"""The CuTe DSL kernels, through the host launch that the adapter rewrites."""

import functools
import importlib.util
import math
import os
from threading import Thread

import pytest
import ragged_sums
from cuda.bindings import driver
from overlapping import overlap_executables

from benchmarks.harness import timing
from kernels.cute import library

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("cutlass") is None and "CLC_CUTE_LIBRARIES" not in os.environ,
    reason="needs CuTe DSL, or libraries that it exported",
)

EVERYTHING = 2**31 - 1
CENSUS = [
    {"strategy": strategy, **options}
    for strategy in ("auto", "static", "grid", "clc-standin")
    for options in ({}, {"cluster": (2, 2, 1), "swizzle": 3}, {"roles": True, "cluster": (2, 1, 1)})
] + [{"max_workers": 5}, {"dependent_launch": True}, {"roles": True}]
CENSUS += [
    {"even_tiles": True},
    {"even_tiles": True, "strategy": "static"},
    {"even_tiles": True, "roles": True, "cluster": (2, 1, 1)},
]
FEW_WORKERS = {"max_workers": 5}
SCATTER = [
    {"dtype": dtype, "bulk": bulk}
    for dtype in ("Float32", "Float16", "BFloat16")
    for bulk in (False, True)
]
HOPPER = [{"strategy": it} for it in ("auto", "static", "grid", "clc-standin")] + [
    {"cluster": 1, "tile_n": 128},
    {"cluster": 2, "tile_n": 192},
    {"cluster": 1, "tile_n": 64},
    {"split": False},
]
GEMM_SHAPES = [(1, 8, 8), (129, 264, 72), (1000, 1000, 1000), (4097, 3336, 200), (8200, 8200, 8)]
CUT_SHAPES = [(100, 200, 65536), (512, 520, 8200), (1792, 2560, 4096), (2304, 2048, 2048)]
RAGGED = ["auto", "static", "grid"]


def ids(options):
    return "-".join(f"{name}={value}" for name, value in options.items())


@pytest.fixture
def load(target_for, torch):
    torch.zeros(1, device="cuda")
    target = target_for("auto", needs_clusters=True)
    return lambda name, **options: library.load(f"kernels.cute.{name}", target, **options)


class Census:
    def __init__(self, torch, kernel, grid, limit=EVERYTHING):
        self.hits = torch.zeros(grid[::-1], dtype=torch.int32, device="cuda")
        self.totals = torch.zeros(5, dtype=torch.int32, device="cuda")
        self._kernel, self._grid, self._limit, self._torch = kernel, grid, limit, torch
        torch.cuda.synchronize()

    def launch(self, stream=0):
        pointers = self.hits.data_ptr(), self.totals.data_ptr()
        self._kernel(*pointers, *self._grid, self._limit, stream=stream)

    def check(self, times):
        self._torch.cuda.synchronize()
        expected = self._torch.zeros_like(self.hits)
        expected[..., : self._limit] = times
        assert self._torch.equal(self.hits, expected)
        assert self.totals.tolist() == [expected.sum().item(), 0, 96, 3, 1]


@pytest.mark.parametrize("options", CENSUS, ids=ids)
def test_each_tile_runs_once(torch, load, options):
    kernel = load("census", **options)
    for grid, limit in (((2, 2, 1), EVERYTHING), ((5000, 14, 3), EVERYTHING), ((600, 10, 2), 44)):
        census = Census(torch, kernel, grid, limit)
        for _ in range(3):
            census.launch()
        census.check(3 * (64 if options.get("roles") else 96))


@pytest.mark.parametrize("strategy", ["auto", "static", "grid"])
def test_empty_and_bad_grids(torch, load, strategy):
    kernel = load("census", strategy=strategy, cluster=(2, 2, 1), swizzle=3)
    kernel(0, 0, 0, 2, 1, EVERYTHING)
    for grid in ((3, 2, 1), (-2, 2, 1), (2**30, 2, 1)):
        with pytest.raises(RuntimeError, match="CUDA error 9"):
            kernel(0, 0, *grid, EVERYTHING)
    torch.cuda.synchronize()


def test_more_streams_than_own_a_counter(torch, load):
    census = Census(torch, load("census", **FEW_WORKERS), (3000, 1, 1))
    streams = [driver.cuStreamCreate(1)[1] for _ in range(300)]
    for stream in streams * 2:
        census.launch(int(stream))
    census.check(96 * 600)
    for stream in streams:
        driver.cuStreamDestroy(stream)


def test_short_lived_threads_on_their_own_default_streams(torch, load):
    census = Census(torch, load("census", **FEW_WORKERS), (3000, 1, 1))

    def work():
        census.launch(stream=int(driver.CU_STREAM_PER_THREAD))

    for _ in range(150):
        threads = [Thread(target=work) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    census.check(96 * 8 * 150)


@pytest.mark.parametrize("launches", [2, 970], ids=["few", "more-than-have-a-counter"])
def test_graphs_of_one_stream_replay_together(torch, load, launches):
    census = Census(torch, load("census", **FEW_WORKERS), (20000 // launches, 1, 1))
    captured, graphs = torch.cuda.Stream(), [torch.cuda.CUDAGraph() for _ in range(4)]
    for graph in graphs:
        with torch.cuda.graph(graph, stream=captured):
            for _ in range(launches):
                census.launch(captured.cuda_stream)
    for graph in graphs * 3:
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
        census.launch(captured.cuda_stream)
    census.check(96 * 12 * (launches + 1))


@pytest.mark.parametrize(("executables", "rounds"), [(3, 10_000), (12, 200)])
def test_executables_of_one_graph_overlap(torch, load, executables, rounds):
    census = Census(torch, load("census", **FEW_WORKERS), (300, 1, 1))
    census.check(96 * overlap_executables(census.launch, executables, rounds))


def test_called_straight_from_python(torch, target_for):
    cutlass = pytest.importorskip("cutlass")
    from kernels.cute import census as example

    def kernel(hits, totals, *sizes, stream):
        make, space = cutlass.cute.runtime.make_ptr, cutlass.AddressSpace.gmem
        pointers = [make(cutlass.Int32, it, space) for it in (hits, totals)]
        example.launch(*pointers, *sizes, driver.CUstream(stream), example.Config())

    target_for("auto", needs_clusters=True)
    census = Census(torch, kernel, (5000, 3, 1))
    census.launch()
    census.check(96)


@pytest.mark.parametrize("options", SCATTER, ids=ids)
def test_scatter_add(torch, load, options):
    kernel, dtype = load("scatter_add", **options), getattr(torch, options["dtype"].lower())
    for out_rows, count, width in ((1, 1, 8), (37, 1001, 136), (5003, 100_003, 520), (9, 0, 8)):
        # Small integers add exactly in any order.
        rows = torch.randint(-2, 3, (count, width), device="cuda").to(dtype)
        index = torch.randint(-1, out_rows + 1, (count,), device="cuda", dtype=torch.int32)
        padded = torch.ones(out_rows + 2, width, dtype=dtype, device="cuda")
        expected = padded.float().index_add(0, index + 1, rows.float())
        expected[[0, -1]] = 1
        kernel(padded[1].data_ptr(), index.data_ptr(), rows.data_ptr(), out_rows, count, width)
        assert torch.equal(padded.float(), expected)


def check_gemm(torch, kernel):
    for m, n, k in GEMM_SHAPES + CUT_SHAPES:
        a, b = (torch.randint(-3, 4, (it, k), device="cuda").bfloat16() for it in (m, n))
        padded = torch.full((m + 2, n), math.nan, dtype=torch.bfloat16, device="cuda")
        kernel(a.data_ptr(), b.data_ptr(), padded[1].data_ptr(), m, n, k)
        assert torch.equal(padded[1:-1], (a.double() @ b.double().T).bfloat16()), (m, n, k)
        assert padded[[0, -1]].isnan().all()


@pytest.mark.parametrize("options", HOPPER, ids=ids)
def test_hopper_gemm(torch, target, load, options):
    if target != "sm_90a":
        pytest.skip("needs sm_90a")
    check_gemm(torch, load("hopper_gemm", **options))


@pytest.mark.parametrize("strategy", ["clc", "atomic", "static", "grid"])
def test_blackwell_gemm(torch, target, load, strategy):
    if target not in ("sm_100a", "sm_103a"):
        pytest.skip("needs sm_100a or sm_103a")
    check_gemm(torch, load("blackwell_gemm", strategy=strategy))


def test_a_cut_gemm_gives_the_same_bits_beside_a_rival(torch, target, load):
    if target != "sm_90a":
        pytest.skip("needs sm_90a")
    kernel, (m, n, k) = load("hopper_gemm", strategy="auto"), CUT_SHAPES[1]
    a, b = (torch.randn(it, k, device="cuda").bfloat16() for it in (m, n))
    results = torch.full((1000, m, n), math.nan, dtype=torch.bfloat16, device="cuda")
    for run, c in enumerate(results):
        timing.hold_sms(1 + run % 100, 100)
        kernel(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k)
        torch.cuda.synchronize()
    assert (results == results[0]).all()


@pytest.fixture
def sums_with(torch, load):
    def build(strategy):
        kernel = load("segment_sum", strategy=strategy)

        def start(offsets, rows, sums, segments, stream):
            kernel(offsets.data_ptr(), rows.data_ptr(), sums.data_ptr(), segments, stream=stream)

        return functools.partial(ragged_sums.Sums, torch, start, 128)

    return build


@pytest.mark.parametrize("strategy", RAGGED)
def test_ragged_lengths(sums_with, strategy):
    ragged_sums.check_lengths(sums_with(strategy))


def test_1000_plans_beside_a_rival_give_the_same_bits(sums_with):
    ragged_sums.check_same_bits_beside_a_rival(sums_with("auto"))


def test_a_graph_plans_from_the_lengths_that_it_finds(sums_with):
    ragged_sums.check_graph_follows_the_lengths(sums_with("auto"))


def test_plans_in_graphs_of_one_stream_at_once(sums_with):
    ragged_sums.check_graphs_at_once(sums_with("auto"))


def test_executables_of_one_planned_graph_overlap(sums_with):
    sums = sums_with("auto")(kind="one long")
    overlap_executables(sums.launch, executables=3, rounds=300)
    sums.check()


@pytest.mark.parametrize("streams", ["own", "shared", "per-thread"])
def test_plans_from_threads(sums_with, streams):
    ragged_sums.check_threads(sums_with("auto"), streams)
