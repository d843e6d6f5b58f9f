"""Picks a kernel's strategy, and refuses what a strategy or a chip cannot honour."""

from ..analysis.persistent_kernel import PersistentKernel
from ..contract.strategies import AUTO, STRATEGIES, Strategy
from ..dialect.kernel import cluster_size
from ..errors import OpError
from ..hardware.targets import Target


def choose_strategy(requested: str, kernel: PersistentKernel, target: Target) -> Strategy:
    """`requested` is the compiler's choice, which wins over the loop's unless it is `auto`."""
    _check_chip(kernel, target)
    name = kernel.options.strategy if requested == AUTO else requested
    able = [it for it in STRATEGIES.values() if not _refusal(it, kernel, target)]
    if name == AUTO:
        automatic = [it for it in STRATEGIES.values() if it.is_automatic]
        strategy = next((it for it in automatic if it in able), automatic[-1])
    else:
        strategy = STRATEGIES[name]
    if refusal := _refusal(strategy, kernel, target):
        others = " or ".join(f"'{it.name}'" for it in able if not it.is_for_tests)
        raise OpError(
            kernel.issuer.loop, f"cannot use strategy '{strategy.name}': {refusal}; use {others}"
        )
    return strategy


def _check_chip(kernel: PersistentKernel, target: Target) -> None:
    if target.has_clusters:
        return
    fix = "remove it, or compile for sm_90 or later"
    if cluster_size(kernel.op) != (1, 1, 1):
        raise OpError(kernel.op, f"has a cluster shape, which {target.name} cannot launch; {fix}")
    if kernel.options.dependent_launch:
        raise OpError(
            kernel.issuer.loop, f"has 'dependent_launch', which {target.name} lacks; {fix}"
        )


def _refusal(strategy: Strategy, kernel: PersistentKernel, target: Target) -> str | None:
    options = kernel.options
    if target.sm < strategy.least_sm:
        return f"it needs sm_{strategy.least_sm} or later, and the target is {target.name}"
    if options.max_workers is not None and not strategy.takes_grid:
        return "the hardware decides how many workers start, so 'max_workers' cannot hold"
    needs_ring = kernel.has_warp_roles or options.stages is not None
    if needs_ring and strategy.takes_counter and not target.has_clusters:
        return f"warp roles and stages need the mbarriers of sm_90, and the target is {target.name}"
    return None
