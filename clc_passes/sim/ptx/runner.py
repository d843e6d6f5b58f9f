"""Runs a PTX kernel a warp at a time, and calls models where native code asks for them.

A block that needs no model runs from start to end in native code, with no objects for its threads.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...errors import LaunchError
from ..engine.grid import Grid, Tenant, coordinates
from ..engine.ordering import synchronise
from ..engine.racing_loads import RacingLoads
from ..engine.shadow import Shadow
from ..engine.shared import RANK_SHIFT
from ..engine.threads import Block, Cluster, Thread, Warp
from ..engine.turns import WarpRunner
from ..native.code import Function
from ..native.jit import address_of
from ..native.stamps import RegionLists
from . import dispatch
from .entries import KernelContext
from .registers import STAGE, Placement
from .state import LANES, PAGE_REQUEST, BlockState, Calling, Request, WarpState
from .watching import RaceSampling

_MAX_REGISTER_BYTES = 2**32
_WORD_MASK = 2**64 - 1


class Image(NamedTuple):
    """A kernel that is ready to run."""

    kernel: KernelContext
    table: np.ndarray
    start: int
    """The address of its first entry."""
    placement: Placement


@functools.cache
def _callable(function: Callable[[], Function], count: int) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * count)(address_of(function()))


class _WarpMemory:
    """The state and the registers of a resident warp."""

    def __init__(self, memory: np.ndarray, block: _BlockMemory) -> None:
        self.memory, self.address, self.block = memory, memory.ctypes.data, block
        self.state = WarpState.from_address(self.address)
        start = WarpState.words.offset
        self.words = memory[start : start + WarpState.words.size].view(np.uint64).data
        self.synced = 0
        """The time of the last native meeting that its threads' views include."""


class _BlockMemory:
    def __init__(self, warps: int, stride: int) -> None:
        self.state = BlockState()
        self.address = ctypes.addressof(self.state)
        memory = np.zeros(warps * stride + 64, np.uint8)
        rows = memory[-memory.ctypes.data % 64 :][: warps * stride].reshape(warps, stride)
        self.warps = [_WarpMemory(it, self) for it in rows]
        self.synced = 0
        self.tenant: Block | None = None

    def wake(self) -> None:
        """Send parked lanes to their models. This is called when nothing else can run."""
        if self.tenant is not None and any(it.state.parked for it in self.warps):
            self.state.is_irregular = 1
            _callable(dispatch.unparker, 1)(self.address)
            self.wake_runnable()

    def wake_runnable(self, running: Warp | None = None) -> None:
        assert self.tenant is not None
        self.state.has_woken = 0
        for warp, room in zip(self.tenant.warps, self.warps, strict=True):
            if room.state.runnable and warp is not running:
                warp.wake()


