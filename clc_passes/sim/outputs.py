"""Compares the outputs of a kernel's schedules with each other."""

import numpy as np

from .arguments import PLAN_BUFFERS
from .engine.execution import Execution
from .engine.layout import Buffer
from .engine.program import Program
from .engine.rules import RuleError, Warnings
from .engine.sites import Site


class Outputs:
    """A difference is a warning where the kernel has asked which thread or worker came first."""

    def __init__(self, program: Program, buffers: list[Buffer], warnings: Warnings) -> None:
        self._program, self._warnings = program, warnings
        self._buffers = [
            it for it in buffers if it.array.flags.writeable and it.name not in PLAN_BUFFERS
        ]
        self._first: tuple[int, list[np.ndarray]] | None = None
        self._causes: dict[str, tuple[Site, str]] = {}

    def compare(self, execution: Execution, is_cut: bool = False) -> None:
        """With `is_cut`, the first run had whole tiles and this one has pieces."""
        seed = execution.events.choices.seed
        if not is_cut:  # A join always asks who came first.
            self._causes = execution.grid.causes | self._causes
        if self._first is None:
            self._first = seed, [it.array.copy() for it in self._buffers]
            return
        for buffer, first in zip(self._buffers, self._first[1], strict=True):
            differs = _differences(first, buffer.array, is_cut or self._program.has_float_atomics)
            if differs.any():
                at = np.unravel_index(differs.argmax(), differs.shape)
                if is_cut:
                    return self._report_cut(
                        f"gives other outputs when tiles are cut: {buffer.name} differs in "
                        f"{differs.sum()} of {differs.size} elements, and {list(map(int, at))} is "
                        f"{first[at]!s} with whole tiles but {buffer.array[at]!s} with pieces"
                    )
                self._report(
                    f"gives outputs that depend on the schedule: {buffer.name} differs in "
                    f"{differs.sum()} of {differs.size} elements, and {list(map(int, at))} is "
                    f"{first[at]!s} with seed {self._first[0]} but {buffer.array[at]!s} with seed "
                    f"{seed}",
                    seed,
                )

    def _report_cut(self, message: str) -> None:
        if "atomic" not in self._causes:
            raise RuleError("wrong-join", self._program.site, message)
        self._warnings.add("order-dependent", self._program.site, message, [self._causes["atomic"]])

    def _report(self, message: str, seed: int) -> None:
        site, causes = self._program.site, self._causes
        kind = next((it for it in ("atomic", "undefined", "placement") if it in causes), None)
        notes = [causes[kind]] if kind else []
        if kind in ("atomic", "placement"):
            return self._warnings.add("order-dependent", site, message, notes)
        error = RuleError("unstable-output", site, message, notes)
        error.seed = seed
        raise error


def _differences(first: np.ndarray, second: np.ndarray, may_round: bool) -> np.ndarray:
    """Sums in another order may differ in the lower half of the largest one's digits."""
    bits = f"V{first.itemsize}"
    differs = np.asarray(first.view(bits) != second.view(bits))
    if "float" not in first.dtype.name or not differs.any():
        return differs
    import ml_dtypes  # Slow to import.

    a, b = first.astype(np.float64), second.astype(np.float64)
    largest = np.abs(a).max(where=np.isfinite(a), initial=0)
    tolerance = may_round * largest * float(ml_dtypes.finfo(first.dtype).eps) ** 0.5
    return np.asarray(~np.isclose(a, b, rtol=0, atol=tolerance, equal_nan=True))
