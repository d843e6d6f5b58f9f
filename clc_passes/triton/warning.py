"""Warnings that a whole program gets once, however many kernels and configs it has."""

import functools
import warnings


@functools.cache
def warn_once(message: str, file: str = "clc_passes.triton", line: int = 0) -> None:
    warnings.warn_explicit(message, RuntimeWarning, file, line)
