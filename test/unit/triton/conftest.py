from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

RESIDENT_WORKERS = 264
ADDRESSES = {"counter": 1000, "table": 2000, "workspace": 3000}


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton-cache")))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton 3.9 warns
        yield


@dataclass
class MockGpu:
    """Stands in for Triton's driver, and records each launch."""

    target: object
    stream: int = 0
    launches: list = field(default_factory=list)
    is_full: bool = False

    utils = SimpleNamespace(
        load_binary=lambda *_: (1, 2, 32, 0, 1024),
        unload_module=lambda _: None,
        get_device_properties=lambda _: {"max_shared_mem": 65536, "multiprocessor_count": 10},
    )

    def reserve(self):
        pass

    def on(self, stream):
        def acquire(buffer):
            return 0 if self.is_full else ADDRESSES[buffer.parameter.name] + stream

        return SimpleNamespace(acquire=acquire, release=lambda *_: None)

    def get_current_device(self):
        return 0

    def get_current_stream(self, _):
        return self.stream

    def get_current_target(self):
        return self.target

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, _function, _packed, described, enter, leave, *arguments):
            assert len(arguments) == len(source.signature)
            seen = SimpleNamespace(grid=(x, y, z), arguments=arguments, metadata=metadata)
            self.launches.append(seen)
            for hook in filter(None, (enter, leave)):
                hook(described)

        return launch


@pytest.fixture
def gpu(monkeypatch):
    """A Hopper that holds 264 workers. A stream's buffers are at `ADDRESSES` plus its handle."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    from clc_passes.runtime import device, launch_memory, occupancy
    from clc_passes.triton.warning import warn_once

    warn_once.cache_clear()
    mock = MockGpu(GPUTarget("cuda", 90, 32))
    # It stays the active driver, since a compiled kernel unloads itself whenever it dies.
    driver.set_active(mock)
    monkeypatch.setattr(device, "device_at", lambda ordinal: ordinal)
    monkeypatch.setattr(occupancy, "resident_workers", lambda *_: RESIDENT_WORKERS)
    monkeypatch.setattr(launch_memory, "memory_of", lambda _: mock)
    monkeypatch.setattr(device, "is_capturing", lambda _: False)
    return mock


@pytest.fixture
def clock(gpu, monkeypatch):
    import triton_choices

    from clc_passes.triton.internals import streams

    clock = triton_choices.Clock(gpu)
    monkeypatch.setattr(streams, "stopwatch", clock.stopwatch)
    monkeypatch.setattr(streams, "is_capturing", lambda _: clock.is_capturing)
    for kernel in (triton_choices.even, triton_choices.ragged, triton_choices.causal):
        kernel.device_caches.clear()
    return clock


@pytest.fixture
def inductor_kernel(gpu, monkeypatch, tmp_path):
    """Wraps a `@triton.jit` function of `out`, `offset` and `BLOCK` as Inductor's code would.
    A launch through Inductor's own launcher is recorded with no metadata."""
    torch = pytest.importorskip("torch")
    import os

    import triton
    from torch._dynamo.device_interface import CpuInterface
    from torch._inductor.runtime import hints, triton_helpers, triton_heuristics

    def launch(function, x, y, z, _warps, _shared, types, arguments, *_):
        assert len(types) == len(arguments)
        gpu.launches.append(SimpleNamespace(grid=(x, y, z), arguments=arguments, metadata=None))

    class Device(CpuInterface):
        exchange_device = maybe_exchange_device = staticmethod(lambda _: 0)
        current_device = get_raw_stream = staticmethod(lambda *_: 0)

    handles = (1, 32, 0) if torch.__version__ < "2.12" else (1, 1, 32, 0)
    own_launcher = SimpleNamespace(
        _load_kernel=lambda *_: handles, _unload_kernel=lambda _: None, _launch_kernel=launch
    )
    monkeypatch.setattr(torch._C, "_StaticCudaLauncher", own_launcher, raising=False)
    monkeypatch.delattr(torch._C, "_FastCudaLauncher", raising=False)
    monkeypatch.setattr(triton_helpers, "set_driver_to_gpu", lambda: None)
    monkeypatch.setattr(
        triton_heuristics, "triton_cache_dir", lambda _: os.environ["TRITON_CACHE_DIR"]
    )
    monkeypatch.setattr(
        triton_heuristics.CachingAutotuner, "get_device_interface", lambda _: Device
    )
    timer = SimpleNamespace(benchmark=lambda fn, **_: fn() or gpu.launches[-1].grid[0])
    monkeypatch.setattr(triton_heuristics, "benchmarker", timer)
    device = hints.DeviceProperties("cuda", 0, 10, 90, 9, 65536, 2048, 1024, 32)

    def wrap(kernel, *blocks, is_static=True, **settings):
        """Its `run` takes `out`, `offset` and the grid."""
        signature = {"out": "*i32", "offset": "i32", "BLOCK": "constexpr"}
        grid = {"grid_type": "FixedGrid", "fixed_grid": ["x", "y", "z"]}
        tuner = triton_heuristics.CachingAutotuner(
            triton.jit(kernel.fn),
            {"signature": signature, "device": device, "constants": {}, "configs": [{}]},
            [triton.Config({"BLOCK": it}) for it in blocks],
            None, [], False, hints.HeuristicType.TEMPLATE,
            inductor_meta={**grid, "extra_launcher_args": ["x", "y", "z"], **settings},
        )  # fmt: skip
        with torch._inductor.config.patch(use_static_triton_launcher=is_static):
            tuner.precompile(reload_kernel=lambda: SimpleNamespace(fn=triton.jit(kernel.fn)))
        return tuner

    return wrap
