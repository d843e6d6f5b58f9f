"""The rewritten host launch, exported to C and run against a fake CUDA."""

import ctypes
import re
import shutil
from pathlib import Path

import pytest

from clc_passes.contract.convention import COUNTER_SPACING, MAY_OVERLAP_BIT, OWNING_STREAMS
from clc_passes.contract.plan import Plan
from clc_passes.cute.host.counters import LINES
from clc_passes.cute.host.memory import KEEPING_STREAMS
from kernels.cute import library

pytestmark = pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")

FIELDS = """capturing device resident stream_id_offset launches queries allocated zeroed
freed early_start launched* queried_cluster* queried_threads logical* ticket added_parameters
plan_at shares table workspace capture allocations allocated_bytes zeroed_bytes is_full frees
capture_mode unsafe_calls"""


class Fake(ctypes.Structure):
    _fields_ = tuple(
        (name.rstrip("*"), ctypes.c_int64 * 3 if "*" in name else ctypes.c_int64)
        for name in FIELDS.split()
    )


@pytest.fixture
def start(tmp_path):
    fakes = []

    def build(added_parameters, target="sm_90a", example="census", **options):
        compiled = library.compile_example(f"kernels.cute.{example}", target, tmp_path, **options)
        path = tmp_path / "census.so"
        library.export(compiled, path, runtime=Path(__file__).with_name("fake_cuda.c"))
        fake, kernel = Fake.in_dll(ctypes.CDLL(str(path)), "fake"), library.Library(path)
        fakes.append(fake)
        fake.added_parameters = added_parameters
        fake.destroy_graph = ctypes.CDLL(str(path)).destroy_graph
        if example != "census":
            # CuTe DSL merges parameters, so those of the plan count from the end.
            fake.plan_at = max(map(int, re.findall(r"_param_(\d+)", compiled.__ptx__))) - 2

        def launch(*grid, stream=0):
            kernel(*((0, 0, *grid, 0) if example == "census" else (0, 0, 0, *grid)), stream=stream)
            return fake.ticket

        return launch, fake

    yield build
    for fake in fakes:
        assert (fake.unsafe_calls, fake.capture_mode) == (0, 0), "it could invalidate a capture"


def test_blackwell_launches_the_logical_grid(start):
    launch, fake = start(0, "sm_100a")
    launch(100, 7, 3)
    assert (list(fake.launched), fake.queries) == ([100, 7, 3], 0)


def test_hopper_launches_the_workers_that_fit(start):
    launch, fake = start(4)
    launch(100, 7, 3)
    assert (list(fake.launched), list(fake.logical)) == ([6, 1, 1], [100, 7, 3])
    launch(2, 2, 1)
    assert list(fake.launched) == [4, 1, 1]
    assert (fake.queries, fake.queried_threads, fake.early_start) == (1, 96, 0)
    fake.device, fake.resident = 1, 10
    launch(100, 7, 3)
    assert list(fake.launched) == [10, 1, 1]


def test_clusters_and_the_worker_cap(start):
    launch, fake = start(3, strategy="static", cluster=(2, 2, 1), max_workers=5)
    launch(100, 8, 3)
    assert (list(fake.launched), list(fake.queried_cluster)) == ([10, 2, 1], [2, 2, 1])
    launch(2, 4, 1)
    assert list(fake.launched) == [4, 2, 1]


@pytest.mark.parametrize(("target", "added"), [("sm_90a", 4), ("sm_100a", 0)])
def test_both_chips_take_the_same_grids(start, capfd, target, added):
    launch, fake = start(added, target, cluster=(2, 1, 1), dependent_launch=True)
    launch(0, 4, 4)
    for grid in ((3, 1, 1), (-2, 1, 1), (2, 65536, 1), (2**30, 2, 1)):
        with pytest.raises(RuntimeError, match="CUDA error 9"):
            launch(*grid)
    ctypes.CDLL(None).fflush(None)
    assert (
        "must be a multiple of the cluster shape (2, 1, 1), found (3, 1, 1)"
        in capfd.readouterr()[0]
    )
    assert fake.launches == 0
    launch(2**31 - 2, 1, 1)
    assert (fake.launches, fake.early_start) == (1, 1)


