"""Gives Triton kernels the persistent loop: see docs/triton.md."""

from typing import TYPE_CHECKING

from .version import check_triton, unknown_triton

if TYPE_CHECKING or not unknown_triton():
    from .api import compare, compile, persistent
    from .enabling import enable
    from .internals.language import tile_count, tiles, worker_id
    from .internals.plan_builtins import join_pieces, split_range, tile_cost
    from .pytorch import hooks as _torch_hooks

    _torch_hooks.install()
else:
    from .unknown import enable, persistent

    def __getattr__(name: str) -> object:
        if name in __all__:
            check_triton()
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


__all__ = [
    "compare", "compile", "enable", "join_pieces", "persistent", "split_range", "tile_cost",
    "tile_count", "tiles", "worker_id",
]  # fmt: skip
