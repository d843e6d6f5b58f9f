"""Gluon kernels, partitions as roles, and programs of several blocks."""

import math

import pytest

pytest.importorskip("triton")

import gluon_forms as forms
import triton
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from benchmarks.harness import timing
from clc_passes.triton import compare, persistent
from kernels.gluon import blackwell_gemm, hopper_gemm

WIDTH = forms.WIDTH.value
STRATEGIES = ["clc", "clc-standin", "atomic", "static"]
GRIDS = [(1, 1, 1), (7, 3, 2), (701, 3, 2)]
GEMMS = {"sm_90a": hopper_gemm, "sm_100a": blackwell_gemm, "sm_103a": blackwell_gemm}


@pytest.fixture
def zeros(torch):
    return lambda *shape: torch.zeros(shape, dtype=torch.int32, device="cuda")


@pytest.fixture(params=STRATEGIES)
def strategy(request, target_for):
    target_for(request.param, needs_clusters=True)
    return request.param


@pytest.fixture
def example(target):
    return GEMMS.get(target) or pytest.skip(f"has no GEMM for {target}")


@pytest.mark.parametrize(
    ("num_ctas", "issuer", "options"),
    [(1, 1, {}), (2, 0, {}), (2, 2, {"claim": "late", "swizzle": 2}), (4, 1, {"flatten": True})],
)
def test_every_partition_gets_the_same_tiles(zeros, strategy, num_ctas, issuer, options):
    for grid, bound in [*((it, it[0]) for it in GRIDS), (GRIDS[-1], 500), (GRIDS[-1], 0)]:
        hits, histories = zeros(*grid[::-1], WIDTH), zeros(3, WIDTH)
        forms.roles[grid](
            hits, histories, zeros(1) + bound, issuer, strategy=strategy, num_ctas=num_ctas,
            **options,
        )  # fmt: skip
        assert (hits[:, :, :bound] == 3).all() and not hits[:, :, bound:].any()
        assert len(histories.unique()) == 1


@pytest.mark.parametrize("num_ctas", [1, 2])
def test_other_forms_run_each_tile_once(torch, zeros, strategy, num_ctas):
    grid, options = GRIDS[-1], {"strategy": strategy, "num_ctas": num_ctas}
    tiles = math.prod(grid)
    for kernel, others, times in [
        (forms.whole, [], 1),
        (forms.specialized_tile, [], 2),
        (forms.scheduler_warp, [zeros(WIDTH)], 1),
    ]:
        hits = zeros(tiles, WIDTH)
        kernel[grid](hits, *others, **options)
        assert (hits == times).all(), kernel
    forms.carrying[grid](totals := zeros(WIDTH), **options)
    assert (totals == tiles * torch.arange(WIDTH, device="cuda") + sum(range(tiles))).all()


@pytest.mark.parametrize("num_ctas", [1, 2])
def test_auto_tries_its_forms_on_a_wrapped_kernel(zeros, target_for, num_ctas):
    target_for("atomic", needs_clusters=True)
    hits, launches = zeros(40_000, WIDTH), 30
    for _ in range(launches):
        forms.whole[(len(hits),)](hits, num_ctas=num_ctas)
    assert (hits == launches).all()


def test_wrapped_copies_end_with_their_tile(torch, strategy):
    source = torch.randint(2**30, (20000 * 32, 32), dtype=torch.int32, device="cuda")
    bulk, staged = torch.zeros_like(source), torch.zeros_like(source)
    described = (
        TensorDescriptor.from_tensor(it, forms.BOX, forms.BOX_LAYOUT) for it in (source, bulk)
    )
    forms.bulk_copy[(20000,)](*described, strategy=strategy)
    forms.staged_copy[(20000,)](source, staged, strategy=strategy)
    assert torch.equal(bulk, source) and torch.equal(staged, source)


