"""A mixture of experts' product, whose grid is padded for the most blocks that a routing needs."""

import torch
import triton
import triton.language as tl

from clc_passes.triton import persistent

from .case import Case, Launch, halves, launch_of

_EXPERTS, _CHOSEN, _BLOCK_N, _BLOCK_K = 8, 2, 64, 64


@triton.jit
def _experts(
    x: tl.tensor, weights: tl.tensor, out: tl.tensor, owners: tl.tensor, used_blocks: tl.tensor,
    n: tl.tensor, k: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Each block of `x`'s rows belongs to one expert."""
    block = tl.program_id(1)
    if block >= tl.load(used_blocks):
        return
    rows = block * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    own = weights + tl.load(owners + block).to(tl.int64) * n * k
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for depth in range(0, k, BLOCK_K):
        depths = depth + tl.arange(0, BLOCK_K)
        left = tl.load(x + rows * k + depths[None, :])
        total = tl.dot(left, tl.load(own + columns * k + depths[:, None]), total)
    tl.store(out + rows * n + columns, total)


_split = persistent(_experts, split=True)


def case(tokens: int, n: int, k: int) -> Case:
    rows, routes = 16 if tokens <= 64 else 64, tokens * _CHOSEN
    scores = torch.rand(tokens, _EXPERTS, generator=torch.Generator().manual_seed(0))
    counts = scores.topk(_CHOSEN).indices.flatten().bincount(minlength=_EXPERTS)
    owners = torch.repeat_interleave((counts + rows - 1) // rows).int().cuda()
    blocks = min(routes // rows + _EXPERTS, routes)
    x, weights = halves(blocks * rows, k) * k**-0.5, halves(_EXPERTS, n, k)
    used = owners.new_tensor([len(owners)])

    def form(kernel: triton.JITFunction) -> list[Launch]:
        out, sizes = x.new_zeros(len(x), n), (n, k, rows, _BLOCK_N, _BLOCK_K)
        return [
            launch_of(kernel, (n // _BLOCK_N, blocks), out, x, weights, out, owners, used, *sizes)
        ]

    return Case({"ours": form(_split), "unsplit": form(_experts)}, [used])
