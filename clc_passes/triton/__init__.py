"""Gives Triton kernels the persistent loop: see docs/triton.md."""

from .version import check_triton

check_triton()

from .api import compare, compile, persistent  # noqa: E402
from .internals.language import tile_count, tiles, worker_id  # noqa: E402
from .internals.plan_builtins import join_pieces, split_range, tile_cost  # noqa: E402
from .pytorch import hooks as _torch_hooks  # noqa: E402

_torch_hooks.install()

__all__ = [
    "compare", "compile", "join_pieces", "persistent", "split_range", "tile_cost", "tile_count",
    "tiles", "worker_id",
]  # fmt: skip
