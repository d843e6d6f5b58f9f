"""mbarriers: their phases, their counts, and what a completed phase publishes."""

from __future__ import annotations

from ..engine.ordering import CAUSAL, NEVER, VISIBLE, Publication, Scope, Signal, View
from ..engine.rules import RuleError
from ..engine.shared import SHARED_WINDOW, Cell, SharedMemory, Touches, Traffic, Transfer
from ..engine.shared_races import is_warp_past, visit, write
from ..engine.sites import Site
from ..engine.threads import Thread
from .registry import models

_BYTES = 8
_LIMIT = 2**20 - 1


class MBarrier:
    def __init__(self, thread: Thread, site: Site, cell: Cell, count: int) -> None:
        self.cluster, self.block, self.cell = thread.cluster, cell.block, cell
        self.agent = self.cluster.agent_for(cell.address)
        self.initialiser, self.init_site, self.init_time = thread, site, self.cluster.time
        self.init_fence: tuple[int, int] | None = None
        """The agent and the time of the `fence.mbarrier_init` that covers it."""
        self.usable_by: View | None = None
        self.expected = self.pending = count
        self.bytes = self.phase = 0
        self.signal = Signal(self.cluster)
        self.hears_cluster = self.heard_cluster = False
        """Whether this phase, and the previous one, were signalled from another block."""
        self.narrow_arming: tuple[Thread, Site] | None = None
        """An `expect_tx` of this phase that has block scope."""
        self.last = Publication(self.cluster, View.blank(0))
        self.last_time = 0
        self.primers: dict[int, int] | None = None
        """The block's own arrivals that ended phase 0, as pipelines do to mark a buffer empty."""
        self.sleepers: Touches = {}
        self.observers: Touches = {}
        """The threads that waited for the previous phase. Each must be done before this one ends.
        """

    def describe(self) -> str:
        return (
            f"the mbarrier at {self.cell} is in phase {self.phase}, and lacks {self.pending} of "
            f"{self.expected} arrivals and {self.bytes} bytes"
        )

    def is_repeated_init(self, thread: Thread, site: Site, count: int) -> bool:
        """Whether another thread has just run the same `init`, and nothing has come since."""
        is_unused = not (self.phase or self.bytes or self.observers or self.sleepers)
        is_same = site is self.init_site and count == self.pending == self.expected
        return is_unused and is_same and thread is not self.initialiser

    def is_initialised_for(self, thread: Thread) -> bool:
        return thread is self.initialiser or self._is_initialised_in(thread.view)

    def _is_initialised_in(self, view: View) -> bool:
        if view.covers(VISIBLE, self.initialiser.agent, self.init_time) or (
            self.init_fence is not None and view.covers(CAUSAL, *self.init_fence)
        ):
            self.usable_by = view
        return self.usable_by is view

    def check_phase(self, thread: Thread, site: Site, view: View) -> None:
        """Check that a thread which adds to this phase is ordered after the end of the previous
        one.
        """
        if not self.phase or view.covers(CAUSAL, self.agent, self.last_time):
            return
        message = (
            f"in {thread} adds to phase {self.phase}, but nothing orders that after a wait for "
            f"phase {self.phase - 1}"
        )
        primers = self.primers if self.phase == 1 else None
        if not primers or not all(view.covers(CAUSAL, *it) for it in primers.items()):
            return self.cluster.grid.fail(self.error("mbarrier-phase", site, message))
        self.cluster.grid.warnings.add("unawaited-phase", site, message)

    def add_bytes(self, thread: Thread, site: Site, count: int) -> None:
        self.bytes += count
        if abs(self.bytes) > _LIMIT:
            raise self.error(
                "mbarrier-count", site, f"in {thread} takes the byte count past {_LIMIT}"
            )

    def arrive(self, thread: Thread, site: Site, count: int) -> None:
        if not 1 <= count <= self.pending:
            raise self.error("mbarrier-count", site, f"in {thread} arrives with a count of {count}")
        self.pending -= count
        self.signal.add(thread, bool(site.attributes.get("relaxed")), self.scope_from(thread))

    def scope_from(self, thread: Thread) -> Scope:
        return Scope.BLOCK if thread.block is self.block else Scope.CLUSTER

    def land(self, transfer: Transfer, view: View, size: int, crosses_blocks: bool) -> None:
        """Complete a transfer whose issuer knew `view`."""
        self.check_phase(transfer.issuer, transfer.site, view)
        transfer.time = self.cluster.time
        self.hears_cluster |= crosses_blocks
        self.signal.add_cause(view)
        self.add_bytes(transfer.issuer, transfer.site, -size)
        self.settle()

    def arrive_for(self, thread: Thread, site: Site, view: View, agent: int, time: int) -> None:
        """Arrive for all that `agent` began by `time`. The issuer knew `view`."""
        self.check_phase(thread, site, view)
        if not self.pending:
            raise self.error("mbarrier-count", site, f"in {thread} arrives with a count of 1")
        self.pending -= 1
        self.signal.add_release(view)
        self.signal.stamp(agent, time)
        self.settle()

    def check_live(self, thread: Thread, site: Site) -> None:
        if self.cell.barrier is not self:
            message = f"in {thread} signals an invalidated mbarrier"
            raise self.error("mbarrier-lifetime", site, message)

    def settle(self) -> None:
        """End the phase if nothing is missing."""
        if self.pending or self.bytes:
            return
        if self.hears_cluster and self.narrow_arming:
            thread, site = self.narrow_arming
            message = f"in {thread} has block scope, but the phase is signalled across the cluster"
            self.warn_of_scope(site, message)
        if not self.phase and not self.hears_cluster:
            self.primers = self.signal.thread_arrivals()
        self.last_time, self.narrow_arming = self.cluster.advance(), None
        self.signal.stamp(self.agent, self.last_time)
        view = self.signal.view()
        known = view.times.item
        for thread, (time, site) in self.observers.items():
            if known(CAUSAL, thread.agent) < time:
                message = (
                    f"in {thread} can miss phase {self.phase - 1}: the next may end first"
                    if self.phase
                    else f"in {thread} passes only while the mbarrier is new, but phase 0 may "
                    "end first"
                )
                is_own = self.signal.is_from(thread.warp.threads)
                if is_own or not is_warp_past(view, CAUSAL, thread, time):
                    self.cluster.grid.fail(self.error("mbarrier-phase", site, message))
                    continue
                self.cluster.grid.warnings.add("unsynced-lanes", site, message)
        self.last, self.signal = Publication(self.cluster, view), Signal(self.cluster)
        self.heard_cluster, self.hears_cluster = self.hears_cluster, False
        self.phase += 1
        self.pending = self.expected
        self.observers, self.sleepers = self.sleepers, {}
        pollers = self.cluster.events.pollers
        for thread in self.observers:
            if thread in pollers:
                del pollers[thread]
                thread.wake()

    def warn_of_scope(self, site: Site, message: str) -> None:
        note = self.init_site, "the mbarrier is initialised here"
        self.cluster.grid.warnings.add("mbarrier-scope", site, message, [note])

    def error(self, rule: str, site: Site, message: str) -> RuleError:
        return RuleError(rule, site, message, [(self.init_site, self.describe())])


