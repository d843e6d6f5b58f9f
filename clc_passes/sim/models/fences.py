"""Memory fences and proxy fences."""

from ...ir.llvm_enums import Ordering
from ..engine.ordering import FENCED, VISIBLE, View, joined
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .mbarriers import MBarriers
from .registry import models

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
    """As in ptxas, the release half is a whole proxy fence, and the acquire half is nothing."""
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
        thread.released = thread.snapshot()


@models("nvvm.fence.mbarrier.init")
def init_fence(thread: Thread, site: Site) -> None:
    now = thread.cluster.advance()
    for barrier in thread.cluster.parts[MBarriers].values():
        if barrier.is_initialised_for(thread) and barrier.init_fence is None:
            barrier.init_fence = thread.agent, now
