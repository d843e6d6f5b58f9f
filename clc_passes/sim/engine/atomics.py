"""What atomics release and acquire, in shared and in global memory alike."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from .ordering import GLOBAL, NO_OTHERS, Publication, Scope, View, joined, merged
from .sites import Site
from .threads import Block, Cluster, Thread


@dataclass(eq=False)
class Access(Site):
    """A load, a store or an atomic."""

    space: int = 0
    alignment: int = 1
    writes: bool = False
    is_atomic: bool = False
    is_update: bool = False
    """Whether it reads and writes in one step."""
    is_exchange: bool = False
    compares: bool = False
    """Whether it is a compare and swap."""
    acquires: bool = False
    releases: bool = False
    scope: Scope = Scope.DEVICE

    @property
    def is_poll(self) -> bool:
        """Whether this is an atomic whose result is used, so that it may observe other threads."""
        return self.is_atomic and self.result_is_used


class ReleaseSequence:
    """What has been released at one address since it was last stored to.

    A release reaches an acquire if the scope of each holds both threads. So it is kept once for
    each scope that it has, and an acquire takes it from each of its own.
    """

    def __init__(self) -> None:
        self._near: WeakKeyDictionary[Block | Cluster, View] = WeakKeyDictionary()
        self._far = NO_OTHERS
        self._last_releaser: tuple[int, int] | None = None

    def take(self, thread: Thread, site: Access) -> None:
        """Let an atomic read acquire what has been released here."""
        cluster = thread.cluster
        far = View(View.blank(0).times, self._far) if self._far else None
        views = self._near.get(thread.block), self._near.get(cluster), far
        if site.acquires:
            thread.view = joined(cluster, (thread.view, *views[: site.scope + 1]))
            return
        for scope, view in zip(Scope, views[: site.scope + 1], strict=False):
            if view is not None:
                Publication(cluster, view).observe(thread, scope)

    def give(self, thread: Thread, site: Access) -> None:
        """Record what an atomic write releases."""
        cluster, releaser = thread.cluster, (thread.cluster.key, thread.agent)
        if not site.is_update and releaser != self._last_releaser:
            self._near.clear()
            self._far = NO_OTHERS
        views = (thread.snapshot(),) * len(Scope) if site.releases else thread.view.released
        if views[Scope.BLOCK] is None:
            return
        self._last_releaser = releaser
        units: list[Block | Cluster] = [thread.block, cluster]
        for unit, view in zip(units, views[: site.scope + 1], strict=False):
            if view is not None:
                self._near[unit] = joined(cluster, (self._near.get(unit), view))
        if site.scope == Scope.DEVICE and (view := views[Scope.DEVICE]) is not None:
            own = {cluster.key: view.times[GLOBAL, : cluster.threads_count].copy()}
            self._far = merged(merged(self._far, view.others), own)
            published = cluster.grid.published
            published.update(merged(own, {it: published[it] for it in own if it in published}))


def may_release(thread: Thread, site: Access) -> bool:
    return site.releases or thread.view.released[Scope.BLOCK] is not None