class MBarriers(dict[int, MBarrier]):
    """The live mbarriers of a cluster, by address."""


def barrier_at(thread: Thread, site: Site, address: int, reaches_cluster: bool = False) -> MBarrier:
    """Return the mbarrier at `address`, after checking that the thread may use it."""
    cluster = thread.cluster
    barrier = cluster.parts[MBarriers].get(address & ~SHARED_WINDOW)
    if barrier is None:
        cell = cluster.parts[SharedMemory].find(thread, site, address, _BYTES, _BYTES)[0]
        if cell.block is not thread.block:
            visit(thread, site, cell.block, not reaches_cluster)
        message = f"in {thread} finds no initialised mbarrier at {cell}"
        raise RuleError("mbarrier-lifetime", site, message)
    if barrier.block is not thread.block and not reaches_cluster:
        visit(thread, site, barrier.block, is_local_op=True)
    if barrier.usable_by is not thread.view and not barrier.is_initialised_for(thread):
        message = f"in {thread} is not ordered after the mbarrier's initialisation"
        raise barrier.error("mbarrier-lifetime", site, message)
    return barrier


def _signalled(thread: Thread, site: Site, address: int) -> MBarrier:
    """The barrier that a thread is about to add to, which may be another block's."""
    thread.pause(site)
    barrier = barrier_at(thread, site, address, site.types[0] != "!llvm.ptr<3>")
    if barrier.block is not thread.block:
        visit(thread, site, barrier.block)
        if site.attributes.get("scope") != "cluster":
            message = f"in {thread} signals {barrier.block} with block scope"
            barrier.warn_of_scope(site, message)
        barrier.hears_cluster = True
        barrier.block.parts[Traffic].signals[thread, barrier.agent] = thread.cluster.time, site
    elif site.name.endswith("expect_tx") and site.attributes.get("scope") != "cluster":
        barrier.narrow_arming = thread, site
    barrier.check_phase(thread, site, thread.view)
    return barrier


