"""Which launches share a plan's memory, and when it is used again."""

import pytest
from clc_passes.runtime.workspaces import Workspaces
from cuda.bindings import driver as cuda

from clc_passes.contract.plan import KEEPING_STREAMS, Plan
from clc_passes.runtime.device import device_at

PLAN = Plan(has_planner=True, splits=True, slot_bytes=4096)


@pytest.fixture
def pool(driver):
    return Workspaces(device_at(0))


def memory(pool, stream, tiles=100):
    with pool.for_launch(stream, PLAN.sizes((tiles, 1, 1), (1, 1, 1), 30)) as found:
        return found[1:]


def test_each_stream_keeps_its_own(pool):
    first = [memory(pool, stream) for stream in (0, 7, 8)]
    assert len({address for both in first for address in both}) == 6
    assert [memory(pool, stream) for stream in (0, 7, 8)] == first


def test_more_tiles_need_only_a_larger_table(pool):
    (table, workspace), (larger, same) = memory(pool, 7), memory(pool, 7, tiles=10**6)
    assert larger != table and same == workspace


def test_endless_streams_reuse_memory_only_after_their_launches(driver, pool):
    assert len({memory(pool, stream)[1] for stream in range(10, 500)}) == KEEPING_STREAMS + 1
    driver.events_pass = False
    assert len({memory(pool, stream)[1] for stream in range(500, 600)}) == 100


def test_a_capture_locks_one_workspace_around_each_launch(driver, pool, monkeypatch):
    calls = []
    monkeypatch.setattr(cuda, "cuLaunchKernel", lambda *it: (calls.append(("lock", *it[-2][0])),))
    monkeypatch.setattr(cuda, "cuMemsetD32Async", lambda at, *_: (calls.append(("free", at)),))
    eager = memory(pool, 7)
    driver.capturing[7] = "graph"
    (table, workspace), (other_table, same) = memory(pool, 7), memory(pool, 7)
    assert len({*eager, table, other_table, workspace}) == 5 and same == workspace
    assert calls == [("lock", workspace), ("free", workspace)] * 2


def test_a_full_gpu_leaves_a_launch_with_no_plan(pool, monkeypatch):
    monkeypatch.setattr(cuda, "cuMemAlloc", lambda _: (cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY, 0))
    with pool.for_launch(7, PLAN.sizes((100, 1, 1), (1, 1, 1), 30)) as found:
        assert found == (0, 0, 0)
