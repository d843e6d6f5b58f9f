"""Stands in for a GPU under Triton, which then compiles as usual and hands each launch to us."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ...hardware.limits import MAX_THREADS, Dim3
from ...hardware.targets import Target, find_target
from .devices import (
    DEFAULT_TARGET,
    REGISTERS_OF_SM,
    card_of,
    check_resources,
)
from .patching import patch
from .tuning import Tuning

OnLaunch: TypeAlias = Callable[[Any, Dim3, Sequence[Any]], None]
"""Takes a `CompiledKernel`, its grid, and all its arguments, constexprs included."""


class _Driver:
    def __init__(self, target: Target, ordinal: int) -> None:
        self.target, self._ordinal = target, ordinal
        properties = {
            "max_shared_mem": target.shared_memory_bytes,
            "max_num_regs": REGISTERS_OF_SM,
            "multiprocessor_count": card_of(target)[1],
            "warpSize": target.warp_size,
            "sm_clock_rate": 1_500_000,
            "mem_clock_rate": 1_500_000,
            "mem_bus_width": 4096,
        }
        self.utils = types.SimpleNamespace(
            get_device_properties=lambda device=0: dict(properties), unload_module=self._ignore
        )
        self.set_current_device = self.clear_cache = self.get_empty_cache_for_benchmark = (
            self._ignore
        )

    def _ignore(self, *_: Any) -> None:
        pass

    def is_active(self) -> bool:
        return True

    def get_current_device(self) -> int:
        return self._ordinal

    def get_current_stream(self, device: int = 0) -> int:
        return 0

    def get_device_capability(self, device: int = 0) -> tuple[int, int]:
        return divmod(self.target.sm, 10)

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.target.sm, self.target.warp_size)

    def get_active_torch_device(self) -> Any:
        return sys.modules["torch"].device("cuda", 0)

    def get_device_interface(self) -> Any:
        return sys.modules["torch"].cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return run_once


def current_target() -> Target:
    """The target of `pytest --clc-check`, or else the default one."""
    active = vars(sys.modules["triton.runtime"].driver).get("_active")
    return active.target if isinstance(active, _Driver) else find_target(DEFAULT_TARGET)


def run_once(function: Callable[[], Any], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    """Stand in for `do_bench`: call the function once, and report a constant time."""
    function()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


@contextlib.contextmanager
def simulated_driver(target: Target, ordinal: int, on_launch: OnLaunch) -> Iterator[Tuning]:
    """Replace Triton's driver, so that each launch calls `on_launch`.

    Triton caches the kernels that it compiles meanwhile under the device number `ordinal`.
    """
    import triton.testing
    from triton.compiler import CompiledKernel
    from triton.runtime import Autotuner, driver

    def launcher(kernel: Any) -> Callable[..., None]:
        def launch(x: Any, y: Any, z: Any, *rest: Any) -> None:
            __tracebackhide__ = True
            on_launch(kernel, (x, y, z), rest[6:])

        check_resources(kernel, target)
        return launch

    def registers(kernel: Any) -> int:
        return int(min(REGISTERS_OF_SM // (kernel.metadata.num_warps * target.warp_size), 128))

    tuning = Tuning(target)
    with contextlib.ExitStack() as stack:
        patch(stack, driver, _active=_Driver(target, ordinal))
        patch(
            stack,
            CompiledKernel,
            # A kernel that has a module is taken as loaded, so no subclass calls the real driver.
            module=property(lambda _: True, lambda kernel, it: vars(kernel).update(module=it)),
            run=property(launcher),
            n_regs=property(registers),
            n_spills=0,
            n_max_threads=MAX_THREADS,
        )
        patch(
            stack,
            Autotuner,
            _bench=lambda *arguments, **keywords: tuning.bench(*arguments, **keywords),
            check_disk_cache=lambda tuner, key, configs, bench: bench(),
        )
        patch(stack, triton.testing, do_bench=run_once, do_bench_cudagraph=run_once)
        yield tuning
