"""What each hardware op does. Importing a module registers its models."""

from . import (
    barriers,
    clc,
    copies,
    faults,
    fences,
    helpers,
    mbarriers,
    reductions,
    registers,
    warps,
)

__all__ = [
    "barriers",
    "clc",
    "copies",
    "faults",
    "fences",
    "helpers",
    "mbarriers",
    "reductions",
    "registers",
    "warps",
]
