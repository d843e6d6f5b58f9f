"""Persistent Triton kernels under `torch.compile`."""

import gc
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters
from torch.library import triton_op, wrap_triton
from triton.tools.tensor_descriptor import TensorDescriptor

from clc_passes.triton import persistent, tiles

BLOCK = 128


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    counters.clear()
    with torch._inductor.config.patch(compile_threads=1):
        yield


@triton.jit
def add_into(x, out, units, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = places < size
    tl.store(out + places, tl.load(out + places, mask) + tl.load(x + places, mask), mask)
    unit = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, False, 1)
    tl.store(units + places, unit, mask)


alone = persistent(add_into, max_workers=1)
"""Its one worker stays on one SM, which shows that the decorator was kept."""


@persistent
@triton.jit
def total(x, out, size, BLOCK: tl.constexpr):
    sums = tl.zeros([BLOCK], tl.float32)
    for _ in range(tiles()):
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        sums += tl.load(x + places, places < size, other=0)
    tl.atomic_add(out, tl.sum(sums, 0))


def _tripling(kernel, wrap=lambda kernel: kernel, **options):
    def triple(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        out, units, size = 2 * x, torch.empty_like(x, dtype=torch.int32), x.numel()
        wrap(kernel)[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](
            x, out, units, size, **options
        )
        return out, units

    return triple


def _as_op(kernel, **options):
    return triton_op(
        "clc_tests::triple", _tripling(kernel, wrap_triton, **options), mutates_args=()
    )


def _numbers(size=1 << 16):
    return torch.randint(0, 8, [size], device="cuda").float()


def _units_used(triple, size=1 << 16):
    x = _numbers(size)
    out, units = triple(x)
    assert torch.equal(out, 3 * x)
    return units.unique().numel()


def _compiled(function, **options):
    return torch.compile(lambda x: function(x), fullgraph=True, **options)


@pytest.mark.parametrize("launching", [_tripling, _as_op])
@pytest.mark.parametrize("options", [{"backend": "aot_eager"}, {}, {"dynamic": True}], ids=str)
def test_the_decorator_is_kept(launching, options):
    triple = _compiled(launching(alone, BLOCK=BLOCK, strategy="static"), **options)
    assert [_units_used(triple, size) for size in (1 << 16, 50_001)] == [1, 1]


@pytest.mark.parametrize("launching", [_tripling, _as_op])
def test_autotuning_an_update_in_place_in_a_cuda_graph(launching):
    configs = [
        triton.Config({"BLOCK": block, "strategy": strategy})
        for block, strategy in [(128, "atomic"), (512, "static")]
    ]
    triple = _compiled(launching(triton.autotune(configs, ["size"])(alone)), mode="reduce-overhead")
    assert [_units_used(triple) for _ in range(5)] == [1] * 5
    assert not counters["inductor"]["cudagraph_skips"]


def test_strides_are_those_of_an_eager_launch():
    def transpose(x):
        columns = (x + 1).t()
        out = torch.zeros_like(columns)
        alone[(8,)](columns, out, torch.empty_like(x, dtype=torch.int32), 1000, BLOCK)
        return out.contiguous()

    x = _numbers(1000).view(40, 25)
    assert torch.equal(_compiled(transpose)(x), x.t() + 1)


def test_heuristics():
    kernel = triton.heuristics({"BLOCK": lambda given: 256})(alone)
    assert _units_used(_compiled(_tripling(kernel))) == 1


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.size, out = x.numel(), x.new_zeros(())
        total[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK)
        return out

    @staticmethod
    def backward(context, gradient):
        size = context.size
        out, units = gradient.new_zeros(size), gradient.new_empty(size, dtype=torch.int32)
        spread = gradient.expand(size).contiguous()
        alone[(triton.cdiv(size, BLOCK),)](spread, out, units, size, BLOCK)
        return out


@pytest.mark.parametrize("options", [{"dynamic": True}, {"mode": "reduce-overhead"}], ids=str)
def test_training_through_a_loop_over_tiles(options):
    loss = _compiled(lambda x: 2 * Sum.apply(x * x), **options)
    for _ in range(4):
        x = _numbers().requires_grad_()
        result = loss(x)
        result.backward()
        assert result.item() == 2 * (x * x).sum().item()
        assert torch.equal(x.grad, 4 * x)
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize(
    ("mode", "dynamic"), [(torch.no_grad, False), (torch.inference_mode, True)]
)
def test_views_and_aliases_beside_a_plain_kernel(mode, dynamic):
    def steps(table):
        units = torch.empty(1000, dtype=torch.int32, device="cuda")
        alone[(8,)](table[0], table[1], units, 1000, BLOCK)
        before = table + 1
        other = torch.zeros(1000, device="cuda")
        add_into[(8,)](2 * before[1], other, units, 1000, BLOCK)
        alone[(8,)](other, table[2], units, 1000, BLOCK)
        alone[(8,)](table[2, 3:], table[2, 3:], units, 997, BLOCK)
        alone[(8,)](table[2], table[0], units, 1000, BLOCK, num_warps=2)
        return before * table

    with mode():
        expected = _numbers(4000).view(4, 1000).clone()
        found = expected.clone()
        assert torch.equal(_compiled(steps, dynamic=dynamic)(found[1:]), steps(expected[1:]))
        assert torch.equal(found, expected)


@persistent
@triton.jit
def copy_rows(source, out, rows):
    target = tl.make_tensor_descriptor(out, [rows, 32], [32, 1], [8, 32])
    target.store([tl.program_id(0) * 8, 0], source.load([tl.program_id(0) * 8, 0]))


def test_tensor_descriptors():
    def copy(x):
        out = torch.empty_like(x)
        copy_rows[(len(x) // 8,)](TensorDescriptor.from_tensor(x, [8, 32]), out, len(x))
        return out

    x = _numbers().view(-1, 32)
    assert torch.equal(_compiled(copy)(x), x)


def test_a_launch_lets_go_of_its_tensors():
    triple, x = _compiled(_tripling(alone, BLOCK=BLOCK)), _numbers()
    triple(x)
    gc.collect()
    gc.disable()
    try:
        before = torch.cuda.memory_allocated()
        for _ in range(20):
            triple(x)
        assert torch.cuda.memory_allocated() == before
    finally:
        gc.enable()


def test_a_cuda_graph_for_each_of_several_sizes():
    """Each size after the first restores the pool, and fails if a launch had kept a tensor."""
    launch = _tripling(persistent(add_into), BLOCK=BLOCK)
    triple = _compiled(launch, mode="reduce-overhead", dynamic=True)
    for size in (1 << 12, 1 << 22, 50_001, 1 << 12):
        for _ in range(4):
            x = _numbers(size)
            assert torch.equal(triple(x)[0].clone(), 3 * x)
    assert not counters["inductor"]["cudagraph_skips"]


def test_tuning_follows_the_key_beside_heuristics(monkeypatch):
    trials = []
    configs = [triton.Config({"BLOCK": it}) for it in (128, 512)]
    hinted = triton.heuristics({"max_workers": lambda _: 1})(persistent(add_into))
    benchmark = lambda call, quantiles: trials.append(call()) or [1.0]  # noqa: E731
    monkeypatch.setattr(triton.runtime.driver.active, "get_benchmarker", lambda: benchmark)
    triple = _compiled(_tripling(triton.autotune(configs, ["size"])(hinted)), dynamic=True)
    assert [_units_used(triple, size) for size in (4096, 8192, 4096)] == [1, 1, 1]
    assert len(trials) == 2 * len(configs)


def test_processes_that_share_a_cache(tmp_path):
    def run(*kernels):
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, __file__, *kernels]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    assert run("add_into", "alone") == ["many units, compiled", "one unit, compiled"]
    assert run("alone", "add_into") == ["one unit, cached", "many units, cached"]


if __name__ == "__main__":
    torch._inductor.config.compile_threads = 1
    for name in sys.argv[1:]:
        torch._dynamo.reset()
        counters.clear()
        launchings = (_tripling, _as_op)
        used = {_units_used(_compiled(it(globals()[name], BLOCK=BLOCK))) for it in launchings}
        spread = "one unit" if max(used) == 1 else "many units" if min(used) > 1 else "mixed"
        print(f"{spread}, {'compiled' if counters['inductor']['fxgraph_cache_miss'] else 'cached'}")