class PtxRunner(WarpRunner):
    def __init__(self, image: Image, grid: Grid, retire: Callable[[Thread], None]) -> None:
        super().__init__(grid.events, self._answer)
        self._image, self._grid, self._retire, self._meter = image, grid, retire, grid.events.meter
        threads = grid.slots * self._meter.threads
        if threads // LANES * image.placement.size > _MAX_REGISTER_BYTES:
            raise LaunchError(
                f"the registers of {threads} threads take more than {_MAX_REGISTER_BYTES >> 30} "
                "GiB; use fewer workers"
            )
        grid.racing_loads = RacingLoads()
        self._sampling = RaceSampling(grid)
        self._run_warp = _callable(dispatch.warp_runner, 1)
        self._slots: dict[int, list[_BlockMemory]] = {}
        self._warps: dict[Warp, _WarpMemory] = {}
        self._calls: dict[Thread, tuple[Request, tuple[Any, ...]]] = {}
        self._is_filled: set[int] = set()
        self._is_chosen = False
        """Whether the cluster that has just started is watched."""
        accesses = image.kernel.accesses
        self._lists = RegionLists(grid)
        self._regions = np.array([*map(self._lists.of, accesses)], np.uint64)
        self._covered = np.zeros(len(accesses), np.uint8)
        spans = [(it.offset, it.offset + it.size) for it in grid.layout.spans if it.size]
        self._spans = np.array([*spans, (0, 0)], np.uint32)

    def run_alone(self, slot: int, tenant: Tenant) -> bool:
        grid, meter, image = self._grid, self._meter, self._image
        if slot not in self._slots:
            self._slots[slot] = [self._new_block(slot, it) for it in range(math.prod(grid.cluster))]
        rooms, is_watched = self._slots[slot], self._sampling.chooses(tenant)
        self._is_chosen = is_watched
        cluster_id = [at // size for at, size in zip(tenant.first_block, grid.cluster, strict=True)]
        for rank, room in enumerate(rooms):
            own = zip(tenant.first_block, coordinates(rank, grid.cluster), strict=True)
            room.state.ids[:], room.state.is_watched = [*map(sum, own), *cluster_id], is_watched
            _callable(dispatch.block_starter, 4)(
                room.address, image.start, *image.placement.cleared
            )
        meter.time = meter.start = tenant.start
        meter.first_number = slot * meter.threads
        if is_watched or len(rooms) > 1 or slot not in self._is_filled:
            return False
        run_block = _callable(dispatch.block_runner, 1)
        while (outcome := run_block(rooms[0].address)) not in (dispatch.FINISHED, dispatch.STUCK):
            if not self._prepares_page(WarpState.from_address(outcome), rooms[0]):
                break
        self._count_steps()
        return outcome == dispatch.FINISHED

    def _new_block(self, slot: int, rank: int) -> _BlockMemory:
        grid, size, stride = self._grid, math.prod(self._grid.block), self._image.placement.size
        room = _BlockMemory(-(-size // LANES), stride)
        state = room.state
        state.first_warp, state.stride = room.warps[0].address, stride
        state.end = state.first_warp + len(room.warps) * stride
        state.number, state.size = slot * self._meter.threads + rank * size, size
        state.origin, state.base = grid.shared_storage(slot)[rank].ctypes.data, rank << RANK_SHIFT
        state.spans, state.covered = self._spans.ctypes.data, self._covered.ctypes.data
        state.regions, state.parameters = self._regions.ctypes.data, grid.config.words.ctypes.data
        for first, warp in zip(range(0, size, LANES), room.warps, strict=True):
            own = warp.state
            own.members, own.number = (1 << min(size - first, LANES)) - 1, state.number + first
            own.block, own.meter = room.address, ctypes.addressof(self._meter)
        return room

    def start(self, cluster: Cluster) -> None:
        rooms = self._slots[cluster.slot]
        cluster.time = self._meter.time
        cluster.is_watched = cluster.was_always_watched = self._is_chosen
        for block, block_memory in zip(cluster.blocks, rooms, strict=True):
            block_memory.tenant, block_memory.synced = block, 0
            for warp, room in zip(block.warps, block_memory.warps, strict=True):
                self._warps[warp], room.synced = room, 0
                warp.stage = room.address + STAGE
                if cluster.slot not in self._is_filled:
                    self._fill(warp, room)
                warp.wake()
        self._is_filled.add(cluster.slot)

    def _fill(self, warp: Warp, room: _WarpMemory) -> None:
        """Set the registers that are the same for each cluster in a slot, such as `%tid`."""
        for (model, operands), symbol in self._image.kernel.storage.requests.items():
            values = [model(it, None, *operands) & _WORD_MASK for it in warp.threads]
            start = self._image.placement.offsets[symbol]
            room.memory[start : start + 8 * len(values)].view(np.uint64)[:] = values

    def take_turn(self, warp: Warp) -> None:
        meter, cluster, threads = self._meter, warp.block.cluster, warp.threads
        room, lanes = self._warps[warp], self._begin_turn(warp)
        state, block, cells = room.state, room.block, meter.cells
        if lanes:
            self._resume(warp, lanes)
        while True:
            self._run_warp(room.address)
            cluster.time = meter.time
            if self._prepares_page(state, block):
                continue
            if block.state.has_woken:
                block.wake_runnable(warp)
            if state.parked:
                self._events.pollers[block] = None
            if not state.request:
                break
            self._catch_up(warp, room)
            self._retire_exited(warp, state)
            self._serve(warp, room)
        if cluster.is_watched:
            self._sampling.charge(cluster, meter.calls + meter.cells - cells)
            self._tell_if_watched(cluster)
        if warp.live_mask != state.live:
            self._catch_up(warp, room)
            self._retire_exited(warp, state)
        self._charge(warp, threads, LANES)

    def _tell_if_watched(self, cluster: Cluster) -> None:
        for room in self._slots[cluster.slot]:
            room.state.is_watched = cluster.is_watched

    def _prepares_page(self, state: WarpState, block: _BlockMemory) -> bool:
        if state.request != PAGE_REQUEST:
            return False
        state.request = 0
        shadow, address, size = block.state.page
        self._shadows[shadow].page(address, size)
        return True

    @functools.cached_property
    def _shadows(self) -> dict[int, Shadow]:
        return {ctypes.addressof(it.shadow): it.shadow for it in self._grid.buffers if it.shadow}

    def _catch_up(self, warp: Warp, room: _WarpMemory) -> None:
        """Add the meetings that native code has handled to the threads' views."""
        block, time = room.block, room.block.state.synced
        if time > block.synced:
            block.synced = time
            _order([it for other in warp.block.warps for it in other.threads], time)
        if (time := room.state.synced) > max(room.synced, block.synced):
            room.synced = time
            _order(warp.threads, time)

    def _retire_exited(self, warp: Warp, state: WarpState) -> None:
        if gone := warp.live_mask ^ state.live:
            if not state.live:
                room = self._warps.pop(warp).block
                if warp.block.live == gone.bit_count():
                    room.tenant = None
                    self._events.pollers.pop(room, None)
            for thread in [it for lane, it in enumerate(warp.threads) if gone >> lane & 1]:
                self._retire(thread)

    def _serve(self, warp: Warp, room: _WarpMemory) -> None:
        state, words, cluster = room.state, room.words, warp.block.cluster
        request, asking, threads = (
            self._image.kernel.requests[state.request],
            state.asking,
            warp.threads,
        )
        state.request = 0
        if room.block.state.is_watched and not cluster.is_watched:
            self._sampling.resume(cluster)
            self._tell_if_watched(cluster)
        model, site, end = request.model, request.site, request.given * LANES
        if request.calling is Calling.FOR_WARP:
            self._meter.calls += LANES // 4
            model(threads, site, *words[:end:LANES])
            return
        self._meter.calls += asking.bit_count()
        lanes = [it for it in range(len(threads)) if asking >> it & 1]
        if request.calling is Calling.AT_ONCE:
            for lane in lanes:
                if (result := model(threads[lane], site, *words[lane:end:LANES])) is not None:
                    words[lane] = result
            return
        state.runnable &= ~asking
        for lane in lanes:
            operands: list[int | None] = [*words[lane:end:LANES]]
            for position in request.absent:
                operands.insert(position, None)
            self._calls[threads[lane]] = request, tuple(operands)
        self._resume(warp, [threads[it] for it in lanes])

    def _answer(self, thread: Thread) -> None:
        """Run a model that may sleep, and let the lane go on with its results."""
        request, operands = self._calls.pop(thread)
        result = request.model(thread, request.site, *operands)
        room, lane = self._warps[thread.warp], thread.index % LANES
        if result is not None:
            for index, word in enumerate(result if type(result) is tuple else (result,)):
                room.words[index * LANES + lane] = word & _WORD_MASK
        room.state.runnable |= 1 << lane


def _order(threads: list[Thread], time: int) -> None:
    view = synchronise(threads[0].cluster, threads, time)
    for thread in threads:
        thread.view = view
