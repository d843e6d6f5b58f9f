"""Ops that only our back end lowers, and that the simulator models on its own."""

import numpy as np

import clc_passes as clc
from clc_passes.runtime import DeviceArray

_SUBGROUPS = """
!shared = memref<64xf32, #gpu.address_space<workgroup>>
gpu.module @tests {
  gpu.func @subgroups(%in: memref<64xf32>, %out: memref<64x4xf32>) workgroup(%copy: !shared) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %lane = arith.constant 5 : i32
    %pad = arith.constant -1.0 : f32
    %t = gpu.thread_id x
    %v = memref.load %in[%t] : memref<64xf32>
    memref.store %v, %copy[%t] : !shared
    gpu.barrier
    %sum = gpu.subgroup_reduce add %v uniform : (f32) -> f32
    %most = gpu.subgroup_reduce maxnumf %v cluster(size = 4, stride = 2) : (f32) -> f32
    %fifth = gpu.subgroup_broadcast %v, specific_lane %lane : f32
    %pair = vector.transfer_read %copy[%t], %pad : !shared, vector<2xf32>
    %next = vector.extract %pair[1] : f32 from vector<2xf32>
    %all = vector.from_elements %sum, %most, %fifth, %next : vector<4xf32>
    vector.store %all, %out[%t, %c0] : memref<64x4xf32>, vector<4xf32>
    gpu.return
  }
}
"""


def test_subgroup_ops_and_shared_transfers(target):
    values = np.random.default_rng(0).permutation(64).astype(np.float32)
    out = DeviceArray(np.zeros((64, 4), np.float32))
    clc.compile(_SUBGROUPS, target).launch(DeviceArray(values), out, grid=1)

    sums, most, fifth, following = out.numpy().T
    warps, clusters = values.reshape(2, 32), values.reshape(8, 4, 2)
    np.testing.assert_array_equal(sums, warps.sum(1).repeat(32))
    np.testing.assert_array_equal(most, clusters.max(1, keepdims=True).repeat(4, 1).ravel())
    np.testing.assert_array_equal(fifth, warps[:, 5].repeat(32))
    np.testing.assert_array_equal(following, [*values[1:], -1])
