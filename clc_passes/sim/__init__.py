"""The checker: simulates a kernel on the CPU under seeded schedules, and reports broken rules.

`api.py` is `clc.check`, and `triton/` and `cute/` turn those languages' launches into PTX and
arguments. `ptx/` and `mlir/` compile a kernel for the CPU. That code calls `models/` and
`products/` for what the hardware does, and they call `engine/`, which schedules the threads and
finds races.
"""

from .engine.rules import RuleError, RuleWarning
from .simulator import Exploration, Report, Simulator

__all__ = ["Exploration", "Report", "RuleError", "RuleWarning", "Simulator"]
