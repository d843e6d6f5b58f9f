"""`enable` and `clc-profile`, on programs whose kernels have no decorator."""

import json
import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from clc_passes.triton import enable  # noqa: E402


@triton.jit
def count_up(x, total):
    """It works in place and with an atomic, so a launch too many or too few shows."""
    places = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(x + places, tl.load(x + places) + 1)
    tl.atomic_add(total + tl.program_id(0) % 1024, 1, sem="relaxed")


@triton.jit
def sum_rows(rows, offsets, sums):
    segment, columns = tl.program_id(0), tl.arange(0, 128)
    total = tl.zeros([128], tl.float32)
    for row in range(tl.load(offsets + segment), tl.load(offsets + segment + 1)):
        total += tl.load(rows + row * 128 + columns)
    tl.store(sums + segment * 128 + columns, total)


def _offsets(torch, longest):
    return torch.tensor([0, *[4] * 4999, longest], device="cuda").cumsum(0).int()


def test_each_launch_runs_once_in_whichever_form(torch):
    x, total = torch.zeros(2**21, device="cuda"), torch.zeros(1024, device="cuda").int()
    with enable():
        for _ in range(30):
            kernel = count_up[(2**16,)](x, total, num_warps=1)
            torch.cuda.synchronize()
    assert kernel.candidates.kernels and not kernel.candidates.dropped
    assert (x == 30).all() and (total == 30 * 64).all()


@pytest.mark.parametrize("options", [{}, {"split": True}])
def test_a_graph_captured_on_dummy_lengths_sums_the_real_ones(torch, options):
    rows, sums = torch.randn(60_000, 128, device="cuda"), torch.zeros(2, 5000, 128, device="cuda")
    offsets, graph = _offsets(torch, 4), torch.cuda.CUDAGraph()
    with enable("sum_*", **options):
        sum_rows[(5000,)](rows, offsets, sums[0])
        with torch.cuda.graph(graph):
            sum_rows[(5000,)](rows, offsets, sums[0])
    offsets.copy_(_offsets(torch, 30_000))
    graph.replay()
    sum_rows[(5000,)](rows, offsets, sums[1])
    assert torch.equal(*sums) != bool(options)
    torch.testing.assert_close(*sums, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize("options", [{}, {"strategy": "atomic"}])
def test_inductors_kernels_keep_their_bits(torch, mode, options):
    def step(x, scale, state):
        state.add_(1)
        return (x * scale).softmax(-1), x.sum(0)

    torch._dynamo.reset()
    compiled, state = torch.compile(step, mode=mode), torch.zeros(2**23, device="cuda")
    torch._dynamo.mark_static_address(state)
    x, scale = torch.randn(2**16, 64, device="cuda"), torch.randn(64, device="cuda")
    with enable(**options):
        found = [[it.clone() for it in compiled(x, scale, state)] for _ in range(15)]
    expected = compiled(x, scale, state)
    assert all(torch.equal(a, b) for own in found for a, b in zip(own, expected, strict=True))
    assert (state == 16).all()
    torch.testing.assert_close(expected[0], (x * scale).softmax(-1))


def test_flex_attention_takes_the_order_and_keeps_its_bits(torch):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 4096, 4096)
    q, k, v = torch.randn(3, 1, 16, 4096, 64, device="cuda").half()
    attend, heard = torch.compile(flex_attention, dynamic=False), []
    expected = attend(q, k, v, block_mask=mask)
    triton.knobs.runtime.kernel_load_end_hook.add(hook := lambda *it: heard.append(it[2]))
    try:
        with enable(order="longest-first"):
            assert torch.equal(attend(q, k, v, block_mask=mask), expected)
    finally:
        triton.knobs.runtime.kernel_load_end_hook.remove(hook)
    assert len(heard) == 1 and heard[0].startswith("triton_tem")


def _run(tmp_path, *command):
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def _program(tmp_path, text):
    start = f"import runpy, torch, triton\nglobals().update(runpy.run_path({__file__!r}))\n"
    (path := tmp_path / "program.py").write_text(start + text)
    return str(path)


_COUNTING = """
from clc_passes.triton.internals import streams
compiles, timings, stopwatch = [], [], streams.stopwatch
triton.knobs.compilation.listener = lambda cache_hit, **_: cache_hit or compiles.append(1)
streams.stopwatch = lambda *it: timings.append(1) or stopwatch(*it)
enable()
x, total = torch.zeros(2**21, device="cuda"), torch.zeros(1024, device="cuda").int()
for _ in range(30):
    count_up[(2**16,)](x, total, num_warps=1)
    torch.cuda.synchronize()
print(bool(compiles), bool(timings), bool((x == 30).all()))
"""


def test_a_second_process_compiles_and_times_nothing(torch, tmp_path):
    program = _program(tmp_path, _COUNTING)
    assert [_run(tmp_path, program) for _ in range(2)] == ["True True True\n", "False False True\n"]


_SERVING = """
x, total = torch.zeros(2**21, device="cuda"), torch.zeros(1024, device="cuda").int()
rows, sums = torch.ones(60_000, 128, device="cuda"), torch.zeros(5000, 128, device="cuda")
offsets, graph = _offsets(torch, 4), torch.cuda.CUDAGraph()
sum_rows[(5000,)](rows, offsets, sums)
with torch.cuda.graph(graph):
    sum_rows[(5000,)](rows, offsets, sums)
offsets.copy_(_offsets(torch, 30_000))
double = torch.compile(lambda it: 2 * it.softmax(-1), mode="reduce-overhead")
for _ in range(5):
    count_up[(2**16,)](x, total, num_warps=1)
    graph.replay()
    doubled = double(x.view(-1, 32)).sum().item()
print(x.unique().item(), total.unique().item(), sums.max().item(), doubled)
"""


def test_the_command_finds_a_graphs_gain_and_changes_no_result(torch, tmp_path):
    path = tmp_path / "found.json"
    program = _program(tmp_path, _SERVING)
    printed = _run(tmp_path, "-m", "clc_passes.cli.profile", "--json", str(path), program)
    assert printed.startswith("5.0 320 30000.0 131072.0\n"), printed
    assert 'enable("sum_rows", split=True)' in printed, printed
    rows = {it["name"]: it for it in json.loads(path.read_text())["kernels"]}
    assert (rows["sum_rows"]["launches"], rows["count_up"]["launches"]) == (6, 5)
    assert rows["sum_rows"]["share"] > 0.5
    assert {it["bits"] for it in rows["count_up"]["forms"].values()} == {"same"}
    assert any(name.startswith("triton_") for name in rows)
