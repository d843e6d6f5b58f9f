"""Tells an autotuner's trial launches from a program's own."""

import sys
from types import FrameType

from triton.runtime import Autotuner

_TRIAL = Autotuner._bench.__code__
_HELIONS_TUNER = "helion.autotuner."
_DEPTH = 24


def is_trial() -> bool:
    """Trials run the plain kernel, so that only the winning config pays for other forms. The tuner
    then also picks the config that it would have picked without us, and so the same bits."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEPTH):
        if frame is None:
            return False
        if frame.f_code is _TRIAL or frame.f_globals.get("__name__", "").startswith(_HELIONS_TUNER):
            return True
        frame = frame.f_back
    return False
