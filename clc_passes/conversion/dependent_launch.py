"""Whether a kernel that may start early needs a wait for the one before it."""

from ..analysis.effects import Effect
from ..analysis.persistent_kernel import PersistentKernel
from ..contract.convention import LaunchConvention
from ..contract.strategies import STRATEGIES
from ..dialect.loop import LOOP
from ..ir.bindings import Block
from ..ir.traversal import descendants, ops_of


def needs_grid_wait(
    kernel: PersistentKernel, convention: LaunchConvention, may_start_early: bool
) -> bool:
    """The option `dependent_launch` promises a wait.

    Otherwise only a counter or a plan needs one, since the previous kernel may still be using their
    memory. The author's own wait is enough for a counter, if all threads pass it in time.
    """
    code, options, strategy = kernel.code, kernel.options, STRATEGIES[convention.strategy]
    may_start_early = may_start_early or bool(code.having(Effect.AWAITS_GRID))
    if convention.plan and (may_start_early or options.dependent_launch):
        return True
    if _always_waits(kernel, kernel.op.regions[0].blocks[0]):
        return False
    if options.dependent_launch:
        return True
    if not (strategy.takes_counter and may_start_early):
        return False
    claims_after_a_tile = not (
        options.claim == "early"
        or options.even_tiles
        or strategy.is_for_tests
        or kernel.has_warp_roles
        or kernel.tile_count is not None
    )
    body = kernel.issuer.loop.regions[0].blocks[0]
    return not (claims_after_a_tile and _always_waits(kernel, body))


def _always_waits(kernel: PersistentKernel, block: Block) -> bool:
    """Whether `block` has a wait of its own, ahead of any loop."""
    if not kernel.code.having(Effect.AWAITS_GRID):
        return False
    for op in ops_of(block):
        if kernel.code.effects.get(op) == Effect.AWAITS_GRID:
            return True
        if any(inner.name == LOOP.name for inner in (op, *descendants(op))):
            break
    return False
