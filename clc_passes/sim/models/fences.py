"""Memory fences and proxy fences."""

import numpy as np

from ...ir.llvm_enums import Ordering
from ..engine.ordering import FENCED, HALF_FENCED, VISIBLE, Scope, View, joined
from ..engine.rules import RuleError
from ..engine.sites import Site
from ..engine.threads import Thread
from .mbarriers import MBarriers
from .registry import models

_LLVM_ORDERINGS = {Ordering.ACQUIRE: "acquire", Ordering.RELEASE: "release"}
_NARROW_SCOPES = {
    **dict.fromkeys(("cta", "block", "workgroup", "wavefront", "singlethread"), Scope.BLOCK),
    "cluster": Scope.CLUSTER,
}


def scope_named(name: str) -> Scope:
    """Look a scope up by its name in PTX or LLVM. The system scope is the same as the device's."""
    return _NARROW_SCOPES.get(name.removesuffix("-one-as"), Scope.DEVICE)


def _cover(times: np.ndarray) -> None:
    np.maximum(times[FENCED], times[VISIBLE], out=times[FENCED])


def _cover_by_half(times: np.ndarray) -> None:
    _cover(times)
    np.maximum(times[HALF_FENCED], times[FENCED], out=times[HALF_FENCED])


def _cover_by_other_half(times: np.ndarray) -> None:
    np.maximum(times[FENCED], times[HALF_FENCED], out=times[FENCED])


@models("nvvm.fence.proxy")
def proxy_fence(thread: Thread, site: Site) -> None:
    """Cover the thread's own accesses, and all that it has acquired. It releases nothing."""
    cluster, kind = thread.cluster, site.attributes["kind"]
    if kind in ("async", "async.shared"):
        cluster.fenced[0, thread.agent] = cluster.advance()
        thread.view = cluster.derive(thread.view, _cover)
    elif kind not in ("async.global", "alias"):
        raise RuleError("not-modelled", site, f"of kind '{kind}' is not modelled")


@models("nvvm.fence.proxy.sync_restrict")
def half_proxy_fence(thread: Thread, site: Site) -> None:
    """Model half of the split proxy fence. As in ptxas, the release half is a whole fence too."""
    cluster = thread.cluster
    if site.attributes["order"] == "release":
        cluster.fenced[:, thread.agent] = cluster.advance()
        thread.view = cluster.derive(thread.view, _cover_by_half)
    else:
        thread.view = cluster.derive(thread.view, _cover_by_other_half)


@models("nvvm.memory.barrier", "nvvm.fence.sc.cluster", "llvm.fence")
def memory_fence(thread: Thread, site: Site) -> None:
    """Makes earlier relaxed reads acquire, and later relaxed writes release, within its scope."""
    stated = site.attributes
    order = stated.get("order") or _LLVM_ORDERINGS.get(stated.get("ordering", 0))
    scope = scope_named(stated.get("scope") or stated.get("syncscope") or site.name.split(".")[-1])
    count = scope + 1
    view = thread.view
    if order != "release" and any(view.observed[:count]):
        view = thread.view = joined(thread.cluster, (view, *view.observed[:count]))
        view.observed = (None,) * count + view.observed[count:]
    if order != "acquire":
        released = (thread.snapshot().bare(),) * count + view.released[count:]
        thread.view = View(view.times, view.others, released, view.observed)
        thread.cluster.events.meter.has_releases = 1


@models("nvvm.fence.sync_restrict")
def shared_memory_fence(thread: Thread, site: Site) -> None:
    """A fence of cluster scope that orders nothing in global memory."""
    cluster, view, count = thread.cluster, thread.view, Scope.CLUSTER + 1
    if site.attributes["order"] == "acquire":
        gained = joined(cluster, view.observed[:count]).without_global()
        thread.view = joined(cluster, (view, gained))
    else:
        now = thread.snapshot().without_global()
        near = (joined(cluster, (now, earlier)) for earlier in view.released[:count])
        thread.view = View(view.times, view.others, (*near, *view.released[count:]), view.observed)


@models("nvvm.fence.mbarrier.init")
def init_fence(thread: Thread, site: Site) -> None:
    now = thread.cluster.advance()
    for barrier in thread.cluster.parts[MBarriers].values():
        if barrier.is_initialised_for(thread) and barrier.init_fence is None:
            barrier.init_fence = thread.agent, now
