"""What each hardware op does. Importing a module registers its models."""

from ..engine.threads import Thread
from . import (
    barriers,
    bytewise,
    clc,
    copies,
    faults,
    fences,
    helper_ops,
    mbarriers,
    reductions,
    registers,
    warps,
)

__all__ = [
    "barriers",
    "bytewise",
    "clc",
    "copies",
    "faults",
    "fences",
    "helper_ops",
    "mbarriers",
    "on_exit",
    "reductions",
    "registers",
    "warps",
]


def on_exit(thread: Thread) -> None:
    """Let the lanes and barriers that wait for a thread that has exited go on without it."""
    warps.leave(thread)
    barriers.leave(thread)
