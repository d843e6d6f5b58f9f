"""The exceptions that users see, and the one that passes raise."""

import difflib
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """Base of every error caused by input. Its text names the place, the cause and the fix."""


class CompileError(Error):
    """The IR, the target or an option is wrong, or a back-end tool failed."""


class LaunchError(Error):
    """The arguments, the grid or the device do not fit the kernel."""


class SimulationError(Error):
    """The kernel broke a rule, hung or went out of bounds in the simulator."""


class OpError(CompileError):
    """A fault in one op. A pass manager turns it into a located MLIR diagnostic."""

    def __init__(self, op: Any, message: str) -> None:
        super().__init__(f"'{op.operation.name}' op {message}")
        self.location = op.location


def shown(value: object) -> str:
    """`repr` for a message. Python refuses to print an integer of thousands of digits."""
    try:
        text = repr(value)
    except ValueError:
        return "a number with thousands of digits"
    return text if len(text) <= 100 else f"{text[:60]}..."


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"did you mean '{close[0]}'?"
    return f"expected one of: {', '.join(names)}" if names else "remove it"
