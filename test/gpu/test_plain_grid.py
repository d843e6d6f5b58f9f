"""Kernels that rely on a fresh block or on the grid's order give the plain kernel's results."""

import ctypes

import pytest

pytest.importorskip("triton")

import triton_hazards as hazards

import clc_passes as clc
from clc_passes.triton import persistent

TILES = 16384


@pytest.fixture
def zeros(torch):
    return lambda *shape, dtype=torch.int32: torch.zeros(*shape, dtype=dtype, device="cuda")


@pytest.mark.parametrize("strategy", ["auto", "atomic", "static"])
@pytest.mark.parametrize("kernel", [hazards.sum_pair, hazards.sum_pair_in_loop])
def test_a_program_waits_for_the_next(torch, zeros, kernel, strategy):
    out, slots = zeros(TILES // 2), zeros(TILES + 1)
    persistent(kernel, strategy=strategy)[(TILES,)](out, slots)
    assert slots[-1].item() == 0, "a wait gave up"
    assert torch.equal(out, 4 * torch.arange(TILES // 2, device="cuda").int() + 1)


def test_a_lock_is_taken_in_a_persistent_kernel(zeros):
    out = zeros(1)
    compiled = persistent(hazards.count_under_lock, max_workers=32)[(1024,)](out, zeros(1))
    assert (compiled.metadata.clc_strategy, out.item()) == ("atomic", 1024)


@pytest.mark.parametrize("strategy", ["atomic", "static"])
def test_shared_memory_in_assembly(torch, zeros, strategy):
    count = 8 * TILES
    out = zeros(count * 128)
    persistent(hazards.reverse_in_assembly, strategy=strategy)[(count,)](out, out)
    assert torch.equal(out, torch.arange(count * 128, device="cuda").int() ^ 127)


def test_a_library_reads_the_block_s_index(torch, zeros, tmp_path):
    (path := tmp_path / "own.ll").write_text(hazards.LIBRARY)
    out = zeros(TILES)
    persistent(hazards.ask_library)[(TILES,)](out, zeros(1), extern_libs={"own": str(path)})
    assert torch.equal(out, torch.arange(TILES, device="cuda").int())


@pytest.mark.filterwarnings("ignore:flatten=True is ignored")
def test_flatten_keeps_a_load_after_the_previous_tile_s_store(torch, zeros):
    count = 4096
    counts = zeros(count, 64, 64, dtype=torch.half)
    identity = torch.eye(64, device="cuda").half()
    persistent(hazards.count_in_memory, flatten=True)[(count,)](counts, identity, zeros(1), 64)
    assert counts[:, 0, 0].float().sum().item() == count


_BY_VALUE = """gpu.module @m {
  llvm.func @k(%own: !llvm.ptr {llvm.byval = !llvm.array<1 x i32>, llvm.align = 4 : i64},
      %out: !llvm.ptr<1>) attributes {nvvm.kernel} {
    %b = nvvm.read.ptx.sreg.ctaid.x : i32
    %given = llvm.load %own : !llvm.ptr -> i32
    %sum = llvm.add %given, %b : i32
    llvm.store %sum, %own : i32, !llvm.ptr
    %at = llvm.getelementptr %out[%b] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
    llvm.store %sum, %at : i32, !llvm.ptr<1>
    llvm.return
  }
}"""


def test_each_tile_starts_from_the_struct_that_was_passed(torch, zeros, target):
    from cuda.bindings import driver

    out = zeros(TILES)
    torch.cuda.synchronize()
    kernel = clc.compile(_BY_VALUE, target, "static", make_persistent=True)
    _, module = driver.cuModuleLoadData(kernel.cubin)
    _, function = driver.cuModuleGetFunction(module, b"k")
    values, types = (7, out.data_ptr(), TILES, 1, 1), [ctypes.c_int32] * 5
    types[1] = ctypes.c_void_p
    (error,) = driver.cuLaunchKernel(function, 64, 1, 1, 1, 1, 1, 0, 0, (values, tuple(types)), 0)
    assert error == driver.CUresult.CUDA_SUCCESS
    assert torch.equal(out, torch.arange(TILES, device="cuda").int() + 7)
    driver.cuModuleUnload(module)
