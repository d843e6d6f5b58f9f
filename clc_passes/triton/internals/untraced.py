"""Keeps Dynamo out of a compile."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break a kernel is launched eagerly, and Dynamo would trace Triton's compiler.
    That is slow, and can fail."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        return (disable(function) if disable else function)(*arguments, **keywords)

    return call