@models("nvvm.mbarrier.init")
def init(thread: Thread, site: Site, address: int, count: int, predicate: int = 1) -> None:
    if not predicate:
        return
    if not 1 <= count <= _LIMIT:
        message = f"in {thread} expects {count} arrivals, but the range is 1 to {_LIMIT}"
        raise RuleError("mbarrier-count", site, message)
    cells = thread.cluster.parts[SharedMemory].find(thread, site, address, _BYTES, _BYTES)
    if cells[0].block is not thread.block:
        visit(thread, site, cells[0].block, is_local_op=True)
    earlier = thread.cluster.parts[MBarriers].get(cells[0].address)
    # Shipped PTX does this where it tests only x in a block of two axes.
    if (
        earlier
        and site.attributes.get("may_repeat")
        and earlier.is_repeated_init(thread, site, count)
    ):
        message = f"in {thread} initialises {cells[0]}, as {earlier.initialiser} has just done"
        thread.cluster.grid.warnings.add("benign-race", site, message)
        return
    barrier = MBarrier(thread, site, cells[0], count)
    for cell in cells:
        write(thread, site, cell)
        cell.barrier = barrier
    thread.cluster.parts[MBarriers][cells[0].address] = barrier


@models("nvvm.mbarrier.inval")
def invalidate(thread: Thread, site: Site, address: int) -> None:
    barrier = barrier_at(thread, site, address)
    for other, (time, other_site) in (barrier.observers | barrier.sleepers).items():
        if other is not thread and not thread.view.covers(CAUSAL, other.agent, time):
            note = other_site, f"{other} may still be waiting here"
            raise RuleError("mbarrier-lifetime", site, f"in {thread} comes too early", [note])
    del thread.cluster.parts[MBarriers][barrier.cell.address]
    for cell in thread.cluster.parts[SharedMemory].find(thread, site, address, _BYTES, _BYTES):
        cell.barrier = None
        write(thread, site, cell)


@models(
    "nvvm.mbarrier.arrive",
    "nvvm.mbarrier.arrive.nocomplete",
    "nvvm.mbarrier.arrive_drop",
    "nvvm.mbarrier.arrive_drop.nocomplete",
)
def arrive(thread: Thread, site: Site, address: int, count: int = 1, size: int = 0) -> int:
    """Arrive, and return the state token, which is the phase."""
    barrier = _signalled(thread, site, address)
    phase = barrier.phase
    barrier.add_bytes(thread, site, size)
    barrier.arrive(thread, site, count)
    if "drop" in site.name:
        barrier.expected -= count
    barrier.settle()
    if "nocomplete" in site.name and barrier.phase != phase:
        raise barrier.error("mbarrier-count", site, f"in {thread} completes the phase")
    return phase


@models("nvvm.mbarrier.arrive.expect_tx", "nvvm.mbarrier.arrive_drop.expect_tx")
def arrive_expecting(
    thread: Thread, site: Site, address: int, size: int, predicate: int = 1
) -> int:
    return arrive(thread, site, address, 1, size) if predicate else 0


@models("nvvm.mbarrier.expect_tx", "nvvm.mbarrier.complete_tx")
def change_bytes(thread: Thread, site: Site, address: int, size: int) -> None:
    barrier = _signalled(thread, site, address)
    barrier.add_bytes(thread, site, size if site.name.endswith("expect_tx") else -size)
    barrier.signal.add(thread, relaxed=True, scope=barrier.scope_from(thread))
    barrier.settle()


@models("nvvm.mbarrier.try_wait", "nvvm.mbarrier.test.wait")
def try_wait(thread: Thread, site: Site, address: int, phase: int, ticks: int = 0) -> bool:
    cluster = thread.cluster
    barrier = cluster.parts[MBarriers].get(address)
    if barrier is None or barrier.usable_by is not thread.view or barrier.block is not thread.block:
        barrier = barrier_at(thread, site, address)
    if not (barrier.phase ^ phase) & 1 and not _sleep_on(barrier, thread, site):
        return False
    thread.polled = None
    if barrier.heard_cluster and site.attributes.get("scope") != "cluster":
        message = f"in {thread} has block scope, but the phase was signalled across the cluster"
        barrier.warn_of_scope(site, message)
    barrier.observers[thread] = cluster.time, site
    if site.attributes.get("relaxed"):
        barrier.last.observe(thread, Scope.CLUSTER if barrier.heard_cluster else Scope.BLOCK)
    else:
        barrier.last.acquire(thread)
    return True


def _sleep_on(barrier: MBarrier, thread: Thread, site: Site) -> bool:
    """Sleep, and return whether the phase ended.

    A wait fails the first time, so that a kernel which does not loop on it is caught.
    """
    events = thread.cluster.events
    if site not in events.looping_waits:
        if thread.polled is None:
            thread.polled = barrier
            thread.pause(site)
            return False
        events.looping_waits.add(site)
    phase, thread.polled, thread.site = barrier.phase, barrier, site
    barrier.sleepers[thread] = NEVER, site
    events.pollers[thread] = None
    events.suspend()
    if barrier.phase == phase:
        del barrier.sleepers[thread]
    return barrier.phase != phase


@models("nvvm.mbarrier.try_wait.parity")
def wait(thread: Thread, site: Site, address: int, parity: int, ticks: int) -> None:
    """Wait until the phase ends. Upstream lowers this op to such a loop."""
    while not try_wait(thread, site, address, parity):
        pass
