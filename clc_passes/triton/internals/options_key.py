"""What we add to Triton's options, and so to its cache keys and metadata."""

from typing import NamedTuple

OPTIONS_KEY = "clc_options"
"""The user's `LoopOptions`."""
REQUEST_KEY = "clc_request"
CHOSEN, NEVER, FORCED = "chosen", "never", "forced"


class Request(NamedTuple):
    """What our own code asks of a compile."""

    chooses_at_launch: bool = False
    """Whether `auto` may leave a wrapped kernel plain, for its launches to choose a form."""
    may_wrap_late: bool = True
    frame_costs: tuple[bool, ...] | None = None
    """For a frame, the `TileCosts` of the kernel that it will hold."""
    records_address: int | None = None
    """Where the kernel is to record its tiles' times, for a timeline."""
    planner_step: tuple[object, ...] | None = None
    """For a planner, the `PlannerStep` that it calls."""
    cuts: str = CHOSEN
    """Whether its launches cut tiles as the plan chooses, never, or for a test."""
