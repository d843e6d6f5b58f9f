"""The loop's contract, checked by running the lowered code."""

import numpy as np
import pytest

import clc_passes as clc

STRATEGIES = ["clc", "atomic", "static", "grid", "clc-standin"]
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def run(text, strategy, *arguments, grid, make_persistent=False, **options):
    kernel = clc.compile(text, "sm_100a", strategy, make_persistent=make_persistent)
    kernel.simulate(*arguments, grid=grid, **options)


@each_strategy
def test_values_of_mixed_types_are_carried_per_thread(strategy):
    text = """
    gpu.module @m {
      gpu.func @k(%sums: memref<4xf32>, %counts: memref<4xi64>) kernel
          attributes {known_block_size = array<i32: 4, 1, 1>} {
        %t = gpu.thread_id x
        %none = arith.constant dense<0.0> : vector<2xf32>
        %zero = arith.constant 0 : i64
        %one = arith.constant 1 : i64
        %r:3 = "clc.persistent_loop"(%none, %zero, %counts) ({
        ^bb0(%x: index, %y: index, %z: index, %sum: vector<2xf32>, %n: i64, %to: memref<4xi64>):
          %product = arith.muli %x, %t : index
          %integer = arith.index_cast %product : index to i32
          %real = arith.sitofp %integer : i32 to f32
          %both = vector.broadcast %real : f32 to vector<2xf32>
          %more = arith.addf %sum, %both : vector<2xf32>
          %next = arith.addi %n, %one : i64
          "clc.yield"(%more, %next, %to) : (vector<2xf32>, i64, memref<4xi64>) -> ()
        }) : (vector<2xf32>, i64, memref<4xi64>) -> (vector<2xf32>, i64, memref<4xi64>)
        %total = vector.extract %r#0[1] : f32 from vector<2xf32>
        %a = memref.atomic_rmw addf %total, %sums[%t] : (f32, memref<4xf32>) -> f32
        %b = memref.atomic_rmw addi %r#1, %r#2[%t] : (i64, memref<4xi64>) -> i64
        gpu.return
      }
    }"""
    sums, counts = np.zeros(4, np.float32), np.zeros(4, np.int64)
    run(text, strategy, sums, counts, grid=100, early_failure_rate=0.1)
    assert sums.tolist() == [0, 4950, 9900, 14850]
    assert counts.tolist() == [100] * 4


IDS = [
    "gpu.block_id y",
    "gpu.cluster_id x",
    "gpu.cluster_id y",
    "gpu.global_id x",
    "gpu.grid_dim x",
    "gpu.grid_dim z",
    "gpu.cluster_dim y",
]


