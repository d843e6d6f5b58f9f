"""Works with Triton's *tuners*: the `Autotuner` and `Heuristics` wrappers around a kernel."""

import copy
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from triton.runtime import Autotuner, Heuristics

_TRIAL = Autotuner._bench.__code__
_HELIONS_TUNER = "helion.autotuner."
_SEARCHED_FRAMES = 24


def is_trial() -> bool:
    """Whether an autotuner, Triton's or Helion's, is timing a config in this thread.

    Such trials run the plain kernel, so that other forms are compiled only for the winner. The
    tuner then also picks the same config as without us, which gives the same bits.
    """
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_SEARCHED_FRAMES):
        if frame is None:
            return False
        if frame.f_code is _TRIAL or frame.f_globals.get("__name__", "").startswith(_HELIONS_TUNER):
            return True
        frame = frame.f_back
    return False


def is_tuner(kernel: object) -> bool:
    return isinstance(kernel, Autotuner | Heuristics)


def with_function(kernel: Any, replace: Callable[[Any], Any]) -> Any:
    """Copy the tuners around a function, and replace that function in the copy.

    The copy reuses the configs that the original has chosen, but stores its own separately.
    """
    if not is_tuner(kernel):
        return replace(kernel)
    tuner = copy.copy(kernel)
    tuner.fn = with_function(kernel.fn, replace)
    if hasattr(kernel, "cache"):
        tuner.cache = _LayeredCache(kernel.cache)
    return tuner


class _LayeredCache(dict[Any, Any]):
    """An autotuner's cache of configs, which falls back on another's."""

    def __init__(self, others: Mapping[Any, Any]) -> None:
        self._others = others

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, key) or key in self._others

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self._others[key])
