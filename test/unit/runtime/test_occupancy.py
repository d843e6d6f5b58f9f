"""The number of workers, where the driver's query alone would be wrong."""

import pytest
from cuda.bindings import driver as cuda

import clc_passes as clc
from clc_passes.hardware.occupancy import blocks_per_sm
from clc_passes.hardware.targets import find_target
from clc_passes.runtime.device import device_at
from clc_passes.runtime.occupancy import resident_workers

OK = cuda.CUresult.CUDA_SUCCESS
SHARED_LIMIT = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
LARGE_CLUSTERS = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED

ALLOCATING = """gpu.module @m {{
  llvm.mlir.global internal @address() {{addr_space = 3 : i32}} : i32
  gpu.func @k() kernel attributes {{known_block_size = array<i32: {threads}, 1, 1>,
                                    known_cluster_size = array<i32: {cluster}, 1, 1>}} {{
    %address = llvm.mlir.addressof @address : !llvm.ptr<3>
    %columns = arith.constant {columns} : i32
    nvvm.tcgen05.alloc %address, %columns : !llvm.ptr<3>, i32
    nvvm.tcgen05.relinquish_alloc_permit
    "clc.persistent_loop"() ({{
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }}) : () -> ()
    gpu.return
  }}
}}"""


def test_a_function_opts_in_to_its_sizes_before_the_query(driver, monkeypatch):
    attributes = {SHARED_LIMIT: 48 * 1024, LARGE_CLUSTERS: 0}
    functions = {
        "cuFuncGetAttribute": lambda name, _: (OK, attributes[name]),
        "cuFuncSetAttribute": lambda _, name, value: (attributes.update({name: value}) or OK,),
        "cuOccupancyMaxActiveBlocksPerMultiprocessor": (
            lambda _, threads, shared: (OK, 2 * (shared <= attributes[SHARED_LIMIT]))
        ),
        "cuOccupancyMaxActiveClusters": lambda *_: (OK, 7 * attributes[LARGE_CLUSTERS]),
    }
    for name, function in functions.items():
        monkeypatch.setattr(cuda, name, function)
    assert resident_workers(device_at(0), 1, (128, 1, 1), 100_000) == 20
    assert resident_workers(device_at(0), 1, (128, 1, 1), 60_000, (16, 1, 1)) == 7
    assert attributes[SHARED_LIMIT] == 100_000


@pytest.mark.parametrize(
    ("columns", "threads", "cluster", "answer", "blocks_on_each_sm"),
    [
        (128, 32, 1, 1, 4),
        (512, 32, 1, 1, 1),
        (32, 256, 1, 1, 2),  # The mock's kernels have 128 registers.
        (128, 32, 2, 1, 4),
        (128, 32, 1, 4, 4),
    ],
)
def test_blocks_share_tensor_memory(
    driver, monkeypatch, columns, threads, cluster, answer, blocks_on_each_sm
):
    queries = {"BlocksPerMultiprocessor": answer, "Clusters": 10 * answer // cluster}
    for name, count in queries.items():
        monkeypatch.setattr(cuda, f"cuOccupancyMaxActive{name}", lambda *_, it=count: (OK, it))
    object.__setattr__(device_at(0), "sm", 100)
    clc.compile(ALLOCATING.format(**locals()), "sm_100a", "static").launch(grid=1000)
    assert driver.launches[0].grid == (10 * blocks_on_each_sm, 1, 1)


@pytest.mark.parametrize(
    ("chip", "blocks"), [("sm_90", 32), ("sm_103", 32), ("sm_107", 16), ("sm_120", 24)]
)
def test_the_most_blocks_on_an_sm(chip, blocks):
    assert blocks_per_sm(find_target(chip), warps=1, shared_bytes=0) == blocks
