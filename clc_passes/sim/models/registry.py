"""The table of models, in which a front end looks up each op.

A model is called as `model(thread, site, *operands)`. Every operand is an unsigned int that holds
the value's bits, whatever its type, and an absent operand group is None. The model returns the
result's bits, a tuple of them for a struct or several results, or None.
"""

import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Model: TypeAlias = Callable[..., Any]
_M = TypeVar("_M", bound=Model)

OPS: dict[str, Model] = {}
ASM: dict[re.Pattern[str], Model] = {}
HELPERS: dict[tuple[str, str], Model] = {}
"""The models of users' helpers, by name and assembly. Two helpers may have the same assembly."""


def models(*names: str) -> Callable[[_M], _M]:
    """Register the model of ops, of LLVM intrinsics, or of external functions."""

    def register(model: _M) -> _M:
        OPS.update(dict.fromkeys(names, model))
        return model

    return register


def models_asm(pattern: str) -> Callable[[_M], _M]:
    """Register the model of the inline asm that `pattern` matches in full.

    It is matched with each run of white space as one space, and without a leading predicate. Its
    named groups become the site's attributes.
    """

    def register(model: _M) -> _M:
        ASM[re.compile(pattern)] = model
        return model

    return register
