"""Finds the chips and the options of Triton that rule out a loop, whatever the kernel's code."""

from typing import Any

from triton.runtime.errors import PTXASError

from ...contract.options import LoopOptions
from ...contract.strategies import AUTO, PLAIN_GRID
from ...errors import CompileError
from ...hardware.targets import TARGETS, Target

_OPTIONS_THAT_FORBID_A_LOOP = {
    "launch_cooperative_grid": "a persistent kernel's programs do not all run at once",
    "clc": "Triton then schedules the kernel itself",
}


class RefusedConfigError(CompileError, PTXASError):
    """This is a `PTXASError` too, so that `triton.autotune` goes on to its next config."""

    __str__ = CompileError.__str__


def target_of(options: Any) -> Target:
    """An unknown chip only runs a plain grid, so its vendor's oldest chip can stand for it."""
    oldest = "gfx900" if options.arch.startswith("gfx") else "sm_75"
    return TARGETS.get(_chip(options)) or TARGETS[oldest]


def reason_for_plain_grid(options: Any, loop: LoopOptions) -> str | None:
    """Why Triton's `options` allow only a plain grid, if so. Raises if `loop` demands one."""
    reasons = [
        f"{name}={getattr(options, name)}: {cause}"
        for name, cause in _OPTIONS_THAT_FORBID_A_LOOP.items()
        if getattr(options, name, None)
    ]
    if options.num_ctas > 1 and not target_of(options).has_clusters:
        reasons.append(f"num_ctas={options.num_ctas}: the scheduler knows only NVIDIA's clusters")
    if _chip(options) not in TARGETS:
        reasons.append(f"{_chip(options)}: clc-passes does not know this chip")
    if reasons and (loop.max_workers or loop.strategy not in (AUTO, PLAIN_GRID.name)):
        asked = "max_workers" if loop.max_workers else f"strategy '{loop.strategy}'"
        raise RefusedConfigError(
            f"cannot use {asked} with {reasons[0]}; leave it out to get a plain grid"
        )
    return reasons[0] if reasons else None


def _chip(options: Any) -> str:
    return options.arch.replace("sm", "sm_")
