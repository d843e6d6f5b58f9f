"""A small model trains on batches of changing shapes as it does with plain kernels."""

import gc
from types import SimpleNamespace

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters

from clc_passes.triton import join_pieces, persistent, split_range

DEVICE = "cuda"
STEPS, WARM_UP_STEPS = 200, 12
WIDTH = 32
BAG_LENGTHS = [(900, 3, 0, 121), (40, 2400, 7, 100, 13), (17, 60, 3900, 1, 90, 28)]
MIB = 2**20


@triton.jit
def softsign(x, bias, out, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    places = tl.program_id(0) * WIDTH + columns
    value = tl.load(x + places) + tl.load(bias + columns)
    tl.store(out + places, value / (1 + tl.abs(value)))


@triton.jit
def softsign_gradient(x, bias, bags, gradient, out, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    places = tl.program_id(0) * WIDTH + columns
    divisor = 1 + tl.abs(tl.load(x + places) + tl.load(bias + columns))
    of_bag = tl.load(gradient + tl.load(bags + tl.program_id(0)) * WIDTH + columns)
    tl.store(out + places, of_bag / (divisor * divisor))


@triton.jit
def sum_rows(rows, offsets, sums, WIDTH: tl.constexpr):
    bag, columns = tl.program_id(0), tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.float32)
    for row in range(tl.load(offsets + bag), tl.load(offsets + bag + 1)):
        total += tl.load(rows + row * WIDTH + columns)
    tl.store(sums + bag * WIDTH + columns, total)


@persistent
@triton.jit
def sum_rows_in_pieces(rows, offsets, sums, WIDTH: tl.constexpr):
    bag, columns = tl.program_id(0), tl.arange(0, WIDTH)
    start, stop = split_range(tl.load(offsets + bag), tl.load(offsets + bag + 1), 1)
    total = tl.zeros([WIDTH], tl.float32)
    for row in range(start, stop):
        total += tl.load(rows + row * WIDTH + columns)
    tl.store(sums + bag * WIDTH + columns, join_pieces(total))


PLAIN = softsign, softsign_gradient, sum_rows
OURS = persistent(softsign), persistent(softsign_gradient, strategy="atomic"), sum_rows_in_pieces


def _model(activate, activation_gradient, add_rows):
    class Pool(torch.autograd.Function):
        """The sum of softsign(x + bias) over each bag of rows."""

        @staticmethod
        def forward(context, x, bias, offsets, bags):
            context.save_for_backward(x, bias, offsets, bags)
            rows, sums = torch.empty_like(x), x.new_empty(offsets.shape[0] - 1, WIDTH)
            activate[(x.shape[0],)](x, bias, rows, WIDTH)
            add_rows[(sums.shape[0],)](rows, offsets, sums, WIDTH)
            return sums

        @staticmethod
        def backward(context, gradient):
            x, bias, offsets, bags = context.saved_tensors
            of_x, of_bias = torch.empty_like(x), torch.empty_like(bias)
            activation_gradient[(x.shape[0],)](x, bias, bags, gradient.contiguous(), of_x, WIDTH)
            add_rows[(1,)](of_x, torch.stack([offsets[0], offsets[-1]]), of_bias, WIDTH)
            return of_x, of_bias, None, None

    def loss(scale, bias, x, offsets, bags):
        lengths = (offsets[1:] - offsets[:-1]).clamp(min=1)
        means = Pool.apply(x * scale, bias, offsets, bags) / lengths[:, None]
        return (means - 0.5).square().mean()

    return loss


def _batch(step):
    lengths = torch.tensor(BAG_LENGTHS[step % len(BAG_LENGTHS)]).roll(step)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    bags = torch.repeat_interleave(lengths)
    x = torch.randn(len(bags), WIDTH, generator=torch.Generator().manual_seed(step))
    return x.to(DEVICE), offsets.int().to(DEVICE), bags.int().to(DEVICE)


def _train(kernels, mode):
    torch._dynamo.reset()
    gc.collect()
    torch.cuda.empty_cache()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    loss_of = _model(*kernels)
    if mode != "eager":
        loss_of = torch.compile(loss_of, mode=mode, dynamic=True, fullgraph=True)
    weights = [torch.nn.Parameter(torch.full([WIDTH], it, device=DEVICE)) for it in (1.0, 0.0)]
    losses = []
    try:
        for step in range(STEPS):
            if step == WARM_UP_STEPS:  # Inductor's tuning takes memory, in the first run only.
                gc.collect()
                gc.disable()  # so that tensors in a reference cycle add up
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            torch.compiler.cudagraph_mark_step_begin()
            loss = loss_of(*weights, *_batch(step))
            loss.backward()
            losses.append(loss.item())
            for weight in weights:
                weight.data -= 2 * weight.grad
                weight.grad = None
    finally:
        gc.enable()
    return SimpleNamespace(
        losses=losses,
        allocated=torch.cuda.max_memory_allocated() - allocated,
        reserved=torch.cuda.max_memory_reserved() - reserved,
    )


def _workspace_bytes():
    """The most that one split launch takes from torch."""
    x, offsets, _ = _batch(len(BAG_LENGTHS) - 1)
    sums = x.new_empty(len(offsets) - 1, WIDTH)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    sum_rows_in_pieces[(len(sums),)](x, offsets, sums, WIDTH)
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead"])
def test_losses_and_memory_are_those_of_plain_kernels(mode):
    counters.clear()
    with torch._inductor.config.patch(compile_threads=1):
        plain, ours = _train(PLAIN, mode), _train(OURS, mode)
    assert not counters["inductor"]["cudagraph_skips"]
    assert ours.losses == pytest.approx(plain.losses, rel=1e-3)
    assert max(ours.losses[-10:]) < ours.losses[0] / 2

    workspace = _workspace_bytes()
    assert ours.allocated <= plain.allocated + workspace
    # A replayed graph allocates nothing, so only this shows its pool, which grows by 20 MiB.
    assert ours.reserved <= plain.reserved + workspace + 20 * MIB
