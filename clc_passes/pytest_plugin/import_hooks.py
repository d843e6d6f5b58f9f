"""Patches a module once the tests import it, so that a run which never does pays nothing."""

from __future__ import annotations

import contextlib
import importlib.machinery
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, *place: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, *place)
        loader: Any = spec and spec.loader
        if loader is not None:
            load = loader.exec_module
            loader.exec_module = lambda module: (load(module), self._action(module))
        return spec


def after_import(
    stack: contextlib.ExitStack, name: str, action: Callable[[ModuleType], None]
) -> None:
    """Call `action` with a module: now if it is loaded, or else when it is."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    finder = _Finder(name, action)
    sys.meta_path.insert(0, finder)
    stack.callback(sys.meta_path.remove, finder)
