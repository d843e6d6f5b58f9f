"""`compare`, the choices of `auto`, and Triton's `tile_count` and `worker_id`."""

import json
import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from clc_passes.triton import compare, persistent, tile_count, tiles, worker_id  # noqa: E402


@triton.jit
def add_one(x, out, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, tl.load(x + places) + 1)


def test_the_arguments_are_left_alone_and_a_timeline_is_written(torch, tmp_path):
    x, trace = torch.zeros(2**24, device="cuda"), tmp_path / "trace.json"
    found = compare(add_one, x, x, grid=(2**17,), BLOCK=128, num_warps=1, trace=trace)
    assert not x.any()
    assert {it.output for it in found.rows.values()} == {"same"}
    assert f"auto chose {found.choice}: " in str(found)
    events = json.loads(trace.read_text())["traceEvents"]
    assert sum(it["ph"] == "X" for it in events) == 2**17


def test_a_kernel_that_depends_on_its_schedule_is_found_out(torch):
    @triton.autotune([triton.Config({"STEP": it}) for it in (1, 2)], [])
    @persistent
    @triton.jit
    def numbered(out, STEP: tl.constexpr):
        for before in range(tiles()):
            tl.store(out + tl.program_id(0), before * STEP + 1)

    found = compare(numbered, torch.zeros(50_000, device="cuda"), grid=lambda _: (50_000,))
    assert (found.rows["plain"].output, found.rows["auto"].output) == ("same", "DIFFERS")


@triton.jit
def half_product(a, b, c, depth):
    rows, columns = tl.arange(0, 32)[:, None], tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros([32, 32], tl.float16)
    for at in range(0, depth, 32):
        left = tl.load(a + rows * depth + at + tl.arange(0, 32)[None, :])
        total = tl.dot(left, tl.load(b + (at + rows) * 256 + columns), total, out_dtype=tl.float16)
    tl.store(c + rows * 256 + columns, total)


def test_a_derived_split_is_tried_and_judged_by_the_plain_kernels_rounding(torch):
    shapes = (32, 8192), (8192, 256), (32, 256)
    a, b, c = (torch.randn(it, device="cuda", dtype=torch.float16) for it in shapes)
    found = compare(half_product, a, b, c, 8192, grid=(8,))
    assert found.rows["auto"].output == "same"
    for row in (found.rows["split=True"], found.rows["forced cuts"]):
        assert row.output == "close" and 2**-10 < row.error < 3 * found.rounding


def test_every_launch_runs_once_while_auto_chooses_even_in_a_capture(torch):
    x, kernel = torch.zeros(2**22, device="cuda"), persistent(add_one)
    for _ in range(3):
        kernel[(2**15,)](x, x, 128)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[(2**15,)](x, x, 128)
    for _ in range(20):
        graph.replay()
        kernel[(2**15,)](x, x, 128)
    assert (x == 43).all()


@persistent
@triton.jit
def counted(hits, live):
    tile_count(tl.load(live))
    tl.atomic_add(hits + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), 1)


@pytest.mark.parametrize("strategy", ["auto", "static", "grid", "clc-standin"])
def test_tile_count(torch, target_for, strategy):
    target_for(strategy)
    for live in (-3, 0, 1, 777, 9000, 10_000):
        hits = torch.zeros(3, 9000, dtype=torch.int32, device="cuda")
        counted[9000, 3](hits, torch.tensor(live, device="cuda"), strategy=strategy)
        assert torch.equal(hits.bool(), (torch.arange(9000, device="cuda") < live).expand(3, -1))
        assert hits.max() <= 1


def test_tile_count_in_the_interpreter():
    code = (
        "import runpy, torch; hits = torch.zeros(5, dtype=torch.int32);"
        f"runpy.run_path({__file__!r})['counted'][5, 1](hits, torch.tensor(3));"
        "assert hits.tolist() == [1, 1, 1, 0, 0]"
    )
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0


def test_worker_id(torch):
    @persistent(max_workers=37)
    @triton.jit
    def partial_sums(sums):
        total = 0
        for _ in range(tiles()):
            total += tl.program_id(0)
        tl.store(sums + worker_id(), total)

    sums = torch.zeros(38, dtype=torch.int32, device="cuda")
    partial_sums[(5000,)](sums)
    assert (sums.sum().item(), sums[-1].item()) == (sum(range(5000)), 0)
