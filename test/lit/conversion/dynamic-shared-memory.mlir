// RUN: clc-opt %s --target sm_90 --emit ptx | filecheck %s --check-prefixes=CHECK,ALIGNED
// RUN: clc-opt %s --target sm_90 --strategy grid --emit ptx | filecheck %s --check-prefixes=CHECK,ALIGNED
// RUN: clc-opt %s --clc-lower-persistent-loop='target=sm_90' --convert-scf-to-cf --convert-gpu-to-nvvm \
// RUN:   | filecheck %s --check-prefix=UPSTREAM

// Declared as a static array, it would lie on top of the scheduler's slots and of %fixed.
// ALIGNED:      .extern .shared .align 128 .b8 [[DYNAMIC:.*]][];
// CHECK:        .entry both(
// ALIGNED:      [[DYNAMIC]]

// UPSTREAM-NOT: __dynamic_shmem
// UPSTREAM:     llvm.mlir.global external @[[DYNAMIC:.*]]() {addr_space = 3
// UPSTREAM:     llvm.mlir.addressof @[[DYNAMIC]] :
!bytes = memref<?xi8, #gpu.address_space<workgroup>>
!fixed = memref<64xi8, #gpu.address_space<workgroup>>

gpu.module @kernels {
  gpu.func @both(%out: memref<?xi8>) workgroup(%fixed: !fixed) kernel {
    %dynamic = gpu.dynamic_shared_memory : !bytes
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %a = memref.load %out[%x] : memref<?xi8>
      memref.store %a, %dynamic[%y] : !bytes
      memref.store %a, %fixed[%y] : !fixed
      gpu.barrier
      %b = memref.load %dynamic[%z] : !bytes
      %c = memref.load %fixed[%z] : !fixed
      %sum = arith.addi %b, %c : i8
      memref.store %sum, %out[%x] : memref<?xi8>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
