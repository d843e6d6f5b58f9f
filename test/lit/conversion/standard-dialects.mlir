// RUN: clc-opt %s --split-input-file --verify-diagnostics --target sm_75 --emit ptx | filecheck %s

!shared = memref<64xf32, #gpu.address_space<workgroup>>

gpu.module @kernels {
  // CHECK-LABEL: .entry transfers(
  // CHECK:       st.shared
  // CHECK:       ld.shared
  gpu.func @transfers(%data: memref<?x?xf32>, %i: index, %pad: f32) workgroup(%tile: !shared) kernel {
    %rows = vector.transfer_read %data[%i, %i], %pad : memref<?x?xf32>, vector<2x4xf32>
    %zeroes = arith.constant dense<0.0> : vector<4xf32>
    %sums = vector.multi_reduction <add>, %rows, %zeroes [0] : vector<2x4xf32> to vector<4xf32>
    vector.transfer_write %sums, %tile[%i] : vector<4xf32>, !shared
    gpu.barrier
    %back = vector.transfer_read %tile[%i], %pad : !shared, vector<4xf32>
    vector.transfer_write %back, %data[%i, %i] : vector<4xf32>, memref<?x?xf32>
    gpu.return
  }

  // CHECK-LABEL:   .entry subgroups(
  // CHECK:         shfl.sync.bfly.b32 {{.*}}, 2, 31, -1
  // CHECK:         shfl.sync.bfly.b32 {{.*}}, 4, 31, -1
  // CHECK-NOT:     shfl.sync.bfly
  // CHECK:         shfl.sync.idx
  gpu.func @subgroups(%out: memref<?x?xf32>, %v: f32, %lane: i32) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %most = gpu.subgroup_reduce maxnumf %v cluster(size = 4, stride = 2) : (f32) -> f32
    %one = gpu.subgroup_broadcast %most, specific_lane %lane : f32
    %warp = gpu.subgroup_id : index
    %warps = gpu.num_subgroups : index
    memref.store %one, %out[%warps, %warp] : memref<?x?xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @partial_warp(%v: f32) kernel attributes {known_block_size = array<i32: 48, 1, 1>} {
    // expected-error @below {{needs whole warps}}
    %sum = gpu.subgroup_reduce add %v : (f32) -> f32
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_lowering(%v: f32, %out: memref<f8E4M3FN>) kernel {
    // expected-error @below {{'arith.truncf' op has no lowering to nvvm with these types}}
    %small = arith.truncf %v : f32 to f8E4M3FN
    memref.store %small, %out[] : memref<f8E4M3FN>
    gpu.return
  }
}
