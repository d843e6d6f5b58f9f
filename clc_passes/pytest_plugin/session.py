"""Checks the launches of a run of pytest, and reports on them."""

from __future__ import annotations

import contextlib
import fnmatch
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
from _pytest.runner import runtestprotocol

from ..errors import Error, LaunchError
from ..hardware.limits import Dim3
from ..sim import RuleError, tensors
from ..sim.arguments import check_waivers
from ..sim.engine.rules import WAIVABLE
from ..sim.launch_check import LaunchCheck
from ..sim.simulator import Budget
from ..sim.triton import devices
from ..sim.triton import driver as triton_driver
from ..sim.triton import launches as triton_launches
from ..sim.triton.patching import patch
from .import_hooks import after_import

_WORKERS, _THREADS_OF_SM = 2, 2048
_EARLY_FAILURE_RATE = 0.1
_ONLY_SEEDS = Budget(seeds=1, steps=0, searches=False)
_NEEDS_A_GPU = re.compile(
    r"cudaErrorInsufficientDriver|\S+ is an NVIDIA driver library"
    r"|Could not run 'aten::\S+' with arguments from the 'CPU' backend"
)
"""Matches the errors of a call of CUDA itself, and of a torch op that only CUDA has."""
_LAUNCHERS = (
    "triton.runtime.jit",
    "triton.runtime.autotuner",
    "cutlass.base_dsl.dsl",
    "cutlass.base_dsl.dsl_lock",
    "cutlass.base_dsl.jit_executor",
)
"""Modules whose frames are hidden, so that a report stands under the library's launch."""
_NVIDIA_SMI = """#!/bin/sh
echo "The GPU is simulated by pytest --clc-check, and answers no query." >&2
test $# = 0
"""
"""A stand-in for `nvidia-smi`, which some libraries run with no arguments to learn the vendor."""


class Findings:
    """What the checker has found. Tests' reports carry it, since xdist uses other processes."""

    def __init__(self) -> None:
        self.launches = self.partly_checked = 0
        self.kernels: set[str] = set()
        self.notes: dict[str, str] = {}
        """Warnings, and errors that a test may have caught, by their rule and place."""

    def taken(self) -> dict[str, Any]:
        fields = vars(self) | {"kernels": sorted(self.kernels)}
        vars(self).update(vars(Findings()))
        return fields

    def add(self, fields: dict[str, Any]) -> None:
        self.launches += fields["launches"]
        self.partly_checked += fields["partly_checked"]
        self.kernels.update(fields["kernels"])
        self.notes = fields["notes"] | self.notes


