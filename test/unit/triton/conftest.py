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
