"""One run of a kernel: starts clusters as others exit, and checks what they leave behind."""

from collections import deque
from collections.abc import Callable

from .choices import Choices
from .events import EventLoop
from .global_races import prepare_trial
from .grid import Grid, RunConfig
from .program import Program
from .rules import RuleError
from .shared import SharedMemory
from .shared_races import check_exit
from .sites import Site
from .threads import Cluster, Thread, describe


class Execution:
    """`on_exit` tells the models that a thread has gone, so that nothing waits for it."""

    def __init__(
        self,
        program: Program,
        config: RunConfig,
        choices: Choices,
        on_exit: Callable[[Thread], None],
    ) -> None:
        self.events = EventLoop(choices, config.max_steps)
        in_order = config.is_plain_grid and program.waits_for_blocks
        pointers = program.pointers(config)
        self.grid = Grid(config, program.variables, program.sites, self.events, in_order, pointers)
        self._site, self._on_exit = program.site, on_exit
        self._runner = program.bind(self.grid, self._retire_thread)
        self._resident: dict[int, Cluster] = {}
        self._free_slots: deque[int] = deque()

    def run(self) -> None:
        """Run every cluster to its end. Raises `RuleError`."""
        try:
            prepare_trial(self.grid)
            for slot in range(self.grid.slots):
                self._refill(slot)
            self.events.run(self._runner.take_turn)
            self._check_end()
        except RuleError as error:
            raise self.placed(error).with_traceback(None) from None
        finally:
            self._runner.close()
            self.grid.history.forget_stamps()

    def placed(self, error: RuleError) -> RuleError:
        """Add this run's seed and warnings to an error."""
        error.seed = self.events.choices.seed
        error.warnings = tuple(self.grid.warnings.values())
        return error

    def _refill(self, slot: int) -> None:
        self._free_slots.append(slot)
        self.events.contend(self._start_cluster, self.grid.is_exhausted)

    def _start_cluster(self) -> None:
        grid = self.grid
        if not grid.pending:
            return
        grid.started += 1
        slot = self._free_slots.popleft()
        tenant = grid.admit(slot, grid.take())
        if self._runner.run_alone(slot, tenant):
            grid.slot_times[slot] = self.events.meter.time
            return self._refill(slot)
        cluster = self._resident[slot] = Cluster(grid, tenant, slot)
        origins = [int(it.ctypes.data) for it in grid.shared_storage(slot)]
        cluster.parts[SharedMemory] = SharedMemory(cluster.blocks, grid.layout.spans, origins)
        self._runner.start(cluster)

    def _retire_thread(self, thread: Thread) -> None:
        thread.exit()
        self._on_exit(thread)
        if thread.block.live == 0:
            check_exit(thread.block)
            self.events.progress()
        if thread.cluster.live == 0:
            self._retire(thread.cluster)

    def _retire(self, cluster: Cluster) -> None:
        for tile, site in cluster.unread.items() if cluster.was_always_watched else ():
            message = f"wins block {tile} for {cluster.blocks[0]}, but the response is never read"
            raise RuleError("lost-tile", site, message)
        for number in cluster.racing_sites:
            self.events.meter.excused[number] = number > 0
        del self._resident[cluster.slot]
        self.grid.slot_times[cluster.slot] = cluster.time
        self._refill(cluster.slot)
        cluster.parts[SharedMemory].break_cycles()
        cluster.break_cycles()

    def _check_end(self) -> None:
        threads = (thread for cluster in self._resident.values() for thread in cluster.threads())
        if stuck := [it for it in threads if not it.has_exited]:
            raise _deadlock(stuck)
        counter = self.grid.config.counter
        if counter is not None and counter.any():
            message = (
                f"leaves its counter as {counter.tolist()}, which would derail the next launch"
            )
            raise RuleError("dirty-counter", self._site, message)
        if (counters := self.grid.config.plan_counters) is not None and counters.any():
            message = "leaves a plan's counter nonzero, which would derail the next launch"
            raise RuleError("dirty-counter", self._site, message)


def _deadlock(threads: list[Thread]) -> RuleError:
    groups: dict[Site, list[Thread]] = {}
    for thread in threads:
        assert thread.site is not None
        groups.setdefault(thread.site, []).append(thread)
    # Report mbarriers first, since threads at a plain barrier usually wait for those.
    first, *others = sorted(groups, key=lambda site: "mbarrier" not in site.name)
    notes = [(site, f"{describe(groups[site])} at '{site}'") for site in others]
    notes += [
        (barrier.init_site, barrier.describe())
        for barrier in dict.fromkeys(thread.polled for thread in threads)
        if barrier is not None
    ][:4]
    return RuleError("deadlock", first, f"keeps {describe(groups[first])} waiting for ever", notes)