class Session:
    def __init__(self, config: pytest.Config, flags: Any) -> None:
        self._flags, self._latest, self._all = flags, Findings(), Findings()
        self._errors: dict[str, str] = {}
        if importlib.util.find_spec("triton") is None:
            raise pytest.UsageError(
                "--clc-check needs Triton; run `pip install '.[triton]'` in a clone"
            )
        if flags.clc_schedules < 1:
            raise pytest.UsageError(
                f"--clc-schedules must be at least 1, found {flags.clc_schedules}"
            )
        try:
            self._target = devices.nvidia_target(flags.clc_target or devices.DEFAULT_TARGET)
            self._waivers = [*map(_waiver, [*config.getini("clc_waive"), *flags.clc_waive])]
        except Error as error:
            raise pytest.UsageError(f"--clc-check: {error}") from None
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        # The interpreter runs no PTX, and Inductor would compile for tensors that are not there.
        settings = {"TRITON_INTERPRET": "0", "TORCHDYNAMO_DISABLE": "1"}
        if shutil.which("nvidia-smi") is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            Path(folder, "nvidia-smi").write_text(_NVIDIA_SMI)
            Path(folder, "nvidia-smi").chmod(0o700)
            settings["PATH"] = os.pathsep.join([*os.get_exec_path(), folder])
        stack.enter_context(mock.patch.dict(os.environ, settings))
        if importlib.util.find_spec("torch") is not None:
            from .cute_dsl import simulated_cute
            from .torch_cuda import simulated_cuda

            stack.enter_context(simulated_cuda(self._target))
            stack.enter_context(simulated_cute(self._target, _WORKERS, self._check_cute))
        self._tuning = stack.enter_context(
            triton_driver.simulated_driver(self._target, 0, self._check_triton)
        )
        for name in _LAUNCHERS:
            after_import(stack, name, lambda it: patch(stack, it, __tracebackhide__=_is_ours))

    def _check_triton(self, kernel: Any, grid: Dim3, arguments: Sequence[Any]) -> None:
        __tracebackhide__ = True
        try:
            with tensors.without_torch_modes():
                _refuse_cpu_tensors(kernel, arguments)
                launch = triton_launches.launch_from_triton(kernel, grid, arguments, _WORKERS, {})
        except Error as error:
            raise self._noted(error, kernel.name, grid) from None
        if not triton_launches.convention_of(kernel).parameters:
            launch.options["most_workers"] = self._most_workers(launch, kernel.metadata.num_ctas)
        self._check(kernel.name, launch)

    def _check_cute(self, name: str, launch: LaunchCheck) -> None:
        __tracebackhide__ = True
        launch.options["most_workers"] = self._most_workers(launch, 1)
        self._check(name, launch)

    def _check(self, name: str, launch: LaunchCheck) -> None:
        __tracebackhide__ = True
        findings = self._latest
        findings.launches += 1
        findings.kernels.add(name)
        launch.options |= {
            "workers": _WORKERS,
            "early_failure_rate": _EARLY_FAILURE_RATE,
            "thorough": self._flags.clc_thorough,
            "waive": [rule for it, rule in self._waivers if fnmatch.fnmatchcase(name, it)],
        }
        try:
            found = launch.explore(self._flags.clc_schedules, budget=_ONLY_SEEDS)
        except Error as error:
            raise self._noted(error, name, launch.options["grid"]) from None
        findings.partly_checked += bool(found.gaps)
        findings.notes |= {f"{it.rule} {it.location}": str(it) for it in found.warnings}

    def _noted(self, error: Error, name: str, grid: Sequence[int]) -> Error:
        """The error, with notes on its launch and without the simulator's frames."""
        sizes = tuple(map(int, grid))
        error.add_note(f"note: in kernel '{name}', with grid {sizes}, on {self._target.name}")
        if isinstance(error, RuleError):
            error.seed = None  # Each run of the test has the same schedules.
            self._errors[f"{error.rule} {error.location}"] = str(error)
            if error.rule in WAIVABLE:
                error.add_note(f"note: if it is meant, pass --clc-waive={name}:{error.rule}")
        return error.with_traceback(None)

    def _most_workers(self, launch: LaunchCheck, blocks_of_unit: int) -> int:
        """The workers for a retry after a hang. Programs may rely on all being resident."""
        units, threads = (int(np.prod(launch.options[it])) for it in ("grid", "block"))
        room = devices.card_of(self._target)[1] * _THREADS_OF_SM // threads
        if launch.simulator.waits_for_blocks and units * blocks_of_unit <= room:
            return max(units, 1)
        return _WORKERS

    def pytest_report_header(self) -> str:
        return f"clc-check: Triton's and CuTe DSL's kernels run on a simulated {self._target.name}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """Repeat the whole test for each autotuning config, so that its assertions judge each."""
        if not self._flags.clc_all_configs:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        index, count, earlier = 0, 1, Findings()
        while index < count:
            self._tuning.restart(index)
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
            index, count = index + 1, max(count, self._tuning.most_configs)
            for report in reports:
                earlier.add(vars(report).pop("clc_findings"))
            if not all(it.passed for it in reports):
                break
        vars(reports[-1])["clc_findings"] = earlier.taken()
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            return (yield)
        except Exception as error:
            if isinstance(error, Error) or not (found := _NEEDS_A_GPU.search(str(error))):
                raise
        pytest.skip(f"--clc-check cannot run this test, which needs a real GPU: {found[0]}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        errors, self._errors = self._errors, {}
        if report.passed:
            self._latest.notes |= {
                key: f"{it}\nnote: the test caught this" for key, it in errors.items()
            }
        if report.failed and self._flags.clc_all_configs and self._tuning.choices:
            lines = (
                f"{it.base_fn.__name__}: {config}" for it, config in self._tuning.choices[-20:]
            )
            report.sections.append(("autotuning configs", "\n".join(dict.fromkeys(lines))))
        vars(report)["clc_findings"] = self._latest.taken()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if fields := getattr(report, "clc_findings", None):
            self._all.add(fields)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        found, write = self._all, terminalreporter.write_line
        terminalreporter.section("clc-check")
        for note in found.notes.values():
            write(note)
        launches, kernels = _counted(found.launches, "launch", "launches"), len(found.kernels)
        write(
            f"checked {launches} of {_counted(kernels, 'kernel', 'kernels')} on {self._target.name}"
        )
        if found.partly_checked:
            write(
                f"in {found.partly_checked:,} large ones, some races were looked for in only a "
                "part of the launch; --clc-thorough checks the shared memory of every block"
            )


def _refuse_cpu_tensors(kernel: Any, arguments: Sequence[Any]) -> None:
    """Raise the `ValueError` that Triton's launcher would, or the test would pass only here."""
    __tracebackhide__ = True
    if "torch" not in sys.modules:
        return
    from .torch_tensors import is_out_of_reach

    for position, argument in enumerate(arguments):
        if is_out_of_reach(argument):
            raise ValueError(
                f"kernel '{kernel.name}', argument {position}: a CPU tensor cannot be accessed "
                "from Triton; move it to the GPU, or pin it"
            )


def _is_ours(raised: pytest.ExceptionInfo[BaseException] | None) -> bool:
    return raised is not None and raised.errisinstance(Error)


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _waiver(text: str) -> tuple[str, str]:
    kernel, _, rule = (it.strip() for it in text.rpartition(":"))
    if not kernel:
        raise LaunchError(
            f"a waiver must be KERNEL:RULE, such as 'softmax:global-race', found {text!r}"
        )
    check_waivers([rule])
    return kernel, rule
