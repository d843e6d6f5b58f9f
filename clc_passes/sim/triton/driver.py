"""Stands in for a GPU under Triton, which then compiles as usual and hands each launch to us."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ...errors import LaunchError
from ...hardware.limits import MAX_THREADS, Dim3
from ...hardware.targets import Target, find_target

OnLaunch: TypeAlias = Callable[[Any, Dim3, Sequence[Any]], None]
"""Takes a `CompiledKernel`, its grid, and all its arguments, constexprs included."""

DEFAULT_TARGET = "sm_90"
REGISTERS_OF_SM = 2**16
_CARDS = {
    75: ("Tesla T4", 40),
    80: ("NVIDIA A100", 108),
    86: ("NVIDIA A10", 72),
    89: ("NVIDIA L40S", 142),
    90: ("NVIDIA H100", 132),
    100: ("NVIDIA B200", 148),
    103: ("NVIDIA B300", 148),
    120: ("NVIDIA GeForce RTX 5090", 170),
    121: ("NVIDIA GB10", 48),
}
"""Libraries choose their code by a card's name and its number of SMs."""
_TENSOR_MEMORY_COLUMNS = 512
_MISSING = object()


def nvidia_target(name: str) -> Target:
    if (target := find_target(str(name))).vendor != "nvidia":
        raise LaunchError(f"the checker runs PTX, which {name} lacks; name a chip such as sm_90")
    return target


def card_of(target: Target) -> tuple[str, int]:
    """The name of a card that has this chip, and its number of SMs."""
    return _CARDS.get(target.sm, (f"NVIDIA {target.name}", 128))


def replace(stack: contextlib.ExitStack, owner: Any, **attributes: Any) -> None:
    """Set attributes of a module or a class until the stack closes."""
    for name, value in attributes.items():
        earlier = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        if earlier is _MISSING:
            stack.callback(delattr, owner, name)
        else:
            stack.callback(setattr, owner, name, earlier)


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
    """That of `pytest --clc-check`, or else the default."""
    active = vars(sys.modules["triton.runtime"].driver).get("_active")
    return active.target if isinstance(active, _Driver) else find_target(DEFAULT_TARGET)


def run_once(function: Callable[[], Any], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    """Stands in for `do_bench`. A CPU's time would say nothing."""
    function()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def check_resources(kernel: Any, target: Target) -> None:
    """As Triton does when it loads a kernel. Autotuners and libraries count on the error."""
    from triton import OutOfResources

    metadata, columns = kernel.metadata, _TENSOR_MEMORY_COLUMNS + 64 * (target.sm == 107)
    for needed, limit, what in (
        (metadata.shared, target.shared_memory_bytes, "shared memory"),
        (getattr(metadata, "tmem_size", 0) or 0, columns, "tensor memory"),
        (metadata.num_warps * target.warp_size, MAX_THREADS, "threads"),
    ):
        if needed > limit:
            raise OutOfResources(needed, limit, what)


class Tuning:
    """Lets each autotuner choose the config at `index`, or the next one that fits the chip."""

    def __init__(self, target: Target) -> None:
        self.index, self._target = 0, target
        self.most_configs = 0
        self.choices: list[tuple[Any, Any]] = []
        """Each tuner that has chosen, with its config."""
        self._latest: tuple[Any, Any] = None, None

    def restart(self, index: int) -> None:
        for tuner, _ in self.choices:
            tuner.cache.clear()
        self.index, self.most_configs, self.choices = index, 0, []

    def bench(self, tuner: Any, *arguments: Any, config: Any, **keywords: Any) -> list[float]:
        """Stands in for the timing of one config. A tuner has new `nargs` for each launch."""
        if self._latest[0] is not tuner.nargs:
            self._latest = tuner.nargs, self._choose(tuner, arguments, keywords)
            self.choices.append((tuner, self._latest[1]))
        return [1.0 if config == self._latest[1] else float("inf")] * 3

    def _choose(self, tuner: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        from triton import OutOfResources
        from triton.compiler.errors import CompileTimeAssertionFailure
        from triton.runtime.errors import PTXASError

        configs = list(tuner.prune_configs(keywords))
        self.most_configs = max(self.most_configs, len(configs))
        first = self.index % len(configs)
        for config in configs[first:] + configs[:first]:
            settings = keywords | config.all_kwargs()
            if config.pre_hook:
                config.pre_hook(tuner.nargs | settings)
            with contextlib.suppress(OutOfResources, CompileTimeAssertionFailure, PTXASError):
                if kernel := tuner.fn.run(*arguments, **settings | {"warmup": True}):
                    check_resources(kernel, self._target)
                return config
        return configs[first]


@contextlib.contextmanager
def standing_in(target: Target, ordinal: int, on_launch: OnLaunch) -> Iterator[Tuning]:
    """Triton keeps the kernels that it compiles in there under the device number `ordinal`."""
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
        replace(stack, driver, _active=_Driver(target, ordinal))
        replace(
            stack,
            CompiledKernel,
            # A kernel that has a module is taken as loaded, so no subclass calls the real driver.
            module=property(lambda _: True, lambda kernel, it: vars(kernel).update(module=it)),
            run=property(launcher),
            n_regs=property(registers),
            n_spills=0,
            n_max_threads=MAX_THREADS,
        )
        replace(
            stack,
            Autotuner,
            _bench=lambda *arguments, **keywords: tuning.bench(*arguments, **keywords),
            check_disk_cache=lambda tuner, key, configs, bench: bench(),
        )
        replace(stack, triton.testing, do_bench=run_once, do_bench_cudagraph=run_once)
        yield tuning
