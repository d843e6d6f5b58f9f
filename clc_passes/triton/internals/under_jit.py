"""Makes `@persistent` work when it is written below `@triton.jit`, and so runs before it."""

import copy
import functools
import inspect
import re
from typing import Any

from triton.runtime.jit import JITFunction

from ...contract.options import LoopOptions
from .jit import PersistentFunction

_MARK = "_clc_options"


def awaits_jit(function: object) -> bool:
    """Whether this is a Python function that a `jit` decorator has yet to wrap."""
    try:
        source = inspect.getsource(function) if inspect.isfunction(function) else ""
    except OSError:
        return False
    return bool(re.search(r"^\s*@[\w.]*jit\b", source, re.M)) and _is_being_defined(function)


def _is_being_defined(function: Any) -> bool:
    """False if its module already has a kernel for it, as in `persistent(kernel.fn)`."""
    return not any(
        isinstance(it, JITFunction) and it.fn is function for it in function.__globals__.values()
    )


def marked(function: Any, options: LoopOptions) -> Any:
    """Mark `function`, so that the `@triton.jit` above it makes a persistent kernel."""
    _watch_for_marks()
    vars(function)[_MARK] = options
    return function


@functools.cache
def _watch_for_marks() -> None:
    theirs = JITFunction.__init__

    @functools.wraps(theirs)
    def initialize(kernel: Any, *arguments: Any, **keywords: Any) -> None:
        theirs(kernel, *arguments, **keywords)
        if (options := getattr(kernel.fn, "__dict__", {}).pop(_MARK, None)) is not None:
            plain, kernel.__class__ = copy.copy(kernel), PersistentFunction
            PersistentFunction.__init__(kernel, plain, options)

    JITFunction.__init__ = initialize
