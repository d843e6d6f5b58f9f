"""Persistent Triton kernels, launched in the ways that Triton users launch kernels."""

from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from clc_passes.triton import compile, persistent, tiles
from kernels.triton.attention import attention
from kernels.triton.column_sums import column_sums
from kernels.triton.grouped_gemm import grouped_gemm
from kernels.triton.matmul import matmul


@pytest.fixture(params=["atomic", "static", "grid", "clc-standin", "clc"])
def strategy(request, target_for):
    target_for(request.param)
    return request.param


@persistent
@triton.jit
def count(hits, BLOCK: tl.constexpr = 1):
    row = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    tile = row * tl.num_programs(0) + tl.program_id(0)
    tl.atomic_add(hits + tile * BLOCK + tl.arange(0, BLOCK), 1, sem="relaxed")


def _zeros(torch, *shape):
    return torch.zeros(shape, dtype=torch.int32, device="cuda")


@pytest.mark.parametrize(
    "options", [{}, {"swizzle": 4, "claim": "early"}, {"flatten": True}], ids=str
)
def test_each_tile_runs_once(torch, strategy, options):
    for x, y, z in [(1, 1, 1), (0, 3, 1), (1 << 20, 1, 1), (37, 61, 5), (1, 5000, 2)]:
        hits = _zeros(torch, x * y * z + 1)
        for _ in range(3):
            count[x, y, z](hits, strategy=strategy, **options)
        assert (hits[:-1] == 3).all() and hits[-1] == 0


@persistent
@triton.jit
def carry(totals):
    total, lanes, turns = tl.zeros([], tl.int64), tl.zeros([64], tl.int64), 0
    for turn in range(tiles()):
        total += tl.program_id(0)
        lanes += tl.arange(0, 64)
        turns = turn + 1
    tl.atomic_add(totals, total)
    tl.atomic_add(totals + 1, tl.sum(lanes))
    tl.atomic_add(totals + 2, turns)
    tl.atomic_max(totals + 3, tl.num_programs(0))
    tl.atomic_add(totals + 4, 1)


@pytest.mark.parametrize("flatten", [False, True])
def test_values_are_carried(torch, strategy, flatten):
    size, totals = 100_000, _zeros(torch, 5).long()
    workers = None if strategy in ("grid", "clc") else 11
    carry[(size,)](totals, strategy=strategy, max_workers=workers, flatten=flatten)
    assert totals[:4].tolist() == [sum(range(size)), size * sum(range(64)), size, size]
    assert workers in (None, totals[4])


def test_concurrent_streams_and_threads(torch):
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            hits = _zeros(torch, 50_000)
            for _ in range(50):
                count[(len(hits),)](hits, max_workers=64)
            return bool((hits == 50).all())

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(6)))


def test_graphs_replay_side_by_side(torch):
    hits = _zeros(torch, 2, 50_000)
    count[(1,)](_zeros(torch, 1), max_workers=64)
    graphs = [torch.cuda.CUDAGraph() for _ in hits]
    for graph, own in zip(graphs, hits, strict=True):
        with torch.cuda.graph(graph):
            count[(len(own),)](own, max_workers=64)
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(20):
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    assert (hits == 20).all()


def test_dependent_launches_share_a_counter(torch, target_for):
    target_for("atomic", needs_clusters=True)
    hits = _zeros(torch, 50_000)
    for _ in range(200):
        count[(len(hits),)](hits, launch_pdl=True, max_workers=64)
    assert (hits == 200).all()


