"""Finds the chips and the options of Triton that rule out a loop, whatever the kernel's code."""

from typing import Any

from triton.runtime.errors import PTXASError

from ...contract.options import LoopOptions
from ...contract.strategies import AUTO, PLAIN_GRID
from ...errors import CompileError
from ...hardware.targets import TARGETS, Target

_OPTIONS_WITHOUT_LOOP = {
    "launch_cooperative_grid": (False, "a persistent kernel's programs do not all run at once"),
    "clc": (False, "Triton then schedules the kernel itself"),
}
_OLDEST_CHIPS = {"sm": "sm_75", "gf": "gfx900"}


class RefusedConfigError(CompileError, PTXASError):
    """This is a `PTXASError` too, so that `triton.autotune` goes on to its next config."""

    __str__ = CompileError.__str__


def target_of(options: Any) -> Target:
    """An unknown chip only runs a plain grid, so its vendor's oldest chip can stand for it."""
    return TARGETS.get(_chip(options)) or TARGETS[_OLDEST_CHIPS[options.arch[:2]]]


def reason_for_plain_grid(options: Any, ours: LoopOptions) -> str | None:
    """Why Triton's `options` allow only a plain grid, if so. Raises if `ours` demand a loop."""
    reasons = [
        f"{name}={getattr(options, name)}: {cause}"
        for name, (usual, cause) in _OPTIONS_WITHOUT_LOOP.items()
        if getattr(options, name, None) not in (None, usual)
    ]
    if options.num_ctas > 1 and not target_of(options).has_clusters:
        reasons.append(f"num_ctas={options.num_ctas}: the scheduler knows only NVIDIA's clusters")
    if _chip(options) not in TARGETS:
        reasons.append(f"{_chip(options)}: clc-passes does not know this chip")
    if reasons and (ours.max_workers or ours.strategy not in (AUTO, PLAIN_GRID.name)):
        asked = "max_workers" if ours.max_workers else f"strategy '{ours.strategy}'"
        raise RefusedConfigError(
            f"cannot use {asked} with {reasons[0]}; leave it out to get a plain grid"
        )
    return reasons[0] if reasons else None


def _chip(options: Any) -> str:
    return options.arch.replace("sm", "sm_")
