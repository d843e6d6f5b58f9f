"""Runs a callback when a module is imported, without importing it."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(actions: dict[str, Callable[[ModuleType], None]]) -> None:
    """Run each action on the module of that name, now or as soon as it is imported."""
    waiting = {name: action for name, action in actions.items() if name not in sys.modules}
    if waiting:
        sys.meta_path.insert(0, _Watcher(waiting))
    for name, action in actions.items():
        if name not in waiting and sys.modules[name] is not None:
            action(importlib.import_module(name))  # This waits for another thread's import.


class _Watcher:
    """An import finder that asks the other finders, and wraps the loader that they return."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    loader: Any = _Loader(spec.loader, self._actions[name])
                    spec.loader = loader
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, action: Callable[[ModuleType], None]) -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)