@pytest.mark.parametrize(("columns", "threads", "blocks"), [(128, 32, 4), (32, 256, 2)])
def test_blocks_share_tensor_memory(tmp_path, columns, threads, blocks):
    """The fake has two SMs, and gives each kernel 96 registers."""
    options = {"columns": columns, "threads": threads}
    compiled = library.compile_example("cute_tensor_memory", "sm_100a", tmp_path, **options)
    path = tmp_path / "holding.so"
    library.export(compiled, path, runtime=Path(__file__).with_name("fake_cuda.c"))
    fake = Fake.in_dll(ctypes.CDLL(str(path)), "fake")
    fake.resident = 2
    library.Library(path)(0, 1000)
    assert list(fake.launched) == [2 * blocks, 1, 1]


def test_a_kernel_that_does_not_fit(start, capfd):
    launch, fake = start(4)
    fake.resident = 0
    with pytest.raises(RuntimeError, match="CUDA error 9"):
        launch(8, 1, 1)
    ctypes.CDLL(None).fflush(None)
    assert "no worker fits on this GPU with 384 bytes" in capfd.readouterr()[0]


def test_launches_that_can_overlap_never_share_a_counter(start):
    launch, fake = start(4)
    streams = [5 + 64 * it for it in range(OWNING_STREAMS)]  # Their places in the table collide.
    owned = [launch(8, 1, 1, stream=stream) for stream in streams]
    assert [launch(8, 1, 1, stream=stream) for stream in streams] == owned
    fake.capturing = 1
    captured = [launch(8, 1, 1, stream=5) ^ MAY_OVERLAP_BIT for _ in range(2 * LINES)]
    assert not set(owned) & set(captured)
    assert sorted({*owned, *captured}) == [it * COUNTER_SPACING for it in range(1, LINES)]
    assert (fake.allocated, fake.freed) == (0, 0)

    fake.capturing = 0
    assert (launch(8, 1, 1, stream=2), fake.allocated) == (MAY_OVERLAP_BIT, 0)
    fake.stream_id_offset = 1  # a new stream under an old one's handle
    assert launch(8, 1, 1, stream=5) == fake.allocated == fake.zeroed == fake.freed != 0
    assert fake.zeroed_bytes == 8


SIZES = Plan(True, True, 128 * 4).sizes((50, 1, 1), (1, 1, 1), 6)


@pytest.fixture
def planned(start):
    launch, fake = start(0, example="segment_sum", strategy="grid")

    def memory(tiles=50, stream=5):
        launch(tiles, stream=stream)
        return fake.table, fake.workspace

    return memory, fake


def test_a_plan_has_memory_that_no_overlapping_launch_has(planned):
    memory, fake = planned
    table, workspace = memory()
    assert (tuple(fake.launched), fake.shares, fake.launches) == (SIZES.grid, 6, 1)
    assert (fake.zeroed, fake.zeroed_bytes) == (table, SIZES.table_bytes)
    assert (fake.allocated, fake.allocated_bytes) == (workspace, SIZES.workspace_bytes)
    assert (memory(), memory(9), fake.frees) == ((table, workspace), (table, workspace), 0)
    larger, same = memory(5000)
    assert (fake.freed, fake.zeroed, same) == (table, larger, workspace)

    others = {it for stream in range(KEEPING_STREAMS - 1) for it in memory(stream=10 + stream)}
    assert (len(others - {larger, same}), fake.frees) == (2 * KEEPING_STREAMS - 2, 1)
    assert memory(stream=99) == (fake.zeroed, fake.freed) and fake.frees == 3

    assert memory(stream=2) == (0, 0)
    fake.is_full = 1
    assert (memory(9000)[0], fake.freed) == (0, larger)
    fake.is_full = 0
    assert memory() == (fake.allocated, workspace)


def test_a_graph_keeps_its_plans_memory_until_it_is_destroyed(planned):
    memory, fake = planned
    fake.capturing, graphs = 1, {}
    for fake.capture in (1, 2):
        tables, workspaces = graphs[fake.capture] = list(
            map(set, zip(memory(), memory(), strict=True))
        )
        assert (len(tables), len(workspaces)) == (2, 1) and all(
            it & MAY_OVERLAP_BIT for it in tables
        )
    assert graphs[1][1] != graphs[2][1]
    assert (fake.zeroed_bytes, fake.frees) == (SIZES.captured_table_bytes, 0)
    fake.capturing = 0
    fake.destroy_graph(2)
    memory()
    assert fake.frees == 3 and {fake.freed | MAY_OVERLAP_BIT} < graphs[2][0]
    memory()
    assert fake.frees == 3
