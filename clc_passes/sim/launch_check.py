"""Checks one launch, under one schedule or many, and shows the progress."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ..compiler import isolation
from ..compiler.kernel import Kernel
from .arguments import check_waivers
from .engine.rules import RuleError, RuleWarning
from .ptx_simulator import PtxSimulator
from .simulator import DEFAULT_BUDGET, Budget, Exploration, Report, Simulator


@functools.lru_cache(32)
def simulator_for(*arguments: Any) -> PtxSimulator:
    """Translate a PTX kernel. The result is cached, since tests check a kernel at many sizes."""
    if isolation.is_needed():
        return isolation.Remote(PtxSimulator, *arguments).made()
    return PtxSimulator(*arguments)


AfterEach = Callable[[Report], object] | None


class Adviser(Protocol):
    """Rewords the fixes of errors and warnings for the language that the kernel was written in."""

    def reword(self, error: RuleError) -> None: ...

    def warnings(self, found: Iterable[RuleWarning]) -> tuple[RuleWarning, ...]: ...


@dataclass
class LaunchCheck:
    simulator: Simulator
    arguments: Sequence[Any]
    options: dict[str, Any] = field(default_factory=dict)
    source: Simulator | None = None
    """The same kernel in MLIR, which shows some faults that the PTX no longer has."""
    advice: Adviser | None = None
    gaps: tuple[str, ...] = ()
    storages: dict[str, Any] = field(default_factory=dict)
    """The storages of the tensor arguments. The kernel may use them if bounds are waived."""

    @classmethod
    def of(cls, kernel: Kernel, arguments: Sequence[Any], options: dict[str, Any]) -> "LaunchCheck":
        """Check a `Kernel`'s PTX, since that is what ships. Without PTX, check its MLIR."""
        if kernel.target.vendor != "nvidia":
            return cls(kernel.simulator, arguments, options)
        try:
            shipped = kernel.ptx_simulator
        except RuleError as error:
            gap = f"only the MLIR was checked, since '{error.args[1]}' has no model in PTX"
            return cls(kernel.simulator, arguments, options, gaps=(gap,))
        return cls(
            shipped, arguments, options, None if kernel.simulator is shipped else kernel.simulator
        )

    def run(self, after_each: AfterEach = None) -> Exploration:
        """Run the one schedule that the option `seed` names."""

        def once() -> Exploration:
            report = self.simulator.run(*self.arguments, **self.options)
            if after_each is not None:
                after_each(report)
            return Exploration(1, False, report.warnings, report.gaps)

        return self._checked(once)

    def explore(
        self, schedules: int | None, after_each: AfterEach = None, budget: Budget = DEFAULT_BUDGET
    ) -> Exploration:
        from tqdm import tqdm

        def count(report: Report) -> None:
            if after_each is not None:
                after_each(report)
            if bar.n == bar.total:
                bar.total = None  # How many orders there are is not known before the last.
            bar.update()

        total = schedules if isinstance(schedules, int) else budget.seeds
        settings: dict[str, Any] = {"schedules": schedules, "after_each": count, "budget": budget}
        is_quiet = None if budget.searches else True
        with tqdm(total=total, unit=" schedules", leave=False, disable=is_quiet) as bar:
            return self._checked(
                lambda: self.simulator.explore(*self.arguments, **settings, **self.options)
            )

    def _checked(self, check: Callable[[], Exploration]) -> Exploration:
        if self.storages and "out-of-bounds" in check_waivers(self.options.get("waive", ())):
            self.options["memory"] = self.options["memory"] | self.storages
        earlier = self.source.dry_run(*self.arguments, **self.options) if self.source else None
        try:
            found = check()
        except RuleError as error:
            if self.advice:
                self.advice.reword(error)
            raise
        both = (*found.warnings, *(earlier.warnings if earlier else ()))
        warnings = tuple({(it.rule, it.location): it for it in both}.values())
        warnings = self.advice.warnings(warnings) if self.advice else warnings
        return replace(found, warnings=warnings, gaps=found.gaps + self.gaps)
