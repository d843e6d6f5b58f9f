"""What tensor cores compute, which the simulator does not."""

import numpy as np

from ..engine.rules import RuleError
from ..engine.shared import host_bytes
from ..engine.sites import Site
from ..engine.threads import Thread

_HALF = 0x7FF5
PATTERN = int.from_bytes(_HALF.to_bytes(2) * 8)
"""The bits of an unknown value of any width. It is a NaN in each float type of 16 bits or more."""
USES = ("an operand", "an address", "a branch", "a guard", "a barrier")


def unknown_bytes(size: int) -> np.ndarray:
    return np.full(size // 2, _HALF, np.uint16).view(np.uint8)


def forget(thread: Thread, site: Site, address: int, size: int) -> None:
    """Make some of the host's memory unknown."""
    host_bytes(address, size & -2)[:] = unknown_bytes(size)


def report(thread: Thread, site: Site, use: int) -> None:
    message = (
        f"in {thread} needs {USES[use]} that depends on a tensor core's result, which is not "
        "computed"
    )
    raise RuleError("unknown-value", site, message)


def guess_vote(thread: Thread, site: Site) -> int:
    """A vote keeps its warp together whatever it says, so each seed may pick its own answer."""
    grid = thread.cluster.grid
    message = f"in {thread} votes on a tensor core's result, so the seed decides"
    grid.warnings.add("unknown-vote", site, message)
    grid.causes.setdefault("placement", (site, "the seed decides this vote"))
    return 1 - max(grid.events.choices.seed, 0) % 2
