"""The table of translations, by the start of the opcode."""

from collections.abc import Callable
from typing import TypeAlias

from ..step import Step
from ..storage import Unmodelled
from ..syntax import TYPES

Translate: TypeAlias = Callable[[Step], None]
_LONGEST_NAME = 6


_TABLE: dict[tuple[str, bool], Translate] = {}


def translates(*names: str, floats: bool | None = None) -> Callable[[Translate], Translate]:
    """Register a translation. If `floats` is given, it applies only to float types, or only to
    others.
    """

    def register(translate: Translate) -> Translate:
        for name in names:
            for is_float in (False, True) if floats is None else (floats,):
                _TABLE[name, is_float] = translate
        return translate

    return register


def find_translation(opcode: str) -> tuple[Translate, str, list[str]]:
    """Return the translation with the longest matching name, that name, and the modifiers left."""
    parts = opcode.split(".")
    is_float = next((TYPES[it].is_float for it in reversed(parts) if it in TYPES), False)
    for length in range(min(len(parts), _LONGEST_NAME), 0, -1):
        name = ".".join(parts[:length])
        if (name, is_float) in _TABLE and len(parts) < 32:
            return _TABLE[name, is_float], name, parts[length:]
    raise Unmodelled
