"""MLIR passes that give a persistent GPU kernel the best tile scheduler its chip has."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import CompileError, Error, LaunchError, SimulationError

if TYPE_CHECKING:
    from .compiler.kernel import Kernel, compile
    from .dialect.loop_builder import PersistentLoop
    from .sim.api import check
    from .sim.tensor_map import TensorMap
    from .sim.tensors import mark_unwritten

_LAZY = {
    "Kernel": ".compiler.kernel",
    "PersistentLoop": ".dialect.loop_builder",
    "TensorMap": ".sim.tensor_map",
    "check": ".sim.api",
    "compile": ".compiler.kernel",
    "mark_unwritten": ".sim.tensors",
}
"""These load on first use. vLLM imports the package for its plugin, which needs no MLIR or
NumPy."""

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
    "mark_unwritten",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)
