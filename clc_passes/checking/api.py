"""`check`, for a kernel of any kind."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..compiler.kernel import Kernel
from ..errors import CompileError, Error, LaunchError, suggestion
from ..sim import Exploration, Report
from ..sim.arguments import check_integer
from ..sim.ptx.parser import MAX_CHARACTERS
from . import cute_launches, triton_launches
from .launches import Launch, simulator_for

_OPTIONS = ("block", "dynamic_shared_memory", "pending", "max_steps", "force_cuts")
_PTX_OPTIONS = (*_OPTIONS, "cluster", "memory", "name")


def check(
    kernel: Any,
    *arguments: Any,
    grid: int | Sequence[int] | None = None,
    workers: int = 2,
    schedules: int = 10,
    seed: int = 0,
    early_failure_rate: float = 0.1,
    after_each: Callable[[Report], object] | None = None,
    **options: Any,
) -> Exploration:
    """Run a kernel on the CPU under several schedules. Raises `clc_passes.sim.RuleError`.

    `kernel` is a `Kernel`, a kernel that Triton, Gluon or CuTe DSL has compiled, PTX text, or the
    `Path` of a PTX file. NumPy arrays stand for pointers, and then hold one schedule's results.
    `seed` is the first schedule's; with `schedules=1`, only that one runs. The other options are
    those of `Kernel.simulate`, and for PTX also `cluster`, `name` and `memory`.
    """
    __tracebackhide__ = True  # pytest then shows the report under the caller's line.
    try:
        common = {"workers": workers, "seed": seed, "early_failure_rate": early_failure_rate}
        found = []
        for launch in _launches(kernel, arguments, grid, workers, options):
            launch.options = common | options | launch.options
            launch.options.pop("name", None)
            found.append(_explore(launch, check_integer("schedules", schedules, 1), after_each))
    except Error as error:
        raise error.with_traceback(None) from None
    return Exploration(
        sum(it.schedules for it in found),
        all(it.exhaustive for it in found),
        tuple(warning for it in found for warning in it.warnings),
    )


def _explore(
    launch: Launch, schedules: int, after_each: Callable[[Report], object] | None
) -> Exploration:
    if schedules > 1 and check_integer("seed", launch.options["seed"]) >= 0:
        return launch.explore(schedules, after_each)
    report = launch.simulator.run(*launch.arguments, **launch.options)
    if after_each is not None:
        after_each(report)
    return Exploration(1, False, report.warnings)


def _launches(
    kernel: Any, arguments: Sequence[Any], grid: Any, workers: int, options: dict[str, Any]
) -> list[Launch]:
    is_ptx = isinstance(kernel, str | os.PathLike)
    known = (
        _PTX_OPTIONS
        if is_ptx
        else _OPTIONS
        if isinstance(kernel, Kernel)
        else ("max_steps", "memory", "force_cuts")
    )
    for name in options.keys() - known:
        raise LaunchError(f"check takes no '{name}' for this kernel; {suggestion(name, known)}")
    workers = check_integer("workers", workers, 1)
    if cute_launches.is_compiled(kernel):
        if grid is not None:
            raise LaunchError("a CuTe DSL function chooses its own grid; leave the grid out")
        return cute_launches.launches_of(kernel, arguments, workers, options.get("memory", {}))
    if not (is_ptx or isinstance(kernel, Kernel) or triton_launches.is_compiled(kernel)):
        raise LaunchError(
            f"expected a compiled kernel or PTX, found {type(kernel).__name__}; pass the result of "
            "clc.compile, triton.compile, a Triton kernel's warmup, or cute.compile"
        )
    if grid is None:
        raise LaunchError("the kernel needs a grid; pass one, such as grid=(6, 1, 1)")
    if isinstance(kernel, Kernel):
        return [Launch(kernel.simulator, arguments, {"grid": grid})]
    if not is_ptx:
        return [triton_launches.launch_of(kernel, arguments, grid, workers)]
    text, filename = (kernel, "<ptx>") if isinstance(kernel, str) else (_read(kernel), str(kernel))
    if text.lower().endswith(".ptx") and "\n" not in text:
        raise CompileError(f"expected PTX text, found the file name {text!r}; pass Path({text!r})")
    return [Launch(simulator_for(text, options.get("name"), filename), arguments, {"grid": grid})]


def _read(path: os.PathLike[str]) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise CompileError(f"cannot read '{path}': {error.strerror}") from None
