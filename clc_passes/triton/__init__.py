"""Gives Triton kernels the persistent loop: see docs/triton.md."""

from .version import check_triton

check_triton()

from .api import compile, persistent  # noqa: E402
from .internals.language import tiles  # noqa: E402
from .pytorch import hooks as _torch_hooks  # noqa: E402

_torch_hooks.install()

__all__ = ["compile", "persistent", "tiles"]
