"""MLIR passes that give a persistent GPU kernel the best tile scheduler its chip has."""

import importlib
from typing import TYPE_CHECKING, Any

from .compiler.kernel import Kernel, compile
from .dialect.loop import PersistentLoop
from .errors import CompileError, Error, LaunchError, SimulationError

if TYPE_CHECKING:
    from .checking.api import check
    from .sim.tensor_map import TensorMap

_LAZY = {"check": ".checking.api", "TensorMap": ".sim.tensor_map"}
"""These load NumPy and the simulator, which compiling does not need."""

__all__ = [
    "CompileError",
    "Error",
    "Kernel",
    "LaunchError",
    "PersistentLoop",
    "SimulationError",
    "TensorMap",
    "check",
    "compile",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)
