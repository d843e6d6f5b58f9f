"""Runs a back end where it cannot take the caller's process with it.

LLVM answers code that it cannot select with abort(), and no handler can recover from that.
"""

import faulthandler
import os
import pickle
import tempfile
import warnings
from collections.abc import Callable
from typing import TypeVar

from ..errors import CompileError

Result = TypeVar("Result")

# The child takes no lock that another thread could hold: only children ever run LLVM's back end.
warnings.filterwarnings("ignore", message=r".*fork\(\)", module=__name__)


def isolated(work: Callable[[], Result], on_crash: Callable[[str], CompileError]) -> Result:
    """Run `work` in a forked child. `on_crash` is given the first line that a dying one printed."""
    with tempfile.TemporaryFile() as outcome, tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            try:
                faulthandler.disable()
                os.dup2(log.fileno(), 2)
                pickle.dump(_attempt(work), outcome)
                outcome.flush()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1] != 0:
            log.seek(0)
            raise on_crash(log.readline().decode(errors="replace").strip() or "it crashed")
        outcome.seek(0)
        result, error = pickle.load(outcome)
    if error is not None:
        raise error
    return result


def _attempt(work: Callable[[], Result]) -> tuple[Result | None, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error
