"""Runs a kernel whose plan is set up by host code, which has been run beforehand."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..engine.grid import RunConfig
from ..ptx_simulator import PtxSimulator
from ..simulator import Simulator

WHOLE, CHOSEN, FORCED = FORMS = "whole", "chosen", "forced"
"""With no plan, with the cuts that the library chooses, and with some cuts forced."""


class Call(NamedTuple):
    """A launch that the host code made."""

    simulator: PtxSimulator
    arguments: Sequence[bytes]
    options: dict[str, Any]


class PlannedSimulator(Simulator):
    """It takes no arguments: each form's call has its own."""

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