def test_triton_on_pairs_gives_the_plain_bits(torch, zeros, strategy):
    a, b = (torch.randn(4096, 4096, dtype=torch.float16, device="cuda") for _ in range(2))
    plain, ours, options = torch.empty_like(a), torch.zeros_like(a), {"num_ctas": 2}
    forms.matmul[32, 32](a, b, plain, 4096, 4096, 128, **options)
    options["strategy"] = strategy
    persistent(forms.matmul)[32, 32](a, b, ours, 4096, 4096, 128, **options)
    assert torch.equal(ours, plain)
    source = torch.randint(100, (5000, 32, 32), dtype=torch.int32, device="cuda")
    forms.row_sums[(5000,)](source, sums := zeros(5000, 32), **options)
    forms.column_sums[(5000,)](source, totals := zeros(32, 32), num_ctas=2)
    assert (sums == source.sum(2)).all() and (totals == source.sum(0)).all()


@pytest.mark.parametrize(
    "options", [{"strategy": "static"}, {"strategy": "static", "swizzle": 8}, {}]
)
def test_tritons_own_partitions_give_the_plain_bits(torch, target_for, options):
    target_for("static", needs_clusters=True)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    for n, k in [(128, 64), (1280, 192), (4096, 1024)]:
        a, b = (torch.randn(n, k, dtype=torch.float16, device="cuda") for _ in range(2))
        plain, ours, grid = a.new_empty(n, n), a.new_zeros(n, n), (n // 128, n // 128)
        forms.specialized_matmul[grid](a, b, plain, k, n, False)
        persistent(forms.specialized_matmul)[grid](a, b, ours, k, n, True, **options)
        assert torch.equal(ours, plain)


def test_gemm_matches_cublas(torch, example, strategy):
    for m, n, k in [(8, 8, 8), (1000, 1304, 712), (4096, 4096, 1024)]:
        a, b = (torch.randint(-2, 3, (it, k), device="cuda").half() for it in (m, n))
        assert torch.equal(example.gemm(a, b, strategy=strategy), a @ b.T)


def test_gemm_in_a_graph_and_under_compare(torch, example, tmp_path):
    a, b = (torch.randint(-2, 3, (4096, 256), device="cuda").half() for _ in range(2))
    example.gemm(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        c = example.gemm(a, b)
    for _ in range(3):
        a.copy_(a.roll(1, 0))
        graph.replay()
        assert torch.equal(c, a @ b.T)
    tiling = example.TILING
    table = compare(
        example.gemm_kernel, *tiling.arguments(a, b, c.zero_()), grid=tiling.grid(c),
        num_ctas=tiling.num_ctas, trace=tmp_path / "trace.json",
    )  # fmt: skip
    assert [row.output for row in table.rows.values()] == ["same"] * len(table.rows)
    assert {"plain", "auto", "atomic", "static"} <= table.rows.keys()


@pytest.mark.parametrize("form", ["roles on pairs", "gemm"])
def test_blackwell_protocol_beside_a_rival(torch, zeros, example, form):
    launches, grid = 10_000, (200, 3, 1)
    hits, histories, bound = zeros(600, WIDTH), zeros(3, WIDTH), zeros(1) + grid[0]
    a, b = (torch.randint(-2, 3, (it, 128), device="cuda").half() for it in (4096, 2560))
    expected, wrong = a @ b.T, zeros(1)
    for launch in range(launches):
        if launch % 8 == 0:
            timing.hold_sms(1 + launch // 8 % 40, 150)
        if form == "gemm":
            c = example.gemm(a, b, strategy="clc-standin")
            wrong += (c != expected).any()
            c.zero_()
        else:
            forms.roles[grid](hits, histories, bound, 1, strategy="clc-standin", num_ctas=2)
    assert not wrong.item() and len(histories.unique()) == 1
    assert form == "gemm" or (hits == 3 * launches).all()


@pytest.mark.parametrize(("partition", "blocks"), [(None, 1), (None, 2), (0, 1), (1, 1)])
def test_pieces_are_joined(torch, strategy, partition, blocks):
    rows = torch.randint(-99, 99, (9000, WIDTH), dtype=torch.int32, device="cuda")
    offsets = [0, 3, 3, 7000, *range(7100, 9001, 19)]
    sums, turns = rows.new_zeros(len(offsets) - 1, WIDTH), rows.new_zeros(1)
    forms.segment_sums[(len(sums),)](
        rows, rows.new_tensor(offsets), sums, turns, partition, num_ctas=blocks, strategy=strategy
    )
    parts = rows.tensor_split(offsets[1:-1])
    assert torch.equal(sums, torch.stack([it.sum(0) for it in parts]).int())
