"""The persistent loop and the helper ops, for kernels written in CuTe DSL."""

import importlib.util

if importlib.util.find_spec("cutlass") is None:
    raise ModuleNotFoundError(
        "clc_passes.cute needs CuTe DSL; get it in a clone with: pip install '.[cute]'",
        name="cutlass",
    )

from .host.code import expose_cuda_runtime as _expose_cuda_runtime
from .loop import tile_count, tiles
from .ops import (
    bulk_commit,
    bulk_reduce,
    bulk_wait,
    cvta_shared,
    first_cta_id,
    is_canceled,
    load_result,
    num_threads,
    num_warps,
    packed_atomic_add,
    realtime,
    sm_id,
    try_cancel,
)
from .plans import join_pieces, split_range, tile_cost

__all__ = [
    "bulk_commit",
    "bulk_reduce",
    "bulk_wait",
    "cvta_shared",
    "first_cta_id",
    "is_canceled",
    "join_pieces",
    "load_result",
    "num_threads",
    "num_warps",
    "packed_atomic_add",
    "realtime",
    "sm_id",
    "split_range",
    "tile_cost",
    "tile_count",
    "tiles",
    "try_cancel",
]

_expose_cuda_runtime()
