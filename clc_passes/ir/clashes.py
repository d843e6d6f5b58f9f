"""Finds the MLIR packages that cannot share a process with ours.

A package that ships MLIR as shared libraries exports LLVM's global symbols, or uses the same
library names as ours. Whichever of the two is loaded second aborts the process. JAX and CuTe DSL
hide their symbols, and so do not clash.
"""

import functools
import os
import sys
from pathlib import Path

_LIBRARIES = "_mlir_libs"
_OURS = f"mlir.{_LIBRARIES}"
_PLACES = (_LIBRARIES, f"_mlir/{_LIBRARIES}", f"mlir/{_LIBRARIES}")


def is_ours_loaded() -> bool:
    return _OURS in sys.modules


def loaded_clash() -> str | None:
    """The name of a clashing package that this process has loaded, if any."""
    for name, module in list(sys.modules.items()):
        is_other = name.endswith(f".{_LIBRARIES}") and name != _OURS
        if is_other and any(map(_has_shared_mlir, getattr(module, "__path__", ()))):
            return name.removesuffix(f".{_LIBRARIES}")
    return None


def may_clash() -> bool:
    """Whether a clashing package is loaded, or is installed and so may be loaded later."""
    return loaded_clash() is not None or any(map(_holds_a_clash, sys.path))


@functools.cache
def _holds_a_clash(directory: str) -> bool:
    try:
        packages = [it for it in os.listdir(directory or ".") if it != "mlir" and "." not in it]
    except OSError:
        return False
    paths = (os.path.join(directory, package, place) for package in packages for place in _PLACES)
    return any(map(_has_shared_mlir, filter(os.path.isdir, paths)))


@functools.cache
def _has_shared_mlir(directory: str) -> bool:
    names = (it.name for it in Path(directory).glob("lib*.so*"))
    return any("CAPI" in it or "MLIRPythonSupport" in it for it in names)
