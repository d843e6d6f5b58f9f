"""Compiles a `@triton.jit` function for the arguments that it is checked with."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import CompileError, Error, LaunchError, suggestion
from ...hardware.limits import Dim3
from ...hardware.targets import Target
from .driver import simulated_driver

_FIRST_ORDINAL = 1000
"""Triton caches kernels by device number, so simulated devices get numbers that no GPU has."""


class Pointer:
    """Wraps an array with the methods that Triton, grids and heuristics call on a tensor."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.ndim = array, array.shape, array.ndim
        self.dtype = array.dtype.name

    def data_ptr(self) -> int:
        return int(self.array.ctypes.data)

    def numel(self) -> int:
        return self.array.size

    def element_size(self) -> int:
        return self.array.itemsize

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(it // self.array.itemsize for it in self.array.strides)
        return strides if axis is None else strides[axis]

    def zero_(self) -> None:
        self.array[...] = 0


def is_function(kernel: Any) -> bool:
    jit = sys.modules.get("triton.runtime.jit")
    return jit is not None and isinstance(kernel, jit.KernelInterface)


def parameters_of(kernel: Any) -> Sequence[str]:
    return getattr(kernel, "arg_names", ()) if is_function(kernel) else ()


def _wrapped(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_wrapped, value))
    if isinstance(value, np.ndarray):
        return Pointer(value)
    return value.item() if isinstance(value, np.generic) else value


def _with_fresh_tuners(kernel: Any) -> Any:
    """Copy a kernel's autotuners, so that the originals cache no config that was not timed."""
    from triton.runtime import Autotuner, Heuristics

    if not isinstance(kernel, Autotuner | Heuristics):
        if type(kernel).__name__ == "InterpretedFunction":
            raise CompileError("cannot compile an interpreted kernel; unset TRITON_INTERPRET")
        return kernel
    tuner = copy.copy(kernel)
    tuner.fn, tuner.cache = _with_fresh_tuners(kernel.fn), {}
    return tuner


def _reworded(error: Exception, given: dict[str, Any], known: Sequence[str]) -> str:
    """Triton's complaint about a launch, with the argument at fault and the fix added."""
    cause = str(error.args[0] if error.args else error)
    if unknown := re.match(r"Keyword argument (\w+) was specified but unrecognised", cause):
        fix = suggestion(unknown[1], [*known, "num_warps", "num_stages", "num_ctas"])
        return f"it has no parameter or option '{unknown[1]}'; {fix}"
    if refused := re.match(r"failed to specialize argument of type: (\w+)", cause):
        names = [name for name, it in given.items() if type(it).__name__ == refused[1]]
        if len(names) == 1:
            return f"argument '{names[0]}' is a {refused[1]}; pass an array, a tensor or a number"
    return cause.replace("dynamic_func() missing", "it lacks").replace("dynamic_func()", "it")


def caught_launch(
    function: Any,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    grid: Any,
    target: Target,
    check_options: Sequence[str],
) -> tuple[Any, Dim3, Sequence[Any]]:
    """The compiled kernel, the grid and all the arguments that `function[grid](...)` launches.

    An unknown keyword may be a misspelling of one of `check_options`.
    """
    caught: list[tuple[Any, Dim3, Sequence[Any]]] = []
    name = getattr(getattr(function, "base_fn", function), "__name__", "")
    keywords = {key: _wrapped(it) for key, it in keywords.items()}
    with simulated_driver(
        target, _FIRST_ORDINAL + target.sm, lambda *launch: caught.append(launch)
    ):
        try:
            sizes = grid if callable(grid) or isinstance(grid, Sequence) else (grid,)
            _with_fresh_tuners(function)[sizes](*map(_wrapped, arguments), **keywords)
        except Error:
            raise
        except (TypeError, KeyError, IndexError, AttributeError) as error:
            given = dict(zip(parameters_of(function), arguments, strict=False)) | keywords
            cause = _reworded(error, given, [*parameters_of(function), *check_options])
            raise LaunchError(f"Triton cannot launch kernel '{name}': {cause}") from None
        except Exception as error:  # Triton's own errors have no class in common with its passes'.
            raise CompileError(
                f"Triton cannot compile '{name}' for {target.name}: {error}"
            ) from error
    if not caught:
        raise LaunchError(f"Triton did not launch kernel '{name}'; remove its cache hook")
    return caught[-1]
