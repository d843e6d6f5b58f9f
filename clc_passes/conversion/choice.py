"""Picks a kernel's strategy, and refuses what a strategy or a chip cannot honour."""

from ..analysis.persistent_kernel import PersistentKernel
from ..dialect.kernel import cluster_size
from ..dialect.loop import STRATEGIES
from ..errors import CompileError, OpError, suggestion
from ..hardware.targets import Target


def check_strategy_name(strategy: str) -> None:
    if strategy not in STRATEGIES:
        raise CompileError(
            f"unknown strategy '{strategy}'; {suggestion(str(strategy), STRATEGIES)}"
        )


def choose_strategy(requested: str, kernel: PersistentKernel, target: Target) -> str:
    schedule, loop = kernel.schedule, kernel.issuer.loop
    strategy = schedule.strategy or "auto" if requested == "auto" else requested
    if strategy == "auto":
        strategy = "clc" if target.has_clc and schedule.max_workers is None else "atomic"

    if not target.has_clusters:
        if cluster_size(kernel.op) != (1, 1, 1):
            raise OpError(
                kernel.op,
                f"has a cluster shape, which {target.name} cannot launch; "
                "remove it, or compile for sm_90 or later",
            )
        if schedule.dependent_launch:
            raise OpError(
                loop,
                f"has 'dependent_launch', which {target.name} lacks; "
                "remove it, or compile for sm_90 or later",
            )

    refusals = {name: _refusal(name, kernel, target) for name in STRATEGIES if name != "auto"}
    if refusals[strategy]:
        able = [f"'{name}'" for name in STRATEGIES[1:-1] if not refusals[name]]
        raise OpError(
            loop, f"cannot use strategy '{strategy}': {refusals[strategy]}; use {' or '.join(able)}"
        )
    return strategy


def _refusal(strategy: str, kernel: PersistentKernel, target: Target) -> str | None:
    schedule = kernel.schedule
    if strategy == "clc" and not target.has_clc:
        return f"it needs sm_100 or later, and the target is {target.name}"
    if strategy == "clc-standin" and not target.has_clusters:
        return f"it needs sm_90 or later, and the target is {target.name}"
    if strategy in ("clc", "grid") and schedule.max_workers is not None:
        return "the hardware decides how many workers start, so 'max_workers' cannot hold"
    needs_ring = kernel.has_warp_roles or schedule.stages is not None
    if strategy == "atomic" and needs_ring and not target.has_clusters:
        return f"warp roles and stages need the mbarriers of sm_90, and the target is {target.name}"
    return None
