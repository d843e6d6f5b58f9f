// RUN: clc-opt %s --target sm_100a --emit ptx | filecheck %s --check-prefixes=CHECK,MULTICAST
// RUN: clc-opt %s --target sm_120 --emit ptx | filecheck %s --check-prefixes=CHECK,FORWARD
// RUN: clc-opt %s --target sm_90 --emit ptx | filecheck %s --check-prefixes=CHECK,ATOMIC

// CHECK:         .reqnctapercluster 2, 1, 1
// CHECK:         fence.mbarrier_init.release.cluster
// CHECK:         barrier.cluster.arrive.relaxed
// CHECK-NEXT:    barrier.cluster.wait
// MULTICAST:     clusterlaunchcontrol.try_cancel{{.*}}.multicast::cluster::all
// MULTICAST-NOT: st.async
// FORWARD:       clusterlaunchcontrol.try_cancel{{.*}}::bytes.b128
// FORWARD:       st.async
// ATOMIC:        atom.
// ATOMIC:        st.async
// CHECK-NOT:     bar.sync
gpu.module @kernels {
  gpu.func @pairs(%out: memref<?xindex>) kernel attributes {
      known_block_size = array<i32: 64, 1, 1>, known_cluster_size = array<i32: 2, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %x, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
