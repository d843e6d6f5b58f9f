"""Replaces attributes of Triton and torch for the length of a `with` block."""

from __future__ import annotations

import contextlib
from typing import Any

_MISSING = object()


def patch(stack: contextlib.ExitStack, owner: Any, **attributes: Any) -> None:
    """Set attributes of a module or a class until the stack closes."""
    for name, value in attributes.items():
        earlier = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        if earlier is _MISSING:
            stack.callback(delattr, owner, name)
        else:
            stack.callback(setattr, owner, name, earlier)
