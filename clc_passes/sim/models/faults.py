"""Ops that stop a kernel, and the checks that are put before ops which may fail."""

from ..engine.rules import RuleError
from ..engine.sites import Site, signed
from ..engine.threads import Thread, ThreadExit
from .registry import models, models_asm


def tick(thread: Thread, site: Site) -> None:
    """Let other threads run. Every loop calls this now and then."""
    thread.pause(site)


@models("llvm.intr.trap", "llvm.intr.debugtrap", "llvm.trap", "nvvm.breakpoint")
@models_asm(r"trap;")
def trap(thread: Thread, site: Site) -> None:
    raise RuleError("trap", site, f"is reached by {thread}")


@models("nvvm.exit")
def exit_thread(thread: Thread, site: Site) -> None:
    raise ThreadExit


def assertion(thread: Thread, site: Site) -> None:
    raise RuleError("trap", site, f"fails in {thread}: {site.attributes['msg']}")


def division_by_zero(thread: Thread, site: Site) -> None:
    raise RuleError("division-by-zero", site, f"in {thread} divides by zero")


def undefined_quotient(thread: Thread, site: Site) -> None:
    """Warn only, since PTX gives an arbitrary value, and masked lanes often divide by zero."""
    thread.cluster.grid.warnings.add("undefined-quotient", site, f"in {thread} divides by zero")


def index_out_of_bounds(
    thread: Thread, site: Site, axis: int, index: int, extent: int, size: int
) -> None:
    first = signed(index, 64)
    indices = f"index {first}" if extent == 1 else f"indices {first} to {first + extent - 1}"
    raise RuleError(
        "out-of-bounds",
        site,
        f"in {thread} is out of bounds: {indices} on axis {axis} of "
        f"{site.attributes['memref']}, whose size is {size}",
    )
