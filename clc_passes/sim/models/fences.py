"""Memory fences and proxy fences."""

from ...ir.llvm_enums import Ordering
from ..ordering import FENCED, VISIBLE, View, joined, snapshot
from ..rules import RuleError
from ..sites import Site, models
from ..threads import Thread

_LLVM_ORDERINGS = {Ordering.ACQUIRE: "acquire", Ordering.RELEASE: "release"}


def proxy_fence(thread: Thread) -> None:
    """Cover the thread's own accesses, and all that it has acquired."""
    cluster = thread.cluster
    cluster.fenced[thread.agent] = cluster.advance()
    if cluster.last_fence is None or cluster.last_fence[0] is not thread.view:
        times = thread.view.times.copy()
        times[FENCED] = times[[VISIBLE, FENCED]].max(axis=0)
        cluster.last_fence = thread.view, View(times)
    thread.view = cluster.last_fence[1]


@models("nvvm.fence.proxy")
def any_proxy_fence(thread: Thread, site: Site) -> None:
    if site.attributes["kind"] in ("async", "async.shared"):
        proxy_fence(thread)
    elif site.attributes["kind"] not in ("async.global", "alias"):
        raise RuleError(
            "not-modelled", site, f"of kind '{site.attributes['kind']}' is not modelled"
        )


@models("nvvm.fence.proxy.sync_restrict")
def half_proxy_fence(thread: Thread, site: Site) -> None:
    """ptxas makes a whole proxy fence of the release half, and nothing of the acquire half."""
    if site.attributes["order"] == "release":
        proxy_fence(thread)


@models("nvvm.memory.barrier", "nvvm.fence.sc.cluster", "nvvm.fence.sync_restrict", "llvm.fence")
def memory_fence(thread: Thread, site: Site) -> None:
    """Makes earlier relaxed waits acquire, and later relaxed arrives release."""
    stated = site.attributes
    order = stated.get("order") or _LLVM_ORDERINGS.get(stated.get("ordering", 0))
    if order != "release" and thread.observed is not None:
        thread.view = View(joined(thread.cluster, (thread.view, thread.observed)))
        thread.observed = None
    if order != "acquire":
        thread.released = snapshot(thread)


@models("nvvm.fence.mbarrier.init")
def init_fence(thread: Thread, site: Site) -> None:
    now = thread.cluster.advance()
    for barrier in thread.cluster.mbarriers.values():
        if barrier.is_initialised_for(thread) and barrier.init_fence is None:
            barrier.init_fence = thread.agent, now
