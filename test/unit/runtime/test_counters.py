"""Which launches share a tile counter, and when a counter is used again."""

from clc_passes.runtime.counters import pool_of

from clc_passes.contract.convention import COUNTER_SPACING, SEATED
from clc_passes.runtime.device import device_at


def address(stream, ordinal=0):
    with pool_of(device_at(ordinal)).counter_for(stream) as found:
        return found


def test_each_stream_of_each_gpu_keeps_its_own(driver):
    first = [address(stream, gpu) for stream in (1, 7, 8) for gpu in (0, 1)]
    assert len(set(first)) == 6
    assert [address(stream, gpu) for stream in (1, 7, 8) for gpu in (0, 1)] == first
    assert address(0) == address(1)


def test_a_new_stream_with_an_old_handle_gets_a_new_counter(driver):
    old = address(7)
    driver.stream_ids[7] = 1007
    assert address(7) != old


def test_captured_launches_share_with_nothing(driver):
    eager = address(7)
    driver.capturing[7] = "graph"
    assert len({eager, *(address(7) for _ in range(3000))}) == 3001


def test_only_destroyed_graphs_give_their_counters_back(driver):
    driver.capturing[7] = "kept"
    kept = {address(7) for _ in range(100)}
    driver.capturing[7], passing = "passing", set()
    for _ in range(5000):
        passing.add(address(7))
        driver.destroy_graph("passing")
    assert not kept & passing
    assert len(passing) <= 512


def test_endless_streams_reuse_counters_only_after_their_launches(driver):
    assert len({address(stream) for stream in range(10, 10_000)}) <= 512
    driver.events_pass = False
    assert len({address(stream) for stream in range(10_000, 12_000)}) == 2000


def test_each_green_context_has_a_default_stream_of_its_own(driver):
    primary = address(0)
    driver.stream_ids[1] = 31
    assert address(0) != primary


def test_a_green_context_counts_as_its_gpu(driver):
    driver.contexts.append(555)
    assert not device_at(0).is_current()
    driver.green = 9
    assert (device_at(0).is_current(), device_at(1).is_current()) == (True, False)


def test_a_captured_launch_gets_seats_that_nobody_owns(driver):
    assert not address(7) & SEATED
    driver.capturing[7], seen = "graph", set()
    for _ in range(2000):
        line = address(7) ^ SEATED
        assert line % COUNTER_SPACING == 0
        if line in seen:
            driver.zeroed.remove(line)
        seen.add(line)
        driver.destroy_graph("graph")
    assert len(seen) < 2000
