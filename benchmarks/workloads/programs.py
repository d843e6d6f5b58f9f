"""Whole programs whose kernels have no decorator. Each gives a step to run, and its outputs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from .plans import decode

Step: TypeAlias = Callable[[], Sequence[torch.Tensor]]

_DIM = 128


def _randn(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda") * scale


def flex(heads: int, tokens: int, documents: int = 1) -> dict[str, Step]:
    """Compiled causal attention, within each of some documents of random lengths."""
    cuts = np.random.default_rng(0).choice(tokens, documents - 1, replace=False)
    owners = torch.tensor(np.searchsorted(np.sort(cuts), np.arange(tokens)), device="cuda")

    def is_visible(batch: Any, head: Any, query: Any, key: Any) -> Any:
        is_past = query >= key
        return is_past & (owners[query] == owners[key]) if documents > 1 else is_past

    mask = create_block_mask(is_visible, None, None, tokens, tokens)
    attend: Any = torch.compile(flex_attention, dynamic=False)
    inputs = [_randn(1, heads, tokens, _DIM).requires_grad_() for _ in range(3)]
    out = attend(*inputs, block_mask=mask)
    gradient = torch.randn_like(out)
    return {
        "forward": lambda: [attend(*inputs, block_mask=mask).detach()],
        "backward": lambda: torch.autograd.grad(out, inputs, gradient, retain_graph=True),
    }


def training(layers: int = 2, width: int = 2048, tokens: int = 8192) -> Step:
    """The loss and the gradients of a small compiled transformer. No kernel of it should gain."""
    shapes = [(3 * width, width), (width, width), (8 * width, width), (width, 4 * width)] * layers
    weights = [_randn(*it, scale=0.02).requires_grad_() for it in [*shapes, (16384, width)]]
    words = torch.randint(16384, (tokens,), device="cuda")
    embedded = _randn(4, tokens // 4, width)

    @torch.compile(dynamic=False)
    def loss_of(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        for at in range(0, 4 * layers, 4):
            qkv, mix, up, down = weights[at : at + 4]
            heads = functional.linear(functional.rms_norm(x, (width,)), qkv)
            q, k, v = heads.unflatten(-1, (3, -1, _DIM)).permute(2, 0, 3, 1, 4)
            seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + functional.linear(seen.transpose(1, 2).flatten(2), mix)
            gate, value = functional.linear(functional.rms_norm(x, (width,)), up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * value, down)
        logits = functional.linear(x, weights[-1]).float()
        return functional.cross_entropy(logits.flatten(0, 1), words)

    def step() -> list[torch.Tensor]:
        loss = loss_of(embedded, *weights)
        torch.autograd.grad(loss, weights)
        return [loss.detach()]

    return step


class Decoding:
    """One step of a model with 8 key heads. It is captured after a warm-up on dummy lengths."""

    def __init__(self, requests: int, most_tokens: int, layers: int = 4, width: int = 4096) -> None:
        half, heads = torch.float16, decode.HEADS * decode.GROUP
        self._x = _randn(requests, width, dtype=half)
        self._offsets = torch.zeros(requests + 1, dtype=torch.int32, device="cuda")
        shapes = (heads * _DIM, width), (width, heads * _DIM)
        self._layers = [
            (
                *(_randn(*it, dtype=half, scale=width**-0.5) for it in shapes),
                *_randn(2, most_tokens, decode.HEADS, _DIM, dtype=half),
            )
            for _ in range(layers)
        ]

    def set_lengths(self, lengths: Sequence[int]) -> None:
        self._offsets.copy_(torch.tensor(np.cumsum([0, *lengths])))

    def captured(self) -> Step:
        self.set_lengths([1] * len(self._x))
        self._run()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = self._run()

        def step() -> list[torch.Tensor]:
            graph.replay()
            return [out]

        return step

    def _run(self) -> torch.Tensor:
        x, sizes = self._x, (decode.HEADS, decode.GROUP, _DIM)
        for ask, mix, keys, values in self._layers:
            q = functional.linear(x, ask)
            seen = torch.empty_like(q)
            grid = decode.HEADS, len(x)
            decode.whole[grid](q, keys, values, seen, self._offsets, *sizes, **decode.CONFIG)
            x = x + functional.linear(seen, mix)
        return x


def log_normal_lengths(count: int, seed: int = 0) -> list[int]:
    """With a median of 1,024 tokens and a sigma of 1.5, up to 64K."""
    drawn = np.random.default_rng(seed).lognormal(np.log(1024), 1.5, count)
    return [int(it) for it in drawn.clip(16, 65536)]
