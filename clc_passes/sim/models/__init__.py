"""What each hardware op does. Importing a module registers its models."""

from ..engine.threads import Thread
from . import (
    barriers,
    c_library,
    clc,
    copies,
    faults,
    fences,
    helper_ops,
    mbarriers,
    reductions,
    registers,
    tensor_memory,
    warpgroups,
    warps,
)

__all__ = [
    "barriers",
    "c_library",
    "clc",
    "copies",
    "faults",
    "fences",
    "helper_ops",
    "mbarriers",
    "on_exit",
    "reductions",
    "registers",
    "tensor_memory",
    "warpgroups",
    "warps",
]


def on_exit(thread: Thread) -> None:
    """Let the lanes and barriers that wait for a thread that has exited go on without it."""
    warps.leave(thread)
    barriers.leave(thread)
    if not thread.warp.live and thread.block.parts:
        warpgroups.leave(thread.warp)
        tensor_memory.leave(thread.block)
    if not thread.block.live:
        copies.leave(thread.block)
