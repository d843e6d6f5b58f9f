"""Which launches share a counter, a table or a workspace, and when memory is used again."""

import sys
from types import SimpleNamespace

import pytest

from clc_passes.contract.convention import (
    COUNTER_SPACING,
    MAY_OVERLAP_BIT,
    OWNING_STREAMS,
    LaunchConvention,
)
from clc_passes.runtime import memory
from clc_passes.runtime.device import device_at
from clc_passes.runtime.launch_memory import memory_of

CONVENTION = LaunchConvention("atomic", sorts=True, splits=True, slot_bytes=4096)
FREE_ARRAY = memory._free  # The `driver` fixture replaces it.


def launch(stream, ordinal=0, workers=30):
    steps = CONVENTION.steps((100, 1, 1), (1, 1, 1), workers)
    arguments = steps.run(memory_of(device_at(ordinal)).on(stream), list)
    return SimpleNamespace(
        **{it.name: at for it, at in zip(CONVENTION.parameters, arguments, strict=True)}
    )


def test_each_stream_of_each_gpu_keeps_its_own_counter_and_table(driver):
    def addresses():
        found = [launch(stream, gpu) for stream in (1, 7, 8) for gpu in (0, 1)]
        return [address for it in found for address in (it.counter, it.table)]

    assert len(set(first := addresses())) == 12
    assert addresses() == first
    assert launch(0) == launch(1)


def test_a_new_stream_with_an_old_handle_gets_a_new_counter(driver):
    old = launch(7).counter
    driver.stream_ids[7] = 1007
    assert launch(7).counter != old


def test_each_green_context_has_a_default_stream_of_its_own(driver):
    primary = launch(0).counter
    driver.stream_ids[1] = 31
    assert launch(0).counter != primary


def test_a_green_context_counts_as_its_gpu(driver):
    driver.contexts.append(555)
    assert not device_at(0).is_current()
    driver.green = 9
    assert (device_at(0).is_current(), device_at(1).is_current()) == (True, False)


def test_a_thread_with_no_context_gets_the_primary_one(driver):
    launch(0, ordinal=1)
    assert driver.contexts == [101]


def test_a_busy_stream_has_one_workspace_however_many_launches_are_queued(driver):
    driver.events_pass = False
    assert len({launch(stream).workspace for stream in range(10, 42) for _ in range(20)}) == 32


def test_idle_streams_pass_one_workspace_round(driver):
    assert len({launch(stream).workspace for stream in range(10, 42)}) == 1
    small = launch(10).workspace
    assert launch(10, workers=300).workspace != small
    assert driver.freed == [small]


def test_endless_streams_reuse_counters_only_after_their_launches(driver):
    assert len({launch(it).counter for it in range(10, 2000)}) == OWNING_STREAMS + 1
    driver.events_pass = False
    assert len({launch(it).counter for it in range(2000, 2100)}) == 100


def test_captured_launches_share_only_a_workspace(driver):
    eager = launch(7)
    driver.capturing[7] = "graph"
    captured = [launch(7) for _ in range(300)]
    seated = [address for it in captured for address in (it.counter, it.table)]
    assert len({eager.counter, eager.table, *(it ^ MAY_OVERLAP_BIT for it in seated)}) == 602
    assert all(it % COUNTER_SPACING == MAY_OVERLAP_BIT for it in seated)
    assert len({eager.workspace, *(it.workspace for it in captured)}) == 2


def test_only_destroyed_graphs_give_their_memory_back(driver):
    driver.capturing[7] = "kept"
    kept, passing = launch(7), []
    for number in range(200):
        driver.capturing[7] = number
        passing.append(launch(7))
        driver.destroy_graph(number)
    del driver.capturing[7]
    launch(7), launch(7)
    assert sorted(driver.freed) == [it.workspace for it in passing]
    tables = {it.table for it in passing}
    assert kept.table not in tables and len(tables) <= 2
    assert driver.zeroed.count(min(tables) ^ MAY_OVERLAP_BIT) > 50, (
        "a seat would keep its old owner"
    )


def test_no_allocation_free_or_query_invalidates_another_streams_capture(driver):
    driver.capturing[7] = "destroyed"
    launch(7)
    driver.destroy_graph("destroyed")
    driver.capturing[7] = "under way"
    launch(8), launch(9, workers=300), launch(7)
    assert len(driver.freed) == 2
    names = "cuMemAlloc", "cuMemFree", "cuStreamSynchronize", "cuEventQuery"
    assert driver.calls_in_capture == {(name, False) for name in names}


def test_an_array_that_is_collected_during_a_capture_leaves_it_valid(driver, monkeypatch):
    monkeypatch.setattr(memory, "_free", FREE_ARRAY)
    array = memory.DeviceArray([1, 2])
    driver.capturing[7] = "graph"
    del array
    assert driver.calls_in_capture == {("cuMemFree", False)}


def test_a_full_gpu_leaves_a_launch_with_no_plan_and_a_stride(driver):
    driver.is_full = True
    assert (launch(7).table, launch(7).workspace, launch(7).counter) == (0, 0, MAY_OVERLAP_BIT)
    driver.capturing[8] = "graph"
    assert (launch(8).table, launch(8).workspace, launch(8).counter) == (0, 0, MAY_OVERLAP_BIT)
    driver.is_full = False
    assert launch(7).table and launch(7).workspace


class FakeTorch:
    """Its allocator, with a graph's pool at addresses from 5000."""

    def __init__(self):
        self.stream, self.is_capturing, self.is_full, self.live = 7, False, False, []
        self._C = SimpleNamespace(
            _cuda_cudaCachingAllocator_raw_alloc=self._allocate,
            _cuda_cudaCachingAllocator_raw_delete=self.live.remove,
            _cuda_getDevice=lambda: 0,
            _cuda_getCurrentRawStream=lambda _: self.stream,
        )
        pools = [(1000, (0, 0)), (5000, (0, 1))]
        self.cuda = SimpleNamespace(
            is_initialized=lambda: True,
            OutOfMemoryError=MemoryError,
            get_allocator_backend=lambda: "native",
            memory_snapshot=lambda: [
                {"address": at, "total_size": 1000, "segment_pool_id": pool} for at, pool in pools
            ],
        )

    def _allocate(self, byte_count, stream):
        if self.is_full:
            raise MemoryError
        self.live.append((5000 if self.is_capturing else 1000) + stream)
        return self.live[-1]


@pytest.fixture
def torch(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", fake := FakeTorch())
    return fake


def test_a_workspace_on_torchs_stream_is_one_of_its_temporaries(driver, torch):
    assert launch(7).workspace == 1007
    assert launch(8).workspace > 2**32
    driver.capturing[7], torch.is_capturing = "graph", True
    assert launch(7).workspace == 5007
    torch.is_full = True
    assert launch(7).workspace == 0
    assert torch.live == []


def test_another_librarys_capture_gets_no_memory_that_torch_would_use_again(driver, torch):
    driver.capturing[7] = "graph"
    assert launch(7).workspace > 2**32
    assert torch.live == []
