// RUN: clc-opt %s --clc-lower-persistent-loop='strategy=static target=sm_90' | filecheck %s

!table = memref<64xf32, #gpu.address_space<workgroup>>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @writes
  // CHECK:       memref.store
  // CHECK-NEXT:  nvvm.barrier0
  gpu.func @writes(%v: f32) workgroup(%table: !table) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %v, %table[%x] : !table
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @writes_through_a_generic_alias
  // CHECK:       memref.store
  // CHECK-NEXT:  nvvm.barrier0
  gpu.func @writes_through_a_generic_alias(%v: f32) workgroup(%table: !table) kernel {
    %alias = memref.memory_space_cast %table : !table to memref<64xf32>
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %v, %alias[%x] : memref<64xf32>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @reduces
  // CHECK:       gpu.all_reduce
  // CHECK:       nvvm.barrier0
  gpu.func @reduces(%v: f32) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %sum = gpu.all_reduce add %v uniform {} : (f32) -> f32
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @only_reads
  // CHECK-NOT:   nvvm.barrier0
  gpu.func @only_reads(%out: memref<?xf32>) workgroup(%table: !table) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %v = memref.load %table[%y] : !table
      memref.store %v, %out[%x] : memref<?xf32>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @opts_out
  // CHECK-NOT:   nvvm.barrier0
  gpu.func @opts_out(%v: f32) workgroup(%table: !table) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %v, %table[%x] : !table
      "clc.yield"() : () -> ()
    }) {overlap_tiles} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @writes_to_a_peer
  // CHECK:       nvvm.cluster.wait
  // CHECK:       llvm.store
  // CHECK-NEXT:  nvvm.cluster.arrive
  // CHECK-NEXT:  nvvm.cluster.wait
  gpu.func @writes_to_a_peer(%own: !llvm.ptr<3>, %rank: i32) kernel
      attributes {known_cluster_size = array<i32: 2, 1, 1>} {
    %peer = nvvm.mapa %own, %rank : !llvm.ptr<3> -> !llvm.ptr<7>
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      llvm.store %rank, %peer : i32, !llvm.ptr<7>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
