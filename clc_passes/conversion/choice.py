"""Picks a kernel's strategy, and refuses what a strategy or a chip cannot honour."""

from typing import NamedTuple

from ..analysis.persistent_kernel import PersistentKernel
from ..analysis.verdict import Verdict
from ..contract.options import LoopOptions
from ..contract.strategies import AUTO, PLAIN_GRID, STRATEGIES, Strategy
from ..dialect.kernel import PLAIN_REASON, cluster_size
from ..errors import OpError
from ..hardware.targets import Target


class ChosenStrategy(NamedTuple):
    strategy: Strategy
    options: LoopOptions
    """The kernel's options. If one tile waits for another, those that reorder tiles are removed."""
    reason: str | None
    """Why `auto` took a plain grid."""


def choose(requested: str, kernel: PersistentKernel, target: Target) -> ChosenStrategy:
    """`requested` is the compiler's choice, which wins over the loop's unless it is `auto`."""
    _check_chip(kernel, target)
    name = kernel.options.strategy if requested == AUTO else requested
    options, verdict, reason = kernel.options, kernel.verdict, None
    if verdict.obstacle and name != PLAIN_GRID.name:
        raise verdict.obstacle.error()
    if verdict.wait:
        options = options._replace(swizzle=None, claim="late", max_batch=1, even_tiles=False)
    able = [it for it in STRATEGIES.values() if not _refusal(it, kernel, target)]
    if name != AUTO:
        strategy = STRATEGIES[name]
    elif verdict.against_auto and PLAIN_GRID in able:
        strategy, reason = PLAIN_GRID, verdict.against_auto.reason
    else:
        automatic = [it for it in STRATEGIES.values() if it.is_automatic]
        strategy = next((it for it in automatic if it in able), automatic[-1])
    if refusal := _refusal(strategy, kernel, target):
        others = " or ".join(f"'{it.name}'" for it in able if not it.is_for_tests)
        raise OpError(
            kernel.issuer.loop, f"cannot use strategy '{strategy.name}': {refusal}", f"use {others}"
        )
    if PLAIN_REASON in kernel.op.attributes:  # So it was an ordinary kernel.
        stays_plain(verdict, name, options.max_workers)
    return ChosenStrategy(strategy, options, reason)


def stays_plain(verdict: Verdict, name: str, max_workers: int | None = None) -> bool:
    """Whether an ordinary kernel stays a plain grid. Raises if the request rules that out.

    Tiles that wait for each other may share workers only if they start in order, and `clc` promises
    no order.
    """
    if (cause := verdict.against_auto) is None:
        return False
    if name in (AUTO, PLAIN_GRID.name) and max_workers is None:
        return True
    if verdict.obstacle is None and (name == AUTO or STRATEGIES[name].takes_grid):
        return False
    request = f"strategy '{name}'" if max_workers is None else "'max_workers'"
    fix = f"leave out {request}, and the kernel stays a plain grid"
    raise cause._replace(fix=f"{cause.fix}, or {fix}" if cause.fix else fix).error()


def _check_chip(kernel: PersistentKernel, target: Target) -> None:
    if target.has_clusters:
        return
    fix = "remove it, or compile for sm_90 or later"
    if cluster_size(kernel.op) != (1, 1, 1):
        raise OpError(kernel.op, f"has a cluster shape, which {target.name} cannot launch", fix)
    if kernel.options.dependent_launch:
        raise OpError(kernel.issuer.loop, f"has 'dependent_launch', which {target.name} lacks", fix)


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
