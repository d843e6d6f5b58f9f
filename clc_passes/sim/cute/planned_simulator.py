"""Runs a CuTe DSL kernel with the arguments that its host code passed, for each way to cut."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..engine.grid import RunConfig
from ..ptx_simulator import PtxSimulator
from ..simulator import Simulator

WHOLE, CHOSEN, FORCED = FORMS = "whole", "chosen", "forced"
"""The forms of a launch: with no plan, with the library's cuts, and with forced cuts."""


class Call(NamedTuple):
    """A launch that the host code made."""

    simulator: PtxSimulator
    arguments: Sequence[bytes]
    options: dict[str, Any]


class PlannedSimulator(Simulator):
    """A simulator that takes no arguments, since each form's recorded call has them."""

    def __init__(self, calls: Mapping[str, Call]) -> None:
        self._calls, own = calls, calls[CHOSEN].simulator
        self._program, self._path_steps = own._program, own._path_steps

    @property
    def _splits(self) -> bool:
        return FORCED in self._calls

    def _configure(
        self,
        arguments: Sequence[Any],
        *,
        force_cuts: bool = False,
        plans: bool = True,
        **options: Any,
    ) -> RunConfig:
        form = FORCED if force_cuts else CHOSEN if plans else WHOLE
        call = self._calls.get(form, self._calls[CHOSEN])
        return call.simulator._configure(call.arguments, **options | call.options)
