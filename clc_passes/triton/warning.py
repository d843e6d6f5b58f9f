"""Reports the adapter's own failures, once for the program and not for each kernel or config."""

import functools
import warnings


@functools.cache
def warn_once(message: str, file: str = "clc_passes.triton", line: int = 0) -> None:
    warnings.warn_explicit(message, RuntimeWarning, file, line)


def cause_of(error: BaseException) -> str:
    """The first line of an error, for a warning or a table."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
