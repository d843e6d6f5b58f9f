// RUN: clc-opt %s --nvvm-attach-target='chip=sm_100a' --clc-lower-persistent-loop | filecheck %s --check-prefix=CLC
// RUN: clc-opt %s --nvvm-attach-target='chip=sm_80' --clc-lower-persistent-loop | filecheck %s --check-prefix=ATOMIC
// RUN: clc-opt %s --clc-lower-persistent-loop='strategy=static target=sm_75' | filecheck %s --check-prefix=STATIC
// RUN: clc-opt %s --clc-lower-persistent-loop='strategy=grid target=sm_75' | filecheck %s --check-prefix=GRID
// RUN: clc-opt %s --target sm_100a --emit ptx | filecheck %s --check-prefix=PTX

// CLC-LABEL: gpu.func @sum
// CLC-SAME:  clc.launch = {strategy = "clc"}
// CLC:       nvvm.mbarrier.init
// CLC:       nvvm.barrier0
// CLC:       scf.while
// CLC:         scf.if
// CLC:           nvvm.fence.proxy
// CLC:           nvvm.mbarrier.arrive.expect_tx
// CLC:           nvvm.clusterlaunchcontrol.try.cancel
// CLC:         %[[NEXT:.*]] = arith.addf
// CLC:         nvvm.mbarrier.try_wait
// CLC:         %[[RESPONSE:.*]] = llvm.load {{.*}} -> i128
// CLC:         %[[WON:.*]] = nvvm.clusterlaunchcontrol.query.cancel query = is_canceled, %[[RESPONSE]]
// CLC-NEXT:    scf.if %[[WON]]
// CLC:           get_first_cta_id_x
// CLC:           scf.yield %[[WON]],
// CLC:         nvvm.barrier0
// CLC-NEXT:    scf.condition({{.*}}, %[[NEXT]] :

// ATOMIC-LABEL: gpu.func @sum
// ATOMIC-SAME:  i32, %{{.*}}: i32, %{{.*}}: i32, %[[COUNTER:.*]]: !llvm.ptr<1>) kernel
// ATOMIC-SAME:  clc.launch = {strategy = "atomic"}
// ATOMIC:       llvm.ptrtoint %[[COUNTER]]
// ATOMIC:       nvvm.barrier0
// ATOMIC-NOT:   nvvm.barrier0
// ATOMIC:       arith.addf
// ATOMIC:       llvm.atomicrmw add
// ATOMIC:       nvvm.barrier0
// ATOMIC-NOT:   nvvm.barrier0
// ATOMIC:       llvm.atomicrmw add
// ATOMIC:       llvm.store %{{.*}} atomic

// STATIC-LABEL: gpu.func @sum
// STATIC-SAME:  i32, %{{.*}}: i32, %{{.*}}: i32) kernel
// STATIC-NOT:   nvvm.barrier0
// STATIC:       scf.while
// STATIC:         arith.addf
// STATIC-NOT:     nvvm.barrier0
// STATIC:         nvvm.read.ptx.sreg.nctaid.x

// GRID-LABEL: gpu.func @sum
// GRID-SAME:  memref<?xf32>) kernel
// GRID:       %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
// GRID-NOT:   scf.while
// GRID:       %[[X:.*]] = arith.index_castui %[[BLOCK]]
// GRID:       memref.load %{{.*}}[%[[X]]]

// LLVM must not move the coordinates out of the success branch.
// PTX:      query_cancel.is_canceled
// PTX-NOT:  get_first_ctaid
// PTX:      bra
// PTX:      query_cancel.get_first_ctaid::x
gpu.module @kernels {
  gpu.func @sum(%in: memref<?xf32>, %out: memref<?xf32>) kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    %zero = arith.constant 0.0 : f32
    %total = "clc.persistent_loop"(%zero) ({
    ^bb0(%x: index, %y: index, %z: index, %acc: f32):
      %v = memref.load %in[%x] : memref<?xf32>
      %next = arith.addf %acc, %v : f32
      "clc.yield"(%next) : (f32) -> ()
    }) : (f32) -> f32
    %t = gpu.thread_id x
    %old = memref.atomic_rmw addf %total, %out[%t] : (f32, memref<?xf32>) -> f32
    gpu.return
  }
}
