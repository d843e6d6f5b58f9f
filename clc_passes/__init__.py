"""MLIR passes that give a persistent GPU kernel the best tile scheduler its chip has."""

from .compiler.kernel import Kernel, compile
from .dialect.loop import PersistentLoop
from .errors import CompileError, Error, LaunchError, SimulationError

__all__ = [
    "CompileError",
    "Error",
    "Kernel",
    "LaunchError",
    "PersistentLoop",
    "SimulationError",
    "compile",
]
