"""Launches one compiled kernel, by its strategy's convention."""

import numbers
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver as cuda

from ..contract.launch import LaunchSteps
from ..contract.signature import Signature
from ..errors import LaunchError, shown
from ..hardware.limits import Dim3
from ..hardware.targets import Target
from .arguments import Encoder, ParameterBuffer
from .device import Device, check, current_device, device_at, is_capturing
from .frameworks import stream_handle
from .function import Function
from .launch_memory import DeviceMemory, memory_of
from .occupancy import launch_config

_CACHE_ENTRIES = 4096


class _Setup(NamedTuple):
    """The state that launches with the same GPU and options share. Each launch overwrites some."""

    device: Device
    function: Any
    config: Any
    buffer: ParameterBuffer
    memory: DeviceMemory
    workers: int
    steps: dict[Any, LaunchSteps]
    """The steps for each grid, keyed as the caller spells it."""


class _Setups(threading.local):
    """Each thread has its own setups, since the driver reads one without holding the GIL."""

    def __init__(self) -> None:
        self.by_options: dict[Any, _Setup] = {}


class Launcher:
    """Call it to launch the kernel. Any number of threads, streams and GPUs may share one."""

    def __init__(
        self, signature: Signature, target: Target, cubin: bytes, tensor_memory_blocks: int = 1
    ) -> None:
        if target.vendor != "nvidia":
            raise LaunchError(
                f"kernel '{signature.name}' was compiled for {target.name}, but only NVIDIA GPUs "
                "can be launched on from here; load its hsaco with HIP"
            )
        self._signature, self._target, self._cubin = signature, target, cubin
        self._tensor_memory_blocks = tensor_memory_blocks
        self._encoder: Encoder | None = None
        self._setups = _Setups()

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
        """Launch without keywords, since passing those on costs a tenth of a launch's host time."""
        encoder = self._encoder
        if encoder is None or len(arguments) != len(self._signature.parameters):
            parameters = self._signature.check_count(arguments)
            encoder = self._encoder = Encoder(self._signature, parameters)
        handle = None if stream is None else stream_handle(stream)
        words, ordinal, handle, exports = encoder.encode(arguments, handle)
        if ordinal is None:
            ordinal = current_device().ordinal
        try:
            setup = self._setups.by_options[ordinal, block, dynamic_shared_memory, max_workers]
        except (KeyError, TypeError):
            setup = None
        if setup is None:
            setup = self._set_up(encoder, ordinal, block, dynamic_shared_memory, max_workers)
        # A library that exported a tensor does not know our stream, and could read or free the
        # tensor too early. So wait for the kernel, unless the caller has named a stream.
        wait = stream is None and exports != []
        if setup.device.is_current():
            self._queue(setup, words, grid, handle, wait)
        else:
            with setup.device.current():
                self._queue(setup, words, grid, handle, wait)

    def _queue(self, setup: _Setup, words: list[Any], grid: Any, stream: int, wait: bool) -> None:
        try:
            steps = setup.steps.get(grid)
        except TypeError:
            steps = None
        steps = steps or self._steps(setup, grid)
        if 0 in steps.grid:
            return
        _, function, config, buffer, memory, *_ = setup
        config.gridDimX, config.gridDimY, config.gridDimZ = steps.grid
        config.hStream = stream

        def start(added: Sequence[int]) -> Any:
            return cuda.cuLaunchKernelEx(config, function, buffer.fill([*words, *added]), 0)

        result = steps.run(memory.on(stream), start) if steps.buffers else start(steps.arguments)
        if result[0]:
            check(result, f"launch kernel '{self._signature.name}'")
        if wait and not is_capturing(stream):
            with setup.device.capture_safe():
                finished = cuda.cuStreamSynchronize(stream)
            check(finished, f"finish kernel '{self._signature.name}'")

    def _steps(self, setup: _Setup, grid: Any) -> LaunchSteps:
        signature = self._signature
        logical = signature.check_grid(grid)
        steps = signature.convention.steps(
            logical, signature.cluster, setup.workers, sm_count=setup.device.multiprocessors
        )
        _remember(setup.steps, _cache_key_like(grid, logical), steps)
        return steps

    def _set_up(self, encoder: Encoder, ordinal: int, block: Any, shared: Any, cap: Any) -> _Setup:
        signature, convention = self._signature, self._signature.convention
        threads = signature.check_block(block)
        shared, cap = self._count("dynamic_shared_memory", shared, 0), self._worker_cap(cap)
        key = ordinal, None if block is None else _cache_key_like(block, threads), shared, cap
        if key in self._setups.by_options:
            return self._setups.by_options[key]
        shared_bytes = signature.dynamic_shared_memory if shared is None else shared
        device = device_at(ordinal)
        function = Function(device, signature, self._target, self._cubin)
        resident = function.resident_workers(threads, shared_bytes, self._tensor_memory_blocks)
        config = launch_config(
            threads, shared_bytes, signature.cluster, convention.dependent_launch
        )
        workers, buffer = min(resident, cap or resident), ParameterBuffer(encoder.slots)
        setup = _Setup(device, function.handle, config, buffer, memory_of(device), workers, {})
        if convention.takes_counter or convention.plan:
            setup.memory.reserve()
        _remember(self._setups.by_options, key, setup)
        return setup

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


def _cache_key_like(given: Any, sizes: Dim3) -> Any:
    """A cache key that equals `given`, and that the caller cannot change afterwards."""
    return sizes[: len(given)] if hasattr(given, "__len__") else sizes[0]


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _CACHE_ENTRIES:
        cache.clear()
    cache[key] = value
