"""Launches one compiled kernel, by its strategy's convention."""

import numbers
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver as cuda

from ..contract.signature import Signature
from ..errors import LaunchError, shown
from ..hardware.limits import Dim3
from ..hardware.targets import Target
from .arguments import Encoder, ParameterBuffer
from .counters import Pool, pool_of
from .device import Device, check, current_device, device_at
from .frameworks import stream_handle
from .function import Function
from .occupancy import launch_config

_CACHE_ENTRIES = 4096


class _Plan(NamedTuple):
    """What launches with the same GPU and options share. Launches write to it."""

    device: Device
    function: Any
    config: Any
    buffer: ParameterBuffer
    counters: Pool | None
    workers: int
    grids: dict[Any, tuple[Dim3, Dim3]]
    """For a grid as the caller gives it: the logical grid, and the one to launch."""


class _Plans(threading.local):
    """Each thread has its own, since the driver reads a plan while other threads run."""

    def __init__(self) -> None:
        self.by_options: dict[Any, _Plan] = {}


class Launcher:
    """Call it to launch the kernel. Any number of threads, streams and GPUs may share one."""

    def __init__(self, signature: Signature, target: Target, cubin: bytes) -> None:
        if target.vendor != "nvidia":
            raise LaunchError(
                f"kernel '{signature.name}' was compiled for {target.name}, but only NVIDIA GPUs "
                "can be launched on from here; load its hsaco with HIP"
            )
        self._signature, self._target, self._cubin = signature, target, cubin
        self._added_arguments = signature.convention.arguments
        self._encoder: Encoder | None = None
        self._plans = _Plans()

    def __call__(
        self,
        *arguments: Any,
        grid: int | Sequence[int],
        stream: Any = None,
        block: int | Sequence[int] | None = None,
        dynamic_shared_memory: int | None = None,
        max_workers: int | None = None,
    ) -> None:
        self.launch(arguments, grid, stream, block, dynamic_shared_memory, max_workers)

    def launch(
        self,
        arguments: Sequence[Any],
        grid: Any,
        stream: Any,
        block: Any,
        dynamic_shared_memory: Any,
        max_workers: Any,
    ) -> None:
        """The same without keywords, which are a tenth of a launch's cost to pass on."""
        encoder = self._encoder
        if encoder is None or len(arguments) != len(self._signature.parameters):
            parameters = self._signature.check_count(arguments)
            encoder = self._encoder = Encoder(self._signature, parameters)
        handle = None if stream is None else stream_handle(stream)
        words, ordinal, handle, exports = encoder.encode(arguments, handle)
        if ordinal is None:
            ordinal = current_device().ordinal
        try:
            plan = self._plans.by_options[ordinal, block, dynamic_shared_memory, max_workers]
        except (KeyError, TypeError):
            plan = None
        if plan is None:
            plan = self._plan(encoder, ordinal, block, dynamic_shared_memory, max_workers)
        # An exporter knows nothing of our stream: it would read the results, or free the
        # tensors, too early. A caller who names a stream has taken that on.
        wait = stream is None and exports != []
        if plan.device.is_current():
            self._queue(plan, words, grid, handle, wait)
        else:
            with plan.device.current():
                self._queue(plan, words, grid, handle, wait)

    def _queue(self, plan: _Plan, words: list[Any], grid: Any, stream: int, wait: bool) -> None:
        _, function, config, buffer, counters, _, known_grids = plan
        try:
            grids = known_grids.get(grid)
        except TypeError:
            grids = None
        logical, launched = grids or self._grids(plan, grid)
        if 0 in logical:
            return
        config.gridDimX, config.gridDimY, config.gridDimZ = launched
        config.hStream = stream
        if counters:
            with counters.counter_for(stream) as address:
                words += self._added_arguments(logical, address)
                result = cuda.cuLaunchKernelEx(config, function, buffer.fill(words), 0)
        else:
            words += self._added_arguments(logical)
            result = cuda.cuLaunchKernelEx(config, function, buffer.fill(words), 0)
        if result[0]:
            check(result, f"launch kernel '{self._signature.name}'")
        if wait:
            check(cuda.cuStreamSynchronize(stream), f"finish kernel '{self._signature.name}'")

    def _grids(self, plan: _Plan, grid: Any) -> tuple[Dim3, Dim3]:
        logical = self._signature.check_grid(grid)
        grids = logical, self._signature.worker_grid(logical, plan.workers)
        _remember(plan.grids, _spelt_like(grid, logical), grids)
        return grids

    def _plan(self, encoder: Encoder, ordinal: int, block: Any, shared: Any, cap: Any) -> _Plan:
        signature, convention = self._signature, self._signature.convention
        threads = signature.check_block(block)
        shared, cap = self._count("dynamic_shared_memory", shared, 0), self._worker_cap(cap)
        key = ordinal, None if block is None else _spelt_like(block, threads), shared, cap
        if key in self._plans.by_options:
            return self._plans.by_options[key]
        shared_bytes = signature.dynamic_shared_memory if shared is None else shared
        device = device_at(ordinal)
        function = Function(device, signature, self._target, self._cubin)
        resident = function.resident_workers(threads, shared_bytes)
        config = launch_config(
            threads, shared_bytes, signature.cluster, convention.dependent_launch
        )
        workers, buffer = min(resident, cap or resident), ParameterBuffer(encoder.slots)
        counters = pool_of(device) if convention.takes_counter else None
        plan = _Plan(device, function.handle, config, buffer, counters, workers, {})
        _remember(self._plans.by_options, key, plan)
        return plan

    def _worker_cap(self, given: Any) -> int | None:
        if given is not None and not self._signature.convention.takes_grid:
            raise LaunchError(
                f"kernel '{self._signature.name}': strategy '{self._signature.convention.strategy}'"
                " cannot honour max_workers, since the hardware starts its workers; "
                "compile it with strategy='atomic' or 'static'"
            )
        return self._count("max_workers", given, 1)

    def _count(self, option: str, given: Any, lowest: int) -> int | None:
        if given is None:
            return None
        if not isinstance(given, numbers.Integral) or int(given) < lowest:
            raise LaunchError(
                f"kernel '{self._signature.name}': {option} must be an integer of at least "
                f"{lowest}, found {shown(given)}"
            )
        return int(given)


def _spelt_like(given: Any, sizes: Dim3) -> Any:
    """A cache key that equals `given`, and that the caller cannot change afterwards."""
    return sizes[: len(given)] if hasattr(given, "__len__") else sizes[0]


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _CACHE_ENTRIES:
        cache.clear()
    cache[key] = value
