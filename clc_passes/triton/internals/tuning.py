"""Tells an autotuner's trial launches from a program's own."""

import sys
from types import FrameType

from triton.runtime import Autotuner

_TRIAL = Autotuner._bench.__code__
_DEPTH = 24


def is_trial() -> bool:
    """Trials run the plain kernel, so that only the winning config pays for other forms. The tuner
    then also picks the config that it would have picked without us, and so the same bits."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEPTH):
        if frame is None or frame.f_code is _TRIAL:
            return frame is not None
        frame = frame.f_back
    return False
