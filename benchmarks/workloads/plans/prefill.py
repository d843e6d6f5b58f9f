"""Causal attention, whose tiles gain by their order, and whose plan must then cost nothing."""

from collections.abc import Sequence

import torch
import triton

from clc_passes.triton import persistent
from kernels.triton import attention

from ..triton import peers
from .case import Case, halves, launch_of, offsets_of

DIM = 128
_ORDERED = persistent(peers.attention_plain, order="longest-first")
_SPLIT = persistent(peers.attention_plain, split=True)


def case(lengths: Sequence[int], heads: int = 8) -> Case:
    (q, k, v), offsets = halves(3, sum(lengths), heads, DIM), offsets_of(lengths)
    grid = triton.cdiv(max(lengths), attention.CONFIG["BLOCK_Q"]), heads, len(lengths)
    inputs = attention.describe_inputs(q, k, v)
    kernels = {
        "ours": _SPLIT,
        "unsplit": peers.attention_plain,
        "unedited": persistent(peers.attention_plain),
        "forced order": _ORDERED,
    }
    forms = {
        name: [launch_of(kernel, grid, out, *inputs, out, offsets, heads, DIM, **attention.CONFIG)]
        for name, kernel in kernels.items()
        for out in [torch.empty_like(q)]
    }
    return Case(forms, [offsets])
