"""Judges whether a kernel's outputs stay the same under other schedules, and when tiles are cut."""

from .engine.rules import RuleError, Warnings
from .engine.sites import Site
from .outputs import Difference, differences
from .trials import Run

_PROBES = 8
"""The most times that a run is repeated to measure its rounding. Most differences need one."""


class OutputComparison:
    """Compares runs, and reports differences. Memory must hold the second run's results.

    A difference is only a warning if the kernel uses an atomic's result, the clock or its
    placement.
    """

    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._causes: dict[str, tuple[Site, str]] = {}

    def compare_cuts(self, whole: Run, cut: Run) -> None:
        # Only the whole run's atomics excuse a difference, since every join uses one.
        site, causes = whole.program.site, whole.grid.causes
        if "wrong-join" in cut.config.waived or not (
            found := _difference(whole, cut, [whole, cut])
        ):
            return
        description = found.describe("with whole tiles", "with pieces")
        message = f"gives other outputs when tiles are cut: {description}"
        if "atomic" not in causes:
            raise RuleError("wrong-join", site, message)
        self._warnings.add("order-dependent", site, message, [causes["atomic"]])

    def compare_schedules(self, first: Run, other: Run) -> None:
        site, causes = first.program.site, self._causes
        causes.update(other.grid.causes | causes)
        if not (found := _difference(first, other, [first] * first.program.has_float_atomics)):
            return
        description = found.describe(f"with seed {first.seed}", f"with seed {other.seed}")
        message = f"gives outputs that depend on the schedule: {description}"
        kind = next((it for it in ("atomic", "undefined", "placement") if it in causes), None)
        notes = [causes[kind]] if kind else []
        if kind in ("atomic", "placement"):
            return self._warnings.add("order-dependent", site, message, notes)
        error = RuleError("unstable-output", site, message, notes)
        error.seed = other.seed
        other.grid.fail(error)


def _difference(first: Run, second: Run, rounding: list[Run]) -> Difference | None:
    """The first difference that the rounding errors of the runs in `rounding` do not explain."""
    if first is second:
        return None
    found = list(differences(second.config.buffers, first.changes, second.changes))
    for difference in found if rounding else ():
        difference.allow_last_digit()
        if first.program.has_fixed_rounding:
            difference.allow_half_the_digits()
    if rounding and any(found):
        with second.undone():
            for number in range(2 * _PROBES):
                run = rounding[number % len(rounding)]
                if any(found) and (probe := run.probe(number // len(rounding))):
                    for difference in filter(None, found):
                        difference.allow_noise(run.changes, probe)
    return next(filter(None, found), None)
