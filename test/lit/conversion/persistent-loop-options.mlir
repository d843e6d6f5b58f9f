// RUN: clc-opt %s --clc-lower-persistent-loop='target=sm_100a' --canonicalize | filecheck %s

gpu.module @kernels {
  // Three warps read each response, so the empty barriers count 96 threads.
  // CHECK-LABEL:   gpu.func @roles
  // CHECK:         %[[READERS:.*]] = arith.constant 96 : i32
  // CHECK:         nvvm.mbarrier.init %{{.*}}, %[[READERS]]
  // CHECK:         nvvm.barrier0
  // CHECK-NOT:     try.cancel
  // CHECK:         memref.store
  // CHECK-NOT:     nvvm.barrier0
  // CHECK:         nvvm.clusterlaunchcontrol.try.cancel
  // CHECK-NOT:     nvvm.barrier0
  gpu.func @roles(%out: memref<?xindex>) kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %x, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 2>} : () -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 3, 1>, issuer} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @late
  // CHECK:       memref.store
  // CHECK:       nvvm.clusterlaunchcontrol.try.cancel
  gpu.func @late(%out: memref<?xindex>) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %x, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) {claim = "late"} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @capped
  // CHECK-SAME:  clc.launch = {max_workers = 100 : i32, strategy = "atomic"}
  gpu.func @capped() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {max_workers = 100 : i32} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @small_batches
  // CHECK-NOT:   arith.constant 128 : i32
  // CHECK:       %[[CAP:.*]] = arith.constant 7 : i32
  // CHECK-NOT:   arith.constant 128 : i32
  // CHECK:       arith.select %{{.*}}, %{{.*}}, %[[CAP]]
  gpu.func @small_batches() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {strategy = "atomic", max_batch = 7 : i32} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @runs
  // CHECK-NOT:   sreg.clock
  // CHECK:       scf.while
  // CHECK:       scf.for %[[ROW:.*]] = %{{.*}} to %[[COUNT:.*]] step
  // CHECK:       %[[DONE:.*]] = arith.addi %[[ROW]],
  // CHECK:       %[[LAST:.*]] = arith.cmpi eq, %[[DONE]], %[[COUNT]]
  // CHECK:       scf.if %[[LAST]]
  // CHECK:       llvm.atomicrmw add
  // CHECK:       memref.store
  // CHECK:       nvvm.barrier0
  // CHECK:       scf.condition
  gpu.func @runs(%out: memref<?xindex>) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %x, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) {strategy = "atomic", even_tiles} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @one_run
  // CHECK-NOT:   scf.while
  // CHECK:       scf.for
  // CHECK:       memref.store
  gpu.func @one_run(%out: memref<?xindex>) kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %x, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) {strategy = "static", even_tiles} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @dependent
  // CHECK-SAME:  clc.launch = {dependent_launch, strategy = "clc"}
  // CHECK:       nvvm.griddepcontrol wait
  // CHECK:       memref.load
  // CHECK:       scf.condition
  // CHECK:       nvvm.griddepcontrol launch_dependents
  gpu.func @dependent(%count: memref<index>, %out: memref<?xindex>) kernel {
    %n = memref.load %count[] : memref<index>
    "clc.tile_count"(%n) : (index) -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %x, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) {dependent_launch} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @own_wait
  // CHECK:       memref.store
  // CHECK-NEXT:  nvvm.griddepcontrol wait
  // CHECK-NOT:   nvvm.griddepcontrol wait
  gpu.func @own_wait(%v: index, %out: memref<index>) kernel {
    memref.store %v, %out[] : memref<index>
    nvvm.griddepcontrol wait
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {dependent_launch} : () -> ()
    gpu.return
  }
}
