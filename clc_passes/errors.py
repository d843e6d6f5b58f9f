"""The exceptions that users see, and the one that passes raise."""

import difflib
import enum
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
    """A fault in one op. Its message reads "`subject` `cause`; `fix`".

    A pass manager turns it into a located MLIR diagnostic, and a front end may reword each field.
    """

    def __init__(self, op: Any, cause: str, fix: str = "", *, subject: str | None = None) -> None:
        super().__init__()
        self.op, self.op_name, self.location = op, op.operation.name, op.location
        self.subject = f"'{self.op_name}' op" if subject is None else subject
        self.cause, self.fix = cause, fix
        self.place: tuple[str, int] | None = None
        """The file and line. It is set only when no MLIR diagnostic will show them."""
        self.is_reworded = False

    @property
    def message(self) -> str:
        return f"{self.subject} {self.cause}".lstrip() + (f"; {self.fix}" if self.fix else "")

    def __str__(self) -> str:
        return ("{}:{}: error: ".format(*self.place) if self.place else "") + self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class Phrase(enum.StrEnum):
    """The parts of error messages that use MLIR's terms.

    A front end may replace them with its own.
    """

    ENDS_THREAD = "ends the thread before its persistent loop is done"
    END_TILE = "end the tile with 'clc.yield' instead"
    WOULD_SIGNAL = "would signal on the worker's first tile"
    SIGNAL_LATER = (
        "move it after the loop, or remove it and give the loop the 'dependent_launch' attribute"
    )
    SEES_LAUNCH = "would see the launch and not the tile"
    PASS_INDEX = "read the index in the kernel, and pass it in"
    WRITE_LOOP = "write the loop yourself"
    DESCRIBE_OP = "describe it in the `rows` of a `clc_passes.frontend.Frontend`"
    USE_ROLE_BARRIER = "use 'nvvm.barrier' with an id and this role's thread count"
    NEEDS_BLOCK_SIZE = "needs a 'known_block_size'"
    STATE_BLOCK_SIZE = "add one to its attributes"
    STATE_CLUSTER = "give the kernel a 'known_cluster_size'"


def shown(value: object) -> str:
    """A short `repr` for a message. Python refuses to print an integer of thousands of digits."""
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