@each_strategy
def test_block_id_and_its_relatives_mean_the_tile(strategy):
    reads = "\n".join(
        f"""%v{i} = {read}
        %i{i} = arith.constant {i} : index
        memref.store %v{i}, %out[%x, %y, %z, %i{i}] : memref<?x?x?x?xindex>"""
        for i, read in enumerate(IDS)
    )
    text = f"""
    gpu.module @m {{
      gpu.func @k(%out: memref<?x?x?x?xindex>) kernel attributes {{
          known_block_size = array<i32: 1, 1, 1>, known_cluster_size = array<i32: 2, 3, 1>}} {{
        %height = gpu.grid_dim y
        "clc.persistent_loop"() ({{
        ^bb0(%x: index, %y: index, %z: index):
          {reads}
          %last = arith.constant {len(IDS)} : index
          memref.store %height, %out[%x, %y, %z, %last] : memref<?x?x?x?xindex>
          "clc.yield"() : () -> ()
        }}) : () -> ()
        gpu.return
      }}
    }}"""
    out = np.full((4, 6, 2, len(IDS) + 1), -1)
    run(text, strategy, out, grid=(4, 6, 2), workers=2)
    for x, y, z in np.ndindex(4, 6, 2):
        assert out[x, y, z].tolist() == [y, x // 2, y // 3, x, 4, 2, 2, 6]


def test_swizzle_walks_each_group_of_rows_column_by_column():
    text = """
    gpu.module @m {
      gpu.func @k(%order: memref<?x?xi32>) kernel {
        %zero = arith.constant 0 : i32
        %one = arith.constant 1 : i32
        %r = "clc.persistent_loop"(%zero) ({
        ^bb0(%x: index, %y: index, %z: index, %n: i32):
          memref.store %n, %order[%y, %x] : memref<?x?xi32>
          %next = arith.addi %n, %one : i32
          "clc.yield"(%next) : (i32) -> ()
        }) {swizzle = 2 : i32} : (i32) -> i32
        gpu.return
      }
    }"""
    order = np.full((5, 3), -1, np.int32)
    run(text, "static", order, grid=(3, 5), block=1, workers=1)
    assert order.tolist() == [[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11], [12, 13, 14]]


@each_strategy
def test_tile_count_is_clamped_to_the_grid(strategy):
    text = """
    gpu.module @m {
      gpu.func @k(%count: index, %hits: memref<?x?xi32>) kernel {
        %one = arith.constant 1 : i32
        "clc.tile_count"(%count) : (index) -> ()
        "clc.persistent_loop"() ({
        ^bb0(%x: index, %y: index, %z: index):
          %old = memref.atomic_rmw addi %one, %hits[%y, %x] : (i32, memref<?x?xi32>) -> i32
          "clc.yield"() : () -> ()
        }) {swizzle = 2 : i32} : () -> ()
        gpu.return
      }
    }"""
    kernel = clc.compile(text, "sm_100a", strategy)
    for count, columns in [(-3, 0), (0, 0), (4, 4), (7, 7), (2**32 + 1, 7)]:
        hits = np.zeros((3, 7), np.int32)
        kernel.simulate(count, hits, grid=(7, 3), block=1)
        assert hits.tolist() == [[1] * columns + [0] * (7 - columns)] * 3


@each_strategy
def test_ordinary_llvm_kernel_with_an_early_return_and_a_stack_slot(strategy):
    text = """
    llvm.func @k(%out: !llvm.ptr, %n: i32) attributes {nvvm.kernel} {
      %one = llvm.mlir.constant(1 : i32) : i32
      %slot = llvm.alloca %one x i32 : (i32) -> !llvm.ptr
      %b = nvvm.read.ptx.sreg.ctaid.x : i32
      llvm.store %b, %slot : i32, !llvm.ptr
      %past = llvm.icmp "uge" %b, %n : i32
      llvm.cond_br %past, ^done, ^work
    ^work:
      %size = nvvm.read.ptx.sreg.nctaid.x : i32
      %kept = llvm.load %slot : !llvm.ptr -> i32
      %v = llvm.add %size, %kept : i32
      %at = llvm.getelementptr %out[%b] : (!llvm.ptr, i32) -> !llvm.ptr, i32
      llvm.store %v, %at : i32, !llvm.ptr
      llvm.return
    ^done:
      llvm.return
    }"""
    out = np.zeros(20, np.int32)
    run(text, strategy, out, 15, grid=20, block=1, make_persistent=True)
    assert out.tolist() == [*range(20, 35), 0, 0, 0, 0, 0]


@pytest.mark.parametrize("strategy", ["clc", "atomic", "static"])
def test_making_a_kernel_persistent_keeps_each_tile_its_own_shared_memory(strategy):
    text = """
    !shared = memref<4xi32, #gpu.address_space<workgroup>>
    gpu.module @m {
      gpu.func @k(%in: memref<4xi32>, %out: memref<?x4xi32>)
          workgroup(%sums: !shared) kernel attributes {known_block_size = array<i32: 4, 1, 1>} {
        %t = gpu.thread_id x
        %three = arith.constant 3 : index
        %v = memref.load %in[%t] : memref<4xi32>
        memref.store %v, %sums[%t] : !shared
        gpu.barrier
        %b = gpu.block_id x
        %tile = arith.index_cast %b : index to i32
        %old = memref.atomic_rmw addi %tile, %sums[%t] : (i32, !shared) -> i32
        gpu.barrier
        %other = arith.subi %three, %t : index
        %w = memref.load %sums[%other] : !shared
        memref.store %w, %out[%b, %t] : memref<?x4xi32>
        gpu.return
      }
    }"""
    values, out = np.array([10, 20, 30, 40], np.int32), np.zeros((30, 4), np.int32)
    run(text, strategy, values, out, grid=30, workers=2, make_persistent=True)
    np.testing.assert_array_equal(out, values[::-1] + np.arange(30)[:, None])


@each_strategy
def test_roles_under_an_if_on_the_warp_index(strategy):
    def role(warps):
        return f"""
        "clc.persistent_loop"() ({{
        ^bb0(%x: index, %y: index, %z: index):
          %old = memref.atomic_rmw addi %one, %hits[%x, %warp] : (i32, memref<?x4xi32>) -> i32
          "clc.yield"() : () -> ()
        }}) {{warps = array<i32: {warps}>}} : () -> ()"""

    text = f"""
    gpu.module @m {{
      gpu.func @k(%hits: memref<?x4xi32>) kernel
          attributes {{known_block_size = array<i32: 32, 4, 1>}} {{
        %one = arith.constant 1 : i32
        %zero = arith.constant 0 : index
        %warp = gpu.thread_id y
        %first = arith.cmpi eq, %warp, %zero : index
        scf.if %first {{ {role("0, 1")} }} else {{ {role("2, 2")} }}
        gpu.return
      }}
    }}"""
    hits = np.zeros((9, 4), np.int32)
    run(text, strategy, hits, grid=9, workers=2)
    assert hits.tolist() == [[32, 0, 32, 32]] * 9


@pytest.mark.parametrize("strategy", ["clc", "atomic"])
def test_a_loop_under_a_condition_that_all_threads_share(strategy):
    text = """
    gpu.module @m {
      gpu.func @k(%wanted: i1, %out: memref<?xindex>) kernel {
        scf.if %wanted {
          "clc.persistent_loop"() ({
          ^bb0(%x: index, %y: index, %z: index):
            memref.store %x, %out[%x] : memref<?xindex>
            "clc.yield"() : () -> ()
          }) : () -> ()
        }
        gpu.return
      }
    }"""
    kernel, out = clc.compile(text, "sm_100a", strategy), np.zeros(9, np.int64)
    kernel.simulate(False, out, grid=9, block=1)
    assert not out.any()
    kernel.simulate(True, out, grid=9, block=1)
    assert out.tolist() == list(range(9))
