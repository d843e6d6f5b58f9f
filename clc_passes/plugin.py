"""The plugin that vLLM and SGLang load in each of their processes. See docs/programs.md.

Importing this loads nothing else, so it costs nothing while the variable is unset.
"""

import functools
import os
from typing import Any

from .errors import CompileError

VARIABLE = "CLC_ENABLE"
_WORDS = {"true": True, "false": False, "none": None}
_EXAMPLE = "*;attention*:split=True"


def load() -> None:
    _switch_on(os.environ.get(VARIABLE, ""))


@functools.cache
def _switch_on(text: str) -> None:
    """It is cached, because an engine may load its plugins more than once."""
    if not (rules := parse(text)):
        return
    from .triton.unknown import warn_of_unknown_triton

    if not warn_of_unknown_triton():
        from .triton.enabling import switched_on

        # Compile all forms at once: an engine's warm-up misses some grid sizes, and nothing may
        # compile after it.
        for pattern, options in rules:
            switched_on(pattern, options, prepares_forms=True)


def parse(text: str) -> list[tuple[str, dict[str, Any]]]:
    """The calls of `enable` that a value of the variable stands for."""
    if text.strip().lower() in ("", "0", "false", "no", "off"):
        return []
    if text.strip().lower() in ("1", "true", "yes", "on"):
        return [("*", {})]
    return [_rule(it) for it in text.split(";") if it.strip()]


def spelt(rules: list[tuple[str, dict[str, Any]]]) -> str:
    """The value of the variable that stands for these rules. This is the inverse of `parse`."""
    return ";".join(
        f"{pattern}:{','.join(f'{name}={it}' for name, it in options.items())}".removesuffix(":")
        for pattern, options in rules
    )


def _rule(text: str) -> tuple[str, dict[str, Any]]:
    from .contract.options import TRITON_KEYWORDS

    pattern, _, listed = (it.strip() for it in text.partition(":"))
    pairs = [[it.strip() for it in item.split("=")] for item in listed.split(",") if listed]
    if not pattern or set(pattern) & set("=, '\"") or any(len(it) != 2 for it in pairs):
        raise CompileError(
            f"{VARIABLE} has {text.strip()!r}, which is no pattern with options; "
            f"set it to 1, or to a list such as '{_EXAMPLE}'"
        )
    options = {
        name: int(it) if it.isdecimal() else _WORDS.get(it.lower(), it) for name, it in pairs
    }
    try:
        TRITON_KEYWORDS.parse(options)
    except CompileError as error:
        raise CompileError(f"{VARIABLE} has {text.strip()!r}, but {error}") from None
    return pattern, options
