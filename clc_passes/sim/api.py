"""`clc.check`, which accepts a kernel from any front end."""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from ..compiler.kernel import Kernel
from ..errors import CompileError, Error, LaunchError, shown, suggestion
from .arguments import check_integer
from .cute import launches as cute_launches
from .launch_check import LaunchCheck, simulator_for
from .ptx.parser import MAX_CHARACTERS
from .simulator import Budget, Exploration, Report
from .tensors import as_array
from .triton import functions as triton_functions
from .triton import launches as triton_launches
from .triton.devices import nvidia_target
from .triton.driver import current_target

_Function = TypeVar("_Function", bound=Callable[..., Any])
_DSL_OPTIONS = ("max_steps", "memory", "force_cuts")
_OPTIONS = ("block", "dynamic_shared_memory", "pending", "max_steps", "force_cuts")
_PTX_OPTIONS = (*_OPTIONS, "cluster", "memory", "name")
_BUDGET = Budget(seeds=10, steps=2**19)
_KEYWORDS = "the kernel's own keywords"


def _kernel_keywords_first(function: _Function) -> _Function:
    """Give a Triton kernel the keywords that name its parameters, even one such as `seed`."""

    @functools.wraps(function)
    def call(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True  # pytest then shows the report under the caller's line.
        unfilled = triton_functions.parameters_of(kernel)[len(arguments) :]
        names = (keywords.keys() - {"grid"}) & {*unfilled}
        own = {_KEYWORDS: {name: keywords.pop(name) for name in names}} if names else {}
        try:
            return function(kernel, *arguments, **keywords, **own)
        except Error as error:
            raise error.with_traceback(None) from error.__cause__

    return cast(_Function, call)


@_kernel_keywords_first
def check(
    kernel: Any,
    *arguments: Any,
    grid: int | Sequence[int] | Callable[..., Any] | None = None,
    workers: int = 2,
    schedules: int | None = None,
    seed: int = 0,
    early_failure_rate: float = 0.1,
    after_each: Callable[[Report], object] | None = None,
    waive: Collection[str] = (),
    thorough: bool = False,
    **options: Any,
) -> Exploration:
    """Run a kernel on the CPU under several schedules. Raises `clc_passes.sim.RuleError`.

    `kernel` is a `Kernel`, a `@triton.jit` function, a kernel that Triton, Gluon or CuTe DSL has
    compiled, PTX text, or the `Path` of a PTX file. NumPy arrays or torch tensors stand for
    pointers, and then hold one schedule's results. There are 10 `schedules`, or as few as two if
    each takes long. `seed` is the first one's; with `schedules=1`, only that one runs. `waive`
    names rules to go on from. `thorough` checks the shared memory of every block of a large grid.

    A `@triton.jit` function takes `target`, and the keywords of its own launch. Otherwise the other
    options are those of `Kernel.simulate`, and for PTX also `cluster`, `name` and `memory`.
    """
    common: dict[str, Any] = {
        "workers": workers,
        "seed": seed,
        "early_failure_rate": early_failure_rate,
    }
    common |= {"waive": waive, "thorough": thorough}
    schedules = None if schedules is None else check_integer("schedules", schedules, 1)
    found = []
    for launch in _launches(kernel, arguments, grid, check_integer("workers", workers, 1), options):
        launch.options = common | options | launch.options
        is_replay = schedules == 1 or check_integer("seed", seed) < 0
        found.append(
            launch.run(after_each) if is_replay else launch.explore(schedules, after_each, _BUDGET)
        )
    return Exploration(
        sum(it.schedules for it in found),
        all(it.exhaustive for it in found),
        tuple(warning for it in found for warning in it.warnings),
        tuple(dict.fromkeys(gap for it in found for gap in it.gaps)),
    )


_CHECK_KEYWORDS = inspect.getfullargspec(inspect.unwrap(check)).kwonlyargs


def _launches(
    kernel: Any, arguments: Sequence[Any], grid: Any, workers: int, options: dict[str, Any]
) -> list[LaunchCheck]:
    """Build the launches to check. Options that no run takes are removed from `options`."""
    is_ptx, is_function = (
        isinstance(kernel, str | os.PathLike),
        triton_functions.is_function(kernel),
    )
    known = _PTX_OPTIONS if is_ptx else _OPTIONS if isinstance(kernel, Kernel) else _DSL_OPTIONS
    others = {name: options.pop(name) for name in list(options) if name not in known}
    for name in () if is_function else others:
        raise LaunchError(f"check takes no '{name}' for this kernel; {suggestion(name, known)}")
    if "memory" in options:
        options["memory"] = _arrays_by_name(options["memory"])
    memory = options.get("memory", {})
    if cute_launches.is_compiled(kernel):
        if grid is not None:
            raise LaunchError("a CuTe DSL function chooses its own grid; leave the grid out")
        return cute_launches.launches_of(kernel, [*map(as_array, arguments)], workers, memory)
    if not (
        is_ptx or is_function or isinstance(kernel, Kernel) or triton_launches.is_compiled(kernel)
    ):
        raise LaunchError(
            f"expected a compiled kernel or PTX, found {type(kernel).__name__}; pass a @triton.jit "
            "function, or the result of clc.compile, triton.compile or cute.compile"
        )
    if grid is None:
        raise LaunchError("the kernel needs a grid; pass one, such as grid=(6, 1, 1)")
    if isinstance(kernel, Kernel):
        return [LaunchCheck.of(kernel, [*map(as_array, arguments)], {"grid": grid})]
    if is_function:
        target = nvidia_target(others.pop("target")) if "target" in others else current_target()
        keywords = others.pop(_KEYWORDS, {}) | others
        ours = [*_CHECK_KEYWORDS, *known, "target"]
        caught = triton_functions.caught_launch(kernel, arguments, keywords, grid, target, ours)
        return [triton_launches.launch_from_triton(*caught, workers, memory)]
    if not is_ptx:
        return [triton_launches.launch_of(kernel, arguments, grid, workers, memory)]
    text, filename = (kernel, "<ptx>") if isinstance(kernel, str) else (_read(kernel), str(kernel))
    if text.lower().endswith(".ptx") and "\n" not in text:
        raise CompileError(f"expected PTX text, found the file name {text!r}; pass Path({text!r})")
    simulator = simulator_for(text, options.pop("name", None), filename)
    return [LaunchCheck(simulator, [*map(as_array, arguments)], {"grid": grid})]


def _arrays_by_name(memory: Any) -> dict[str, np.ndarray]:
    if isinstance(memory, Mapping):
        arrays = {str(name): as_array(it) for name, it in memory.items()}
        if all(isinstance(it, np.ndarray) for it in arrays.values()):
            return arrays
    raise LaunchError(f"memory must be a dict of arrays by name, found {shown(memory)}")


def _read(path: os.PathLike[str]) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise CompileError(f"cannot read '{path}': {error.strerror}") from None
