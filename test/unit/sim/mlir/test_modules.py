"""The simulator takes whatever `compile` does."""

import numpy as np
import pytest

import clc_passes as clc

MODULE = """
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @other() kernel {
      nvvm.pmevent id = 1
      llvm.inline_asm has_side_effects "pmevent 2;", "" : () -> ()
      gpu.return
    }
    llvm.func @expf(%out: !llvm.ptr, %x: f32) attributes {gpu.kernel, nvvm.kernel} {
      "clc.persistent_loop"() ({
      ^bb0(%tile: index, %y: index, %z: index):
        %i = arith.index_cast %tile : index to i64
        %at = llvm.getelementptr %out[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %e = math.exp %x : f32
        %old = llvm.atomicrmw fadd %at, %e monotonic : !llvm.ptr, f32
        "clc.yield"() : () -> ()
      }) : () -> ()
      llvm.return
    }
  }
  func.func @main() {
    %one = arith.constant 1 : index
    gpu.launch_func @kernels::@other blocks in (%one, %one, %one) threads in (%one, %one, %one)
    return
  }
}
"""

STRIDED = """
gpu.module @kernels {
  gpu.func @mark(%m: memref<?x?xi8, strided<[?, ?], offset: ?>>, %v: i8) kernel {
    %x = gpu.block_id x
    %y = gpu.thread_id y
    memref.store %v, %m[%x, %y] : memref<?x?xi8, strided<[?, ?], offset: ?>>
    gpu.return
  }
}
"""


@pytest.mark.parametrize("strategy", ["clc", "atomic"])
def test_llvm_kernel_beside_host_code_and_other_kernels(strategy):
    out = np.zeros(9, np.float32)
    clc.compile(MODULE, "sm_100a", strategy, kernel="expf").simulate(out, 1.0, grid=9, block=(2, 2))
    np.testing.assert_allclose(out, 4 * np.e, 1e-6)


CLUSTERED = """
module attributes {{gpu.container_module}} {{
  gpu.module @kernels {{
    gpu.func @ids(%out: memref<4xindex>) kernel {{
      %block = gpu.block_id x
      %cluster = gpu.cluster_id x
      memref.store %cluster, %out[%block] : memref<4xindex>
      gpu.return
    }}
  }}
  func.func @main(%out: memref<4xindex>, %any: index) {{
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    gpu.launch_func @kernels::@ids clusters in ({}, %c1, %c1) blocks in (%any, %c1, %c1)
        threads in (%c1, %c1, %c1) args(%out : memref<4xindex>)
    return
  }}
}}
"""


def test_cluster_shape_that_only_the_launch_states():
    out = np.zeros(4, np.int64)
    clc.compile(CLUSTERED.format("%c2"), "sm_90a").simulate(out, grid=4, block=1)
    assert out.tolist() == [0, 0, 1, 1]
    with pytest.raises(clc.CompileError, match="give the kernel a 'known_cluster_size'"):
        clc.compile(CLUSTERED.format("%any"), "sm_90a")


def test_strided_view_and_a_file_name_that_needs_escapes():
    name = 'größe "1".mlir'
    kernel = clc.compile(STRIDED, "sm_100a", make_persistent=True, filename=name)
    whole = np.zeros((4, 6), np.int8)
    kernel.simulate(whole[::-2, 1::2], -3, grid=2, block=(1, 3))
    assert whole.tolist() == [[0] * 6, [0, -3] * 3] * 2
    kernel.simulate(whole[:0], 1, grid=0, block=1)
    with pytest.raises(clc.SimulationError) as caught:
        kernel.simulate(whole[:0], 1, grid=1, block=1)
    assert str(caught.value).startswith(f"{name}:6:5: error: 'memref.store' op in thread 0")
