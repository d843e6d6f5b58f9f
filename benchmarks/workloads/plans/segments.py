"""Sums of very many segments, even or heavy-tailed, beside the plain kernel on even ones."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from clc_passes.triton import persistent

from .case import Case, Launch, heavy_tailed, launch_of, offsets_of

BLOCK = 512


@triton.jit
def _sums(values: tl.tensor, offsets: tl.tensor, sums: tl.tensor, BLOCK: tl.constexpr) -> None:
    segment = tl.program_id(0)
    start, stop = tl.load(offsets + segment), tl.load(offsets + segment + 1)
    total = tl.zeros([BLOCK], tl.float32)
    for first in range(start, stop, BLOCK):
        places = first + tl.arange(0, BLOCK)
        total += tl.load(values + places, places < stop, 0.0)
    tl.store(sums + segment, tl.sum(total))


_split = persistent(_sums, split=True)


def case(count: int, mean: int, is_even: bool) -> Case:
    values, even = torch.randn(count * (mean + 1), device="cuda").round(), [mean] * count
    offsets = offsets_of(even if is_even else heavy_tailed(count, count * mean))

    def form(kernel: triton.JITFunction, own: torch.Tensor) -> Sequence[Launch]:
        sums = values.new_empty(count)
        result = sums if own is offsets else None
        return [launch_of(kernel, (count,), result, values, own, sums, BLOCK)]

    forms = {"ours": form(_split, offsets), "unsplit": form(_sums, offsets)}
    return Case(forms if is_even else forms | {"even": form(_sums, offsets_of(even))}, [offsets])