def test_autotune_picks_among_strategies(torch):
    configs = [
        triton.Config({"BLOCK": block, "strategy": strategy})
        for block, strategy in [(32, "atomic"), (64, "static"), (128, "grid")]
    ]
    tuned = triton.autotune(configs, key=[], reset_to_zero=["hits"])(count)
    hits = _zeros(torch, 1 << 16)
    compiled = tuned[lambda meta: (len(hits) // meta["BLOCK"],)](hits)
    assert (hits == 1).all()
    assert compiled.metadata.clc_strategy == tuned.best_config.kwargs["strategy"]


def test_a_kernel_compiled_ahead_of_time_launches(torch, target):
    hits = _zeros(torch, 9000 * 4)
    compile(count, {"hits": "*i32"}, {"BLOCK": 4}, target)[100, 90, 1](hits, 4)
    assert (hits == 1).all()


@triton.jit
def tma_matmul(a, b, c, k):
    """`a` and `b` are described on the host, and the output on the device."""
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros([128, 128], tl.float32)
    for depth in range(0, k, 64):
        total = tl.dot(a.load([row, depth]), b.load([depth, column]), total)
    own = tl.make_tensor_descriptor(c + row * k, [128, k], [k, 1], [128, 128])
    own.store([0, column], total.to(tl.float16))


def test_tensor_descriptors(torch, strategy, target_for):
    target_for(strategy, needs_clusters=True)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    a, b = torch.randint(-2, 3, (2, 4096, 4096), device="cuda").half()
    c = torch.full_like(a, torch.nan)
    inputs = TensorDescriptor.from_tensor(a, [128, 64]), TensorDescriptor.from_tensor(b, [64, 128])
    persistent(tma_matmul, strategy=strategy)[32, 32](*inputs, c, 4096)
    assert torch.equal(c, (a.double() @ b.double()).half())


@persistent(flatten=True)
@triton.jit
def pointer_matmul(a, b, c, hits, depth, SIDE: tl.constexpr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros([64, 64], tl.float32)
    for first in range(0, depth, 32):
        inner = first + tl.arange(0, 32)
        left = tl.load(a + rows * SIDE + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * SIDE + columns), total)
    tl.store(c + rows * SIDE + columns, total)
    tl.atomic_add(hits + tl.program_id(0) * tl.num_programs(1) + tl.program_id(1), 1)


@pytest.mark.filterwarnings("error:flatten=True is ignored")
@pytest.mark.parametrize("claim", ["early", "late"])
@pytest.mark.parametrize("workers", [None, 2, 7])
def test_a_flattened_loop_of_any_length(torch, workers, claim):
    """Also where the inner loop is empty, or shorter than its pipeline."""
    a, b = torch.randint(-2, 3, (2, 4096, 4096), device="cuda").half()
    for depth in (-64, -32, 0, 32, 64, 96, 512):
        c, hits = torch.full_like(a, torch.nan).float(), _zeros(torch, 64, 64)
        options = {"strategy": "atomic", "max_workers": workers, "claim": claim, "num_stages": 4}
        pointer_matmul[64, 64](a, b, c, hits, depth, len(a), **options)
        assert (hits == 1).all()
        used = max(depth, 0)
        assert torch.equal(c.double(), a[:, :used].double() @ b[:used].double())


@persistent(flatten=True, strategy="atomic", max_workers=3)
@triton.jit
def locked_in_place(x, lock, steps):
    tile = x + tl.program_id(0) * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(tile, 2 * tl.load(tile))
    tl.debug_barrier()
    total = tl.zeros([64, 64], tl.float32)
    for _ in range(steps):
        total = tl.dot(tl.load(tile), tl.load(tile), total)
    tl.store(tile, total.to(tl.float16))
    tl.atomic_xchg(lock, 0)


@pytest.mark.filterwarnings("ignore:flatten=True is ignored")
def test_flatten_keeps_a_tiles_lock_and_its_own_stores(torch):
    x = torch.randint(-1, 2, (100, 64, 64), device="cuda").half()
    expected = 3 * (2 * x.double()) @ (2 * x.double())
    locked_in_place[(len(x),)](x, _zeros(torch, 1), 3)
    assert torch.equal(x.double(), expected)


def test_the_most_tiles_in_runs(torch):
    """Indices pass 2^31 on the way to finding that no tile is left."""
    for strategy in ("atomic", "static"):
        size, totals = 2**31 - 1, _zeros(torch, 5).long()
        carry[(size,)](totals, strategy=strategy, flatten=True)
        assert (totals[0], totals[2]) == (size * (size - 1) // 2, size)


def _random(torch, *shape):
    return torch.randn(shape, device="cuda").half()


def _offsets(torch, sizes):
    return torch.tensor([0, *sizes], device="cuda").cumsum(0).int()


def _assert_close(found, expected):
    assert (found.double() - expected).abs().max() < 2e-3 * expected.abs().max()


@pytest.mark.parametrize("flatten", [False, True])
def test_matmul(torch, strategy, flatten):
    a, b = _random(torch, 4000, 400), _random(torch, 400, 3024)
    _assert_close(matmul(a, b, strategy=strategy, flatten=flatten), a.double() @ b.double())


@pytest.mark.parametrize("flatten", [False, True])
def test_grouped_gemm(torch, strategy, flatten):
    sizes = [0, 1, 5000, 128, 0, 777, 3000]
    x, weights = _random(torch, sum(sizes), 208), _random(torch, len(sizes), 208, 1040)
    expected = [
        rows @ it for rows, it in zip(x.double().split(sizes), weights.double(), strict=True)
    ]
    found = grouped_gemm(x, weights, _offsets(torch, sizes), strategy=strategy, flatten=flatten)
    _assert_close(found, torch.cat(expected))


@pytest.mark.parametrize("flatten", [False, True])
def test_attention(torch, strategy, flatten):
    lengths = [1, 1500, 0, 128, 333, 2048]
    q, k, v = _random(torch, 3, sum(lengths), 8, 64)
    offsets = _offsets(torch, lengths)
    found = attention(q, k, v, offsets, max(lengths), strategy=strategy, flatten=flatten)
    split = [it.double().transpose(0, 1).split(lengths, 1) for it in (q, k, v, found)]
    for *inputs, own in zip(*split, strict=True):
        if own.numel():
            attend = torch.nn.functional.scaled_dot_product_attention
            _assert_close(own, attend(*inputs, is_causal=True))


@pytest.mark.parametrize("flatten", [False, True])
def test_column_sums(torch, strategy, flatten):
    x = _random(torch, 100_001, 256)
    _assert_close(column_sums(x, strategy=strategy, flatten=flatten), x.double().sum(0))
