"""The steps that the loop's skeleton asks of a scheduler."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from ...analysis.cost_hints import CostHints
from ...analysis.persistent_kernel import PersistentKernel
from ...analysis.roles import Role
from ...contract.convention import COUNTER_BYTES
from ...ir.builder import Expr, Exprs
from ..machines import nvvm
from ..machines.base import Machine, Scope
from .batching import BatchPolicy
from .counter import TileCounter, worker_count
from .tile_space import TileSpace

State: TypeAlias = dict[str, Expr]
"""A thread's view of the schedule, as named i32s. The loop carries those that `first` returns."""

MoreFollow: TypeAlias = Callable[[], Expr]
"""Emits whether a claim has more tiles. It is called after the tile, to save a register."""

RunTile: TypeAlias = Callable[[Exprs, Exprs, MoreFollow | None], Exprs]
"""Emits the body, from a tile's origin and the carried values. Returns the next carried values."""


@dataclass(frozen=True)
class SchedulerSetting:
    """What the schedulers of all of a kernel's roles share."""

    machine: Machine
    kernel: PersistentKernel
    space: TileSpace
    counter_address: Expr | None
    batch_policy: BatchPolicy
    costs: CostHints


class Scheduler(abc.ABC):
    """Emits the schedule for one role. The skeleton calls the methods in the order below."""

    repeats: ClassVar[bool] = True
    skips_tiles: ClassVar[bool] = False
    """Whether it hands out tiles past `clc.tile_count`, for the skeleton to skip."""

    state_bytes = 0
    start_barrier = Scope.NONE
    """The barrier that must follow `init`."""
    barrier_after_begin = False
    barrier_before_claim = False
    """These two ask for a block barrier after `begin`, and before `after_tiles`."""
    barrier_before_decode = False
    barrier_after_decode = False
    """These two ask for a block barrier at each claim. Either one also ends the tile before it."""

    def __init__(self, setting: SchedulerSetting, role: Role) -> None:
        self.setting = setting
        self.machine, self.kernel, self.space = setting.machine, setting.kernel, setting.space
        self.builder = self.machine.builder
        self.role = role
        self.configure()
        if setting.counter_address is not None:
            offset = self.state_bytes + -self.state_bytes % COUNTER_BYTES
            self.counter = TileCounter(self.machine, setting.counter_address, offset)
            self.state_bytes = offset + TileCounter.STATE_BYTES

    def configure(self) -> None:  # noqa: B027
        """Set the attributes above. Emits nothing."""

    def init(self) -> None:  # noqa: B027
        """Prepare the shared state. All threads come here once, at the kernel's start."""

    @abc.abstractmethod
    def first(self) -> tuple[Expr | None, State]:
        """Whether the worker has a first tile (None if it must have), and the state for that."""

    def begin(self) -> None:  # noqa: B027
        """Prepare the shared state that depends on the number of tiles."""

    def before_tiles(self, state: State) -> State:
        """Make an early request. Returns what changes in the state."""
        return {}

    def run_tiles(self, state: State, carried: Exprs, run_tile: RunTile) -> Exprs:
        """Emit `run_tile` once, so that it runs for each tile of the claim."""
        return run_tile([state[axis] for axis in "xyz"], carried, None)

    def after_tiles(self, state: State) -> State:
        """Make a late request, and wait for the response. Returns what changes in the state."""
        return {}

    def decode(self, state: State) -> tuple[Expr, State]:
        """Whether the worker won more tiles, and what changes in the state."""
        raise NotImplementedError(f"{type(self).__name__} does not repeat")

    def drain(self, state: State) -> None:  # noqa: B027
        """Finish the worker's part in the protocol, even if it had no tile."""

    def stride(self) -> Expr:
        """The number of workers, for use outside a step."""
        return self.machine.step("stride", lambda: [worker_count(self.machine)])[0]

    def is_issuer(self) -> Expr:
        """Whether this is the worker's one thread that claims tiles. Only for the issuing role."""
        return self._in_first_block(self.leads_role())

    def is_issuing_warp(self) -> Expr:
        warp = self.machine.thread_index() // self.machine.target.warp_size
        return self._in_first_block(warp.eq(self._first_warp))

    def leads_role(self) -> Expr:
        return self.machine.thread_index().eq(self._first_warp * self.machine.target.warp_size)

    @property
    def _first_warp(self) -> int:
        return self.role.warps.start if self.role.warps else 0

    def _in_first_block(self, condition: Expr) -> Expr:
        if self.machine.cluster_blocks == 1:
            return condition
        return condition & nvvm.register(self.builder, "cluster.ctarank").eq(0)

    def in_issuer(self, build: Callable[[], object]) -> None:
        if self.role.is_issuer:
            with self.builder.when(self.is_issuer()):
                build()


def origin_state(origin: Exprs) -> State:
    return dict(zip("xyz", origin, strict=True))
