"""Fallbacks for an unsupported release of Triton, under which all kernels run plain."""

import contextlib
from typing import Any

from ..contract.options import TRITON_KEYWORDS
from .version import unknown_triton
from .warning import warn_once


def warn_of_unknown_triton() -> bool:
    """Return whether this release of Triton is unsupported, and warn once if it is."""
    if reason := unknown_triton():
        warn_once(f"{reason}. Until then, kernels run plain")
    return bool(reason)


def enable(pattern: str = "*", **options: Any) -> Any:
    TRITON_KEYWORDS.parse(options)
    warn_of_unknown_triton()
    return contextlib.nullcontext()


def persistent(kernel: Any = None, /, **options: Any) -> Any:
    enable(**options)
    return persistent if kernel is None else kernel
