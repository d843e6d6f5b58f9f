"""Computes a test's reference in half precision as a GPU does: in `float32`, rounding once.

On a CPU some of these ops round between their steps, which fails tolerances that were set on a GPU.
And its products of half types are slow.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

_HALVES = (torch.float16, torch.bfloat16)
_NAMES = (
    "softmax", "log_softmax", "logsumexp", "cross_entropy", "nll_loss", "kl_div", "cumsum",
    "layer_norm", "group_norm", "rms_norm", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm",
    "linear", "einsum", "conv1d", "conv2d", "conv3d", "scaled_dot_product_attention",
)  # fmt: skip
WIDENED = {
    getattr(owner, name)
    for owner in (torch, torch.Tensor, functional)
    for name in _NAMES
    if hasattr(owner, name)
}


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def call_widened(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call an op on half types in `float32`. This also applies `out_dtype`, which the CPU lacks."""
    named = {name: it for name, it in kwargs.items() if name not in ("out", "out_dtype")}
    types = {it.dtype for it in (*args, *named.values()) if _is_float(it)}
    has_type = named.get("dtype") or any(isinstance(it, torch.dtype) for it in args)
    if len(types) == 2 and kwargs.get("out_dtype") in types:
        types.remove(kwargs["out_dtype"])
    if len(types) != 1 or not types <= {*_HALVES} or has_type or torch.is_autocast_enabled("cpu"):
        return function(*args, **kwargs)

    def wide(value: Any) -> Any:
        return value.float() if _is_float(value) else value

    result = function(*map(wide, args), **{name: wide(it) for name, it in named.items()})
    result = result.to(kwargs.get("out_dtype") or types.pop())
    if (out := kwargs.get("out")) is None:
        return result
    return (out if out.numel() else out.resize_(result.shape)).copy_(result)
